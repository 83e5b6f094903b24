// One request to the engine and its reply, whichever door and method brought it.
#pragma once

#include "server/service/daemon.h"
#include "server/wire/message_decoder.h"

namespace opmux::service {

class Exchange : public Responder {
 public:
  // Submits the request. `caller.responder` is this exchange.
  void Start(Caller caller, absl::Cord request, Submitter submitter);

  // For the thread that started it. It does nothing if no request was submitted.
  void Cancel() {
    if (job_ != nullptr) daemon_.engine.Cancel(*job_);
  }

 protected:
  Exchange(Daemon& daemon, wire::Envelope envelope) : daemon_(daemon), envelope_(envelope) {}

  // Called once, on any thread.
  virtual void Reply(const absl::StatusOr<absl::Cord>& reply) = 0;

  metrics::Method method() const;

  Daemon& daemon_;
  const wire::Envelope envelope_;

 private:
  absl::StatusOr<double> ReplyBytes(const Batch& batch, const Plan& plan) const final;
  void NoteRun(RunFacts&& facts) final { run_ = std::move(facts); }
  absl::Status Encode(const Outcome& outcome) final;
  void EncodeProgress(const UploadProgress& progress) final;
  void Send(const absl::Status& status) final;

  absl::Status CheckFits(double reply_bytes) const;

  Time arrival_;
  std::shared_ptr<metrics::Client> client_;
  std::optional<wire::MessageDecoder> decoder_;
  std::optional<RunFacts> run_;
  absl::Cord reply_;
  absl::Status first_failure_;  // Among the results.
  Engine::JobHandle job_;
};

}  // namespace opmux::service
