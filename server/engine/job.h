// One request on its way through the engine. One thread at a time works on it: the one that submits
// it, then perhaps a worker that plans it, and then the one that runs it. Only `cancellation` may
// be used meanwhile.
#pragma once

#include "server/engine/request.h"
#include "server/engine/stream_state.h"
#include "server/execute/bindings.h"
#include "server/schedule/task.h"

namespace opmux {

// Who a request is from, and where its answer goes.
struct Caller {
  std::shared_ptr<Responder> responder;     // Released once it has sent the answer.
  std::shared_ptr<metrics::Client> client;  // Requests without one share a nameless client.
  Time deadline = Time::max();
  StreamState* stream = nullptr;  // No other request of that stream is in flight.
};

// What Intake makes of a request that is ready to run.
struct Admitted {
  std::shared_ptr<const PlannedBatch> planned;
  Bindings bindings;
  HeldRegions regions;          // Keeps the bindings' spans valid.
  int64_t bytes_after_run = 0;  // The memory that stays reserved until the reply is sent.
};

struct Job : Ticket {
  Job(MemoryBudget& budget, Caller caller)
      : Ticket(budget, std::move(caller.client)),
        responder(std::move(caller.responder)),
        stream(caller.stream) {
    cancellation.set_deadline(caller.deadline);
  }

  RequestFlags flags() const;

  std::shared_ptr<Responder> responder;
  StreamState* const stream;
  Cancellation cancellation;

  // A job has a decoder until it has its request.
  Decoder* decoder = nullptr;
  std::optional<Request> request;
  uint64_t epoch = 0;  // The plan cache's, from before the plan was found or made.

  Admitted admitted;
  metrics::ModelCounters* model = nullptr;  // Set once a call of a registered op is admitted.
  std::optional<UploadProgress> progress;   // The answer to a LoadRequest.
  std::optional<Reservation> kept_memory;   // For the tensors that it will keep on its stream.
  StreamState::Charges kept_on_gpus;
};

// Every ticket that the scheduler has is a job.
inline Job& JobOf(Ticket& ticket) { return static_cast<Job&>(ticket); }

inline RequestFlags Job::flags() const {
  if (!request) return decoder->Peek();
  if (const auto* run = std::get_if<BatchRequest>(&*request)) {
    return {run->batch->priority, run->batch->resume, run->batch->Mutates()};
  }
  const auto* prepared = std::get_if<PreparedRequest>(&*request);
  return {.priority = prepared != nullptr ? prepared->priority : 0};
}

}  // namespace opmux
