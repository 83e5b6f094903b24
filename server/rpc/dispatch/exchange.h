// One request to the engine and its reply, whichever method of the service brought it.
#pragma once

#include "server/rpc/call.h"
#include "server/rpc/dispatch/daemon.h"
#include "server/wire/message_decoder.h"

namespace opmux::rpc {

class Exchange : public Responder {
 public:
  // For the call's thread. It does nothing if no request was submitted.
  void Cancel() {
    if (job_ != nullptr) daemon_.engine.Cancel(*job_);
  }

 protected:
  Exchange(const Daemon& daemon, wire::Envelope envelope) : daemon_(daemon), envelope_(envelope) {}

  // Takes the request and submits it. `caller.responder` is this exchange.
  void Start(Caller caller, grpc::ByteBuffer& request, const grpc::ServerContext& context,
             Queue& queue);

  // Called once, on any thread.
  virtual void Reply(const absl::StatusOr<absl::Cord>& reply) = 0;

  metrics::Method method() const;

  const Daemon& daemon_;
  const wire::Envelope envelope_;

 private:
  absl::StatusOr<double> ReplyBytes(const Batch& batch, const Plan& plan) const final;
  absl::Status Encode(const Outcome& outcome) final;
  void EncodeProgress(const UploadProgress& progress) final;
  void Send(const absl::Status& status) final;

  absl::Status CheckFits(double reply_bytes) const;

  Time arrival_;
  std::shared_ptr<metrics::Client> client_;
  std::optional<wire::MessageDecoder> decoder_;
  absl::Cord reply_;
  absl::Status first_failure_;  // Among the results.
  Engine::JobHandle job_;
};

}  // namespace opmux::rpc
