#include "server/service/engine_call.h"

namespace opmux::service {

void EngineCall::Start(Caller caller, absl::Cord request, Submitter submitter) {
  arrival_ = Clock::now();
  client_ = caller.client;
  job_ = Submit(std::move(caller), std::move(request), submitter);
}

absl::Status EngineCall::CheckFits(double reply_bytes) const {
  const auto limit = static_cast<double>(daemon_.options.max_message);
  if (reply_bytes <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the reply would take ", FormatBytes(reply_bytes), ", but a message may have ",
                   FormatBytes(limit), "; ask for less, or raise --max_message"));
}

Duration EngineCall::Record(metrics::Method method, const absl::Status& status,
                            const absl::Status& result) {
  const Duration time = Clock::now() - arrival_;
  daemon_.log.Record({method, *client_, status, result, time, run_ ? &*run_ : nullptr});
  run_.reset();
  return time;
}

}  // namespace opmux::service
