#include "server/service/exchange.h"

#include "server/wire/decode.h"
#include "server/wire/encode.h"
#include "server/wire/scan.h"

namespace opmux::service {

using metrics::Method;
using wire::Envelope;

metrics::Method Exchange::method() const {
  constexpr std::array kByEnvelope = {Method::kExecuteBatch, Method::kExecuteStream,
                                      Method::kExecutePrepared, Method::kRegisterOp,
                                      Method::kLoadModel};
  return kByEnvelope[static_cast<size_t>(envelope_)];
}

void Exchange::Start(Caller caller, absl::Cord request, Submitter submitter) {
  arrival_ = Clock::now();
  client_ = caller.client;
  // A run of a prepared call is often little more than its handle, and is then decoded at once.
  if (envelope_ == Envelope::kPrepared && request.size() <= wire::kSmallMessageBytes) {
    const auto message = std::make_shared<v1::ExecutePreparedRequest>();
    if (const absl::Status status = wire::ParseSmall(request, *message); !status.ok()) {
      return Send(status);
    }
    job_ = daemon_.engine.Submit(wire::Decode(message), std::move(caller), submitter);
  } else {
    job_ = daemon_.engine.Submit(decoder_.emplace(std::move(request), envelope_), std::move(caller),
                                 submitter);
  }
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
  const Duration time = Clock::now() - arrival_;
  if (absl::IsAborted(status)) {  // The failure that caused it has been logged.
    daemon_.counters.CountRequest(method(), status.code());
  } else {
    daemon_.log.Record(
        {method(), *client_, reply.status(), first_failure_, time, run_ ? &*run_ : nullptr});
    if (envelope_ != Envelope::kRegister && envelope_ != Envelope::kLoad)
      daemon_.counters.request_seconds.Observe(ToSeconds(time));
  }
  run_.reset();
  Reply(reply);
}

absl::Status Exchange::CheckFits(double reply_bytes) const {
  const auto limit = static_cast<double>(daemon_.options.max_message);
  if (reply_bytes <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the reply would take ", FormatBytes(reply_bytes), ", but a message may have ",
                   FormatBytes(limit), "; ask for less, or raise --max_message"));
}

}  // namespace opmux::service
