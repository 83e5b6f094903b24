// The registry and the statistics in their wire form.
#pragma once

#include "opmux/v1/opmux.pb.h"
#include "server/metrics/stats.h"
#include "server/registry/registry.h"

namespace opmux::wire {

// NOT_FOUND for a name that is not empty and not registered.
absl::StatusOr<v1::ListOpsResponse> DescribeOps(const RegistrySnapshot& registry,
                                                absl::string_view name);

v1::GetStatsResponse DescribeStats(const metrics::Stats& stats);

}  // namespace opmux::wire
