#include "server/service/exchange.h"

#include "server/wire/decode.h"
#include "server/wire/encode.h"
#include "server/wire/scan.h"

namespace opmux::service {

using metrics::Method;
using wire::Envelope;

Method MethodOf(Envelope envelope) {
  constexpr std::array kByEnvelope = {Method::kExecuteBatch, Method::kExecuteStream,
                                      Method::kExecutePrepared, Method::kRegisterOp,
                                      Method::kLoadModel};
  return kByEnvelope[static_cast<size_t>(envelope)];
}

Engine::JobHandle Exchange::Submit(Caller caller, absl::Cord request, Submitter submitter) {
  if (envelope_ != Envelope::kPrepared || request.size() > wire::kSmallMessageBytes) {
    return daemon_.engine.Submit(decoder_.emplace(std::move(request), envelope_), std::move(caller),
                                 submitter);
  }
  // A run of a prepared call is often little more than its handle, and is then decoded at once.
  const auto message = std::make_shared<v1::ExecutePreparedRequest>();
  if (const absl::Status status = wire::ParseSmall(request, *message); !status.ok()) {
    Send(status);
    return nullptr;
  }
  return daemon_.engine.Submit(wire::Decode(message), std::move(caller), submitter);
}

absl::StatusOr<double> Exchange::ReplyBytes(const Batch& batch, const Plan& plan) const {
  const wire::ReplySize size = wire::ReplySize::Of(batch, plan);
  OPMUX_RETURN_IF_ERROR(CheckFits(size.least_on_wire));
  return size.most_memory;
}

absl::Status Exchange::Encode(const Outcome& outcome) {
  if (const Outcome::Result* failed = outcome.FirstFailure()) first_failure_ = failed->fault.status;
  for (size_t i = 0; outcome.readable && i < outcome.results.size(); ++i) {
    const Outcome::Result& result = outcome.results[i];
    if (result.destination != Destination::kReply) continue;
    daemon_.counters[metrics::Event::kReadableElement].Add(result.tensor.type.elements());
  }
  reply_ = wire::Encode(outcome, envelope_);
  return CheckFits(static_cast<double>(reply_.size()));
}

void Exchange::EncodeProgress(const UploadProgress& progress) {
  reply_ = wire::Encode(progress, daemon_.options.max_message);
}

void Exchange::Send(const absl::Status& status) {
  decoder_.reset();
  absl::StatusOr<absl::Cord> reply = std::exchange(reply_, {});
  if (!status.ok()) reply = status;
  // An unknown handle is routine after a pause or a restart, so it is no failure of the call.
  if (envelope_ == Envelope::kPrepared && absl::IsNotFound(status)) {
    reply = wire::EncodeUnknownHandle();
  }
  if (absl::IsAborted(status)) {  // The failure that caused it has been logged.
    daemon_.counters.CountRequest(MethodOf(envelope_), status.code());
  } else {
    const Duration time = Record(MethodOf(envelope_), reply.status(), first_failure_);
    if (envelope_ != Envelope::kRegister && envelope_ != Envelope::kLoad)
      daemon_.counters.request_seconds.Observe(ToSeconds(time));
  }
  Reply(reply);
}

}  // namespace opmux::service
