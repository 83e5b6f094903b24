// `opmux run`: one op on tensors that are typed or in files.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "opmux/client.h"

namespace opmux::cli {

struct RunArguments {
  std::string op;  // Or "op@version".
  std::vector<std::string> inputs;
  std::vector<std::string> attrs;  // "name=value".
  std::vector<std::string> output_files;
  std::string dtype;  // Of typed inputs. Empty: that of the first file, or else f32.
  std::string device;
  bool fast = false;
  bool explain = false;
};

absl::Status Run(const Client& client, const CallOptions& options, const RunArguments& arguments,
                 std::ostream& out, std::ostream& notes);

}  // namespace opmux::cli
