// `opmux run` and `opmux batch`: sends one request, and prints or saves its results.
#pragma once

#include <string>
#include <vector>

#include "client/cli/command.h"
#include "client/cli/requests.h"

namespace opmux::cli {

struct RunArguments {
  std::vector<std::string> output_files;  // None, or one for each result.
  bool explain = false;
};

// A result that failed does not keep the others from being shown.
absl::Status Run(const CommandContext& context, const WorkArguments& work,
                 const RunArguments& arguments);

}  // namespace opmux::cli
