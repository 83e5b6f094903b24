// The daemon's answers to ListOps and GetStats, as text.
#pragma once

#include <string>

#include "opmux/v1/opmux.pb.h"

namespace opmux::cli {

// "softmax(x, dim=-1)".
std::string FormatSignature(const v1::OpInfo& op);

// A line for each op.
std::string FormatOpList(const v1::ListOpsResponse& list);

// All that is known of each op.
std::string FormatOpDetails(const v1::ListOpsResponse& list);

std::string FormatStats(const v1::GetStatsResponse& stats);

}  // namespace opmux::cli
