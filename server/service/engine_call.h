// A call that gives the engine one request, in any protocol. It holds the request's memory until it
// is destroyed, so a door keeps it until the reply has been sent.
#pragma once

#include "server/service/daemon.h"

namespace opmux::service {

class EngineCall : public Responder {
 public:
  // Submits the request. `caller.responder` is this call.
  void Start(Caller caller, absl::Cord request, Submitter submitter);

  // For the thread that started it. It does nothing if no request was submitted.
  void Cancel() {
    if (job_ != nullptr) daemon_.engine.Cancel(*job_);
  }

 protected:
  explicit EngineCall(Daemon& daemon) : daemon_(daemon) {}

  // Gives null if it has answered without the engine.
  virtual Engine::JobHandle Submit(Caller caller, absl::Cord request, Submitter submitter) = 0;

  // Called once, on any thread.
  virtual void Reply(const absl::StatusOr<absl::Cord>& reply) = 0;

  absl::Status CheckFits(double reply_bytes) const;

  // Logs and counts the call's end, and gives the time that it took. `result` is as for EndedCall.
  Duration Record(metrics::Method method, const absl::Status& status, const absl::Status& result);

  // Null unless a registered op has run.
  const OpDef* model() const { return run_ ? run_->model.get() : nullptr; }

  Daemon& daemon_;

 private:
  void NoteRun(RunFacts&& facts) final { run_ = std::move(facts); }

  Time arrival_;
  std::shared_ptr<metrics::Client> client_;
  std::optional<RunFacts> run_;
  Engine::JobHandle job_;
};

}  // namespace opmux::service
