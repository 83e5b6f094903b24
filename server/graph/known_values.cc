#include "server/graph/known_values.h"

#include "kernels/core/status.h"

namespace opmux {

absl::StatusOr<Tensor> KnownValues::Read(int id) {
  if (const Constant* constant = graph_.values[id].constant) return constant->host();
  std::vector<int> wanted = {id};
  while (!wanted.empty()) {
    const int next = wanted.back();
    const int producer = graph_.values[next].producer;
    if (known_.contains(next)) {
      wanted.pop_back();
    } else if (producer == kNone) {
      OPMUX_RETURN_IF_ERROR(ReadSource(next));
    } else {
      const Graph::Node& node = graph_.nodes[producer];
      const size_t before = wanted.size();
      for (const int input : node.inputs) {
        if (!known_.contains(input)) wanted.push_back(input);
      }
      if (wanted.size() == before) OPMUX_RETURN_IF_ERROR(Compute(node));
    }
  }
  return known_.at(id);
}

absl::Status KnownValues::ReadSource(int id) {
  const Graph::Value& value = graph_.values[id];
  if (value.constant != nullptr) {
    known_[id] = value.constant->host();
    return absl::OkStatus();
  }
  if (id >= std::ssize(batch_.inputs) || read_input_ == nullptr) {
    return Invalid("a shape depends on the elements of a kept tensor; send it with the batch");
  }
  if (value.type.elements() > kLargestInput) {
    return Invalid("a shape depends on the elements of an input of ", ToString(value.type.shape),
                   ", but such an input may have only ", kLargestInput, " elements");
  }
  OPMUX_ASSIGN_OR_RETURN(const std::byte* data, read_input_(id));
  // Shared memory can change, so the plan and its key are both made from one copy.
  const auto copy = std::make_shared<std::string>();
  if (value.type.bytes() > 0) copy->assign(reinterpret_cast<const char*>(data), value.type.bytes());
  graph_.assumed_inputs.push_back({id, *copy});
  known_[id] = {value.type, Buffer(copy, reinterpret_cast<std::byte*>(copy->data()))};
  return absl::OkStatus();
}

absl::Status KnownValues::Compute(const Graph::Node& node) {
  int64_t largest = 0;
  for (const int id : node.outputs) largest = std::max(largest, graph_.values[id].type.elements());
  work_left_ -= std::max(node.work, static_cast<double>(largest));
  if (largest > kLargestValue || work_left_ < 0 || evaluator_ == nullptr) {
    return Invalid("a shape depends on a result that is too large to compute while planning");
  }
  Evaluator::Tensors inputs;
  for (const int id : node.inputs) inputs.push_back(known_.at(id));
  OPMUX_ASSIGN_OR_RETURN(Evaluator::Tensors outputs, evaluator_->Run(graph_, node, inputs));
  for (size_t i = 0; i < outputs.size(); ++i) known_[node.outputs[i]] = std::move(outputs[i]);
  return absl::OkStatus();
}

}  // namespace opmux
