#include "server/service/request_log.h"

#include "server/host/logging.h"

namespace opmux::service {

void RequestLog::Record(const EndedCall& call) {
  counters_.CountRequest(call.method, call.status.code());
  const absl::Status& status = call.status.ok() ? call.result : call.status;
  if (status.ok() && call.time < slow_) return;
  int64_t skipped = 0;
  {
    const Time now = Clock::now();
    const std::lock_guard lock(mutex_);
    Allowance& allowance = allowances_[status.ok() ? 0 : 1];
    if (now - allowance.second >= std::chrono::seconds(1)) allowance = {now, 0, allowance.skipped};
    if (allowance.lines == kLinesPerSecond) {
      ++allowance.skipped;
      return;
    }
    ++allowance.lines;
    skipped = std::exchange(allowance.skipped, 0);
  }
  const char* what = call.status.ok() ? "a result failed" : "a request failed";
  const RunFacts run = call.run != nullptr ? *call.run : RunFacts();
  host::Log(host::Severity::kWarning, status.ok() ? "a request was slow" : what,
            {{"method", metrics::kMethodNames[static_cast<size_t>(call.method)]},
             {"client", call.client.name},
             {"model", run.model != nullptr ? run.model->Id() : ""},
             {"code", absl::StatusCodeToString(status.code())},
             {"error", status.message().substr(0, 512)},
             {"seconds", ToSeconds(call.time)},
             {"queue_seconds", ToSeconds(run.queued)},
             {"run_seconds", ToSeconds(run.ran)},
             {"skipped", static_cast<double>(skipped)}});
}

}  // namespace opmux::service
