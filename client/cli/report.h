// The daemon's answers, as text and as JSON.
#pragma once

#include <map>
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

// A line for each step that ran.
std::string FormatSteps(const v1::ExecuteBatchResponse& response);

// One line of protobuf's JSON, with the field names of the proto file. Fields that are zero or
// empty are written too, so that a script finds them, unless `sparse`.
std::string FormatJson(const google::protobuf::Message& message, bool sparse = false);

// One line with an object of strings.
std::string FormatJsonFields(const std::map<std::string, std::string>& fields);

}  // namespace opmux::cli
