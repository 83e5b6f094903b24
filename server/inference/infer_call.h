// One ModelInfer call, at either door. To the engine it is a batch of one op, so it is planned,
// charged and stacked like any other.
#pragma once

#include "server/inference/codec.h"
#include "server/inference/service.h"
#include "server/service/engine_call.h"

namespace opmux::inference {

class InferCall : public service::EngineCall, private Decoder {
 protected:
  // Both outlive it.
  InferCall(const Service& service, Codec& codec)
      : EngineCall(service.daemon()), service_(service), codec_(codec) {}

 private:
  Engine::JobHandle Submit(Caller caller, absl::Cord request, Submitter submitter) final;

  int64_t size() const final { return size_; }
  RequestFlags Peek() const final { return {}; }
  absl::StatusOr<Request> Decode(Context& context) final;

  absl::StatusOr<double> ReplyBytes(const Batch& batch, const Plan& plan) const final;
  absl::Status Encode(const Outcome& outcome) final;
  void Send(const absl::Status& status) final;

  const Service& service_;
  Codec& codec_;
  absl::Cord bytes_;  // The request until it is decoded, and later the reply.
  int64_t size_ = 0;
  InferRequest decoded_;                // With all its outputs listed, and without its inputs.
  std::shared_ptr<const OpDef> named_;  // The version against which its names were resolved.
};

}  // namespace opmux::inference
