// One request of opmux's own protocol to the engine, and its reply, at whichever door.
#pragma once

#include "server/service/engine_call.h"
#include "server/wire/message_decoder.h"

namespace opmux::service {

metrics::Method MethodOf(wire::Envelope envelope);

class Exchange : public EngineCall {
 protected:
  Exchange(Daemon& daemon, wire::Envelope envelope) : EngineCall(daemon), envelope_(envelope) {}

  const wire::Envelope envelope_;

 private:
  Engine::JobHandle Submit(Caller caller, absl::Cord request, Submitter submitter) final;
  absl::StatusOr<double> ReplyBytes(const Batch& batch, const Plan& plan) const final;
  absl::Status Encode(const Outcome& outcome) final;
  void EncodeProgress(const UploadProgress& progress) final;
  void Send(const absl::Status& status) final;

  std::optional<wire::MessageDecoder> decoder_;
  absl::Cord reply_;
  absl::Status first_failure_;  // Among the results.
};

}  // namespace opmux::service
