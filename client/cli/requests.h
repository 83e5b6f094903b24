// Makes requests from arguments and files. A file is in protobuf's text format if its extension
// says so, and otherwise JSON; "-" is standard input. Errors name the file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "opmux/client.h"

namespace opmux::cli {

// The work of run, batch or bench.
struct WorkArguments {
  std::string op;    // Or "op@version".
  std::string file;  // Of a batch, in place of an op.
  std::vector<std::string> inputs;
  std::vector<std::string> attrs;  // "name=value".
  std::string dtype;               // Of typed inputs. Empty: that of the first file, or else f32.

  // Where given, these override a file's.
  std::string device;
  std::optional<int> priority;
  bool fast = false;
};

// For an op, it asks the daemon which outputs that has.
absl::StatusOr<v1::ExecuteBatchRequest> MakeRequest(const Client& client,
                                                    const CallOptions& options,
                                                    const WorkArguments& arguments);

absl::StatusOr<v1::OpDefinition> ReadDefinition(const std::string& file);

}  // namespace opmux::cli
