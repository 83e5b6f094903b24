// The requests that the engine takes, and the two interfaces by which a transport takes part.
#pragma once

#include <variant>

#include "server/execute/outcome.h"
#include "server/memory/buffer_pool.h"
#include "server/memory/regions.h"
#include "server/models/model_upload.h"
#include "server/plan/plan.h"

namespace opmux {

// Runs a batch.
struct BatchRequest {
  std::shared_ptr<const Batch> batch;
  Payload payload;  // Its spans have been attached.

  // Under this the plan is cached. It is equal only for requests whose batches are equal.
  std::string key;

  // False if the batch must not outlive the request, because it holds on to a client's shared
  // memory or to the fault of a span.
  bool reusable = true;

  std::string handle;  // If it is set, the batch is kept under it as a prepared call.
};

// Runs a prepared call. It fails with NOT_FOUND, and for no other cause, if the handle is unknown.
struct PreparedRequest {
  struct Data {
    Buffer elements;
    uint64_t size;
  };
  struct MovedSpan {
    uint32_t index;
    uint64_t region;
    uint64_t offset;
    uint64_t size;
  };

  std::string handle;
  std::vector<Data> data;  // For each input whose elements came in the request that was prepared.
  std::vector<MovedSpan> inputs;
  std::vector<MovedSpan> outputs;
  int priority = 0;
};

// Adds a composite op for all clients.
struct RegisterRequest {
  Definition definition;
  std::shared_ptr<const void> text;  // Owns what the definition refers to.
};

// The next part of a model that a stream is loading: its header, or else a piece of its bytes.
struct LoadRequest {
  std::optional<ModelHeader> header;
  Buffer piece;
  uint64_t size = 0;
};

using Request = std::variant<BatchRequest, PreparedRequest, RegisterRequest, LoadRequest>;

// What the engine must know of a request even if it is never decoded.
struct RequestFlags {
  int priority = 0;
  bool resumes = false;  // It lets a stream go on after a failure.
  bool mutates = false;  // It keeps, releases or writes shared memory, or is too broken to tell.
};

// A request that is still encoded. Decoding can take long and multiply its size, so the engine
// chooses the thread and the moment, and charges the memory to the budget.
class Decoder {
 public:
  class Context {
   public:
    // To be called before allocating. What is not refunded stays charged until the job ends.
    virtual absl::Status Charge(int64_t bytes) = 0;
    virtual void Refund(int64_t bytes) = 0;

    // The batch of a recent request with that key, which then need not be parsed; or null.
    virtual std::shared_ptr<const Batch> Recall(absl::string_view key) = 0;

    virtual BufferPool& pool() = 0;
    virtual const Regions& regions() = 0;

   protected:
    ~Context() = default;
  };

  // Up to this size, a request is decoded on the thread that submits it.
  static constexpr int64_t kSmallBytes = 32 << 10;

  virtual ~Decoder() = default;

  // The encoded request's bytes. The engine has charged this much before it calls Decode.
  virtual int64_t size() const = 0;

  // Quick, whatever the size. It is not called once Decode has succeeded.
  virtual RequestFlags Peek() const = 0;

  // Called at most once.
  virtual absl::StatusOr<Request> Decode(Context& context) = 0;
};

// Where the time went, of a request that ran.
struct RunFacts {
  std::shared_ptr<const OpDef> model;  // Null unless its only op is a registered composite.
  Duration queued = {};
  Duration ran = {};
};

// Sends a request's answer. Any thread may call it, but only one at a time.
class Responder {
 public:
  virtual ~Responder() = default;

  // The memory that Encode will take, or why no answer to the plan could be sent.
  virtual absl::StatusOr<double> ReplyBytes(const Batch& batch, const Plan& plan) const = 0;

  // Comes before the answer.
  virtual void NoteRun(RunFacts&& /*facts*/) {}

  // Makes the reply, and keeps no view of the outcome's names. If it fails, the request fails as a
  // whole, and its stream keeps nothing.
  virtual absl::Status Encode(const Outcome& outcome) = 0;

  // Takes the place of Encode for a LoadRequest.
  virtual void EncodeProgress(const UploadProgress& /*progress*/) {}

  // Called exactly once. With OK, Encode has succeeded and its reply is to be sent.
  virtual void Send(const absl::Status& status) = 0;
};

}  // namespace opmux
