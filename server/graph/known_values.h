// Finds the elements of small tensors while a graph is being built, for shapes and attributes that
// depend on them. They may follow from constants, from shapes, and from small inputs of the batch.
#pragma once

#include <functional>

#include "absl/container/flat_hash_map.h"
#include "server/graph/evaluator.h"

namespace opmux {

// Gives the elements of one of the batch's inputs.
using ReadInput = std::function<absl::StatusOr<const std::byte*>(int input)>;

class KnownValues {
 public:
  static constexpr int64_t kLargestInput = 1024;  // In elements, as is the next.
  static constexpr int64_t kLargestValue = 65536;

  // Without an evaluator, only constants are known.
  KnownValues(Graph& graph, const Batch& batch, Evaluator* evaluator, ReadInput read_input)
      : graph_(graph), batch_(batch), evaluator_(evaluator), read_input_(std::move(read_input)) {}

  // The value has no fault. An input that this reads is noted in the graph's assumed_inputs.
  absl::StatusOr<Tensor> Read(int id);

 private:
  absl::Status ReadSource(int id);
  absl::Status Compute(const Graph::Node& node);

  Graph& graph_;
  const Batch& batch_;
  Evaluator* evaluator_;
  ReadInput read_input_;
  absl::flat_hash_map<int, Tensor> known_;
  double work_left_ = 1 << 22;
};

}  // namespace opmux
