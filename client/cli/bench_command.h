// `opmux bench`: sends one request again and again, and reports throughput and latency.
#pragma once

#include "client/cli/command.h"
#include "client/cli/load.h"
#include "client/cli/requests.h"

namespace opmux::cli {

// Fails if the request is wrong, or if no call succeeds. Other failures are only counted.
absl::Status Bench(const CommandContext& context, const WorkArguments& work, const LoadPlan& plan);

}  // namespace opmux::cli
