// A request and its answer as the engine sees them, free of any wire format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/core/attrs.h"
#include "kernels/core/device.h"
#include "kernels/core/tensor.h"

namespace opmux {

inline constexpr size_t kMaxBatchEntries = 65536;  // Of inputs, of ops and of outputs.
inline constexpr size_t kMaxNameBytes = 256;

struct Batch {
  struct Input {
    absl::string_view name;
    absl::StatusOr<Tensor> tensor;  // An error fails only the results that depend on it.
  };
  struct Op {
    absl::string_view name;
    absl::InlinedVector<absl::string_view, 3> inputs;
    absl::InlinedVector<absl::string_view, 1> outputs;
    std::vector<RawAttr> attrs;
    absl::string_view version;
    absl::string_view device;
  };

  std::shared_ptr<const void> text;  // Owns what the views here, and in an Outcome, refer to.
  std::vector<Input> inputs;
  std::vector<Op> ops;
  std::vector<absl::string_view> outputs;
  absl::string_view device;
  int priority = 0;
  bool fast = false;
  bool explain = false;
  bool flush = false;
  bool readable = false;
};

// For each input of a Batch: other bytes to run it on, or null for its own.
using InputData = absl::InlinedVector<Buffer, 4>;

struct Fault {
  absl::Status status;
  std::optional<uint32_t> op_index;
};

struct Outcome {
  struct Result {
    absl::string_view name;
    Fault fault;
    Tensor tensor;  // When the fault's status is OK.
  };
  struct Step {
    std::vector<uint32_t> op_indexes;
    std::vector<std::string> ops;
    absl::string_view device;
    Strategy strategy = Strategy::kScalar;
    bool approximate = false;
    uint32_t group_size = 0;
    double queue_seconds = 0;
    double run_seconds = 0;
  };

  std::vector<Result> results;
  std::vector<Step> steps;
  std::vector<std::string> warnings;
};

}  // namespace opmux
