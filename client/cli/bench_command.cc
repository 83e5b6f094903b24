#include "client/cli/bench_command.h"

#include <sys/prctl.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace opmux::cli {
namespace {

// A call counts as failed when any of its results is.
absl::Status OutcomeOf(const BatchReply& reply) {
  if (!reply.ok()) return reply.status();
  for (const v1::Result& result : reply->results()) {
    if (!result.has_tensor()) return TensorOf(result).status();
  }
  return absl::OkStatus();
}

double Throughput(const LoadTally& tally) {
  return static_cast<double>(tally.latency.count()) / tally.seconds;
}

std::vector<std::pair<std::string, double>> Latencies(const Histogram& latency) {
  return {{"min", latency.min()},          {"mean", latency.mean()},
          {"p50", latency.Quantile(0.5)},  {"p90", latency.Quantile(0.9)},
          {"p99", latency.Quantile(0.99)}, {"p99.9", latency.Quantile(0.999)},
          {"max", latency.max()}};
}

std::string FormatSeconds(double seconds) {
  if (seconds < 1e-3) return absl::StrFormat("%.0f us", seconds * 1e6);
  return seconds < 1 ? absl::StrFormat("%.2f ms", seconds * 1e3)
                     : absl::StrFormat("%.2f s", seconds);
}

std::string FormatTotals(const LoadTally& tally) {
  return absl::StrFormat("%.1f s: %d succeeded (%.1f/s), %d failed", tally.seconds,
                         tally.latency.count(), Throughput(tally), tally.failed());
}

std::string FormatTally(const LoadTally& tally) {
  std::string out = FormatTotals(tally) + "\n";
  if (tally.latency.count() > 0) {
    for (const auto& [name, seconds] : Latencies(tally.latency)) {
      absl::StrAppendFormat(&out, "  %-6s %10s\n", name, FormatSeconds(seconds));
    }
  }
  for (const auto& [code, failures] : tally.failures) {
    absl::StrAppend(&out, failures.count, " ", absl::StatusCodeToString(code),
                    ", the first: ", failures.first_message, "\n");
  }
  if (tally.unsent > 0) absl::StrAppend(&out, tally.unsent, " were due, but not sent in time\n");
  return out;
}

// Not through protobuf, which would write the counts as strings or as floats.
std::string FormatTallyJson(const LoadTally& tally) {
  const auto latency = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, "\"", entry.first, "\":", entry.second);
  };
  const auto failure = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, "\"", absl::StatusCodeToString(entry.first), "\":", entry.second.count);
  };
  return absl::StrFormat(
      R"({"seconds":%g,"succeeded":%d,"failed":%d,"unsent":%d,"calls_per_second":%g,)"
      R"("latency_seconds":{%s},"failures":{%s}})"
      "\n",
      tally.seconds, tally.latency.count(), tally.failed(), tally.unsent, Throughput(tally),
      tally.latency.count() > 0 ? absl::StrJoin(Latencies(tally.latency), ",", latency) : "",
      absl::StrJoin(tally.failures, ",", failure));
}

}  // namespace

absl::Status Bench(const CommandContext& context, const WorkArguments& work, const LoadPlan& plan) {
  const absl::StatusOr<v1::ExecuteBatchRequest> request =
      MakeRequest(context.client, context.options, work);
  if (!request.ok()) return request.status();
  const PreparedBatch batch(*request);

  // A first call, which is not counted, connects, has the daemon plan, and finds a wrong request.
  // The errors of a busy daemon are no reason to stop.
  absl::Status trial = OutcomeOf(context.client.Submit(batch, context.options).get());
  if (!trial.ok() && !absl::IsResourceExhausted(trial) && !absl::IsDeadlineExceeded(trial))
    return trial;

  // Linux would let each paced wait run 50 us over, which would count as the daemon's latency.
  prctl(PR_SET_TIMERSLACK, 1UL);
  constexpr const char* kClearLine = "\r\x1b[K";
  const auto start = [&](std::function<void(const absl::Status&)> ended) {
    context.client.ExecuteAsync(
        batch, [ended = std::move(ended)](const BatchReply& reply) { ended(OutcomeOf(reply)); },
        context.options);
  };
  const auto progress = [&](const LoadTally& so_far) {
    if (!context.notes.terminal) return;
    context.notes.stream << absl::StrCat(kClearLine, FormatTotals(so_far), ", p99 ",
                                         FormatSeconds(so_far.latency.Quantile(0.99)))
                         << std::flush;
  };
  const LoadTally tally = RunLoad(plan, start, progress);
  if (context.notes.terminal) context.notes.stream << kClearLine << std::flush;
  context.out.stream << (context.json ? FormatTallyJson(tally) : FormatTally(tally));
  return tally.latency.count() > 0 ? absl::OkStatus() : absl::UnavailableError("no call succeeded");
}

}  // namespace opmux::cli
