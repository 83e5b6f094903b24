// The answer to a batch, free of any wire format. Its names are views of the batch's text.
#pragma once

#include <string>
#include <vector>

#include "kernels/core/device.h"
#include "server/graph/graph.h"

namespace opmux {

struct Outcome {
  struct Result {
    absl::string_view name;
    Fault fault;
    Tensor
        tensor;  // Set if the fault's status is OK. It has no buffer if it went to shared memory.
    Destination destination = Destination::kReply;
  };
  struct Step {
    std::vector<uint32_t> op_indexes;
    std::vector<std::string> ops;
    std::vector<std::string> nodes;  // What a model calls them.
    absl::string_view device;
    Strategy strategy = Strategy::kScalar;
    bool approximate = false;
    uint32_t group_size = 0;
    double queue_seconds = 0;
    double run_seconds = 0;
  };
  struct Stack {
    int64_t calls = 1;
    int64_t rows = 1;
    Ids row_axes;
    std::string obstacle;
  };

  // Null if every result succeeded.
  const Result* FirstFailure() const {
    const auto failed =
        std::ranges::find_if(results, [](const Result& each) { return !each.fault.status.ok(); });
    return failed == results.end() ? nullptr : &*failed;
  }

  std::vector<Result> results;
  std::vector<Step> steps;  // Only if the batch asked to have them explained.
  std::vector<std::string> warnings;
  std::vector<std::pair<std::string, std::string>> versions;
  bool readable = false;       // The caller wants numbers, and not bytes.
  bool prepared = false;       // The engine has kept the batch under the caller's handle.
  std::optional<Stack> stack;  // For a call of a registered op that asked to be explained.
};

}  // namespace opmux
