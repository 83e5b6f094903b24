#include "server/graph/passes/fold_weights.h"

#include "kernels/core/status.h"
#include "server/graph/model.h"

namespace opmux {
namespace {

template <class T>
void AppendRaw(const T* items, size_t count, std::string& key) {
  absl::StrAppend(&key, count, ":");
  if (count > 0) key.append(reinterpret_cast<const char*>(items), count * sizeof(T));
}

void AppendAttr(const AttrValue& attr, std::string& key) {
  key.push_back(static_cast<char>(attr.index()));
  std::visit(
      [&key]<class T>(const T& value) {
        if constexpr (requires { value.data(); }) {
          AppendRaw(value.data(), value.size(), key);
        } else if constexpr (!std::is_empty_v<T>) {
          AppendRaw(&value, 1, key);
        }
      },
      attr);
}

class WeightFolder {
 public:
  WeightFolder(Graph& graph, Evaluator& evaluator)
      : graph_(graph),
        evaluator_(evaluator),
        origins_(graph.values.size()),
        readers_(graph.values.size()) {}

  absl::Status Run() {
    Ids kept;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      if (!Trace(graph_.nodes[index])) kept.push_back(index);
      for (const int id : graph_.nodes[index].inputs) ++readers_[id];
    }
    if (kept.size() == graph_.nodes.size()) return absl::OkStatus();
    for (const int index : kept) {
      for (const int id : graph_.nodes[index].inputs) OPMUX_RETURN_IF_ERROR(Fold(id));
    }
    for (const Graph::Output& output : graph_.outputs) OPMUX_RETURN_IF_ERROR(Fold(output.value));
    graph_.KeepNodes(kept);
    return absl::OkStatus();
  }

 private:
  // Beyond these, work stays in the plan, where the budget and cancellation apply to it.
  static constexpr int64_t kMostSteps = 256;
  static constexpr double kMostSeconds = 0.25;  // For one node.
  static constexpr double kSecondsInAll = 2;    // And besides, for each byte of the weights:
  static constexpr double kSecondsPerByte = 1e-8;
  static constexpr int64_t kAlwaysSmall = 1 << 20;  // A larger result may be twice its weights.

  // How a value follows from a model's weights.
  struct Origin {
    const Model* model = nullptr;
    std::string key;
    size_t number = 0;  // The same for the same key, in every graph.
    int64_t steps = 0;
    int64_t weight_bytes = 0;
  };

  // Notes the origin of the node's output, if it can be folded.
  bool Trace(const Graph::Node& node) {
    const auto from_weights = [&](int id) {
      return origins_[id].model == node.model || graph_.values[id].owner == node.model;
    };
    if (node.model == nullptr || !node.fixed || node.outputs.size() != 1 ||
        !std::ranges::all_of(node.inputs, from_weights)) {
      return false;
    }
    Origin origin = {.model = node.model, .steps = 1};
    AppendRaw(&node.op, 1, origin.key);
    for (const AttrValue& attr : node.attrs().values()) AppendAttr(attr, origin.key);
    for (const int id : node.inputs) AddOperand(id, origin);
    const int64_t most = 2 * std::min(origin.weight_bytes, node.model->weight_bytes);
    const double seconds = node.work * PriorSeconds(node.def().complexity);
    double& spent = seconds_[node.model];
    if (origin.steps > kMostSteps || seconds > kMostSeconds ||
        spent > kSecondsInAll + kSecondsPerByte * static_cast<double>(node.model->weight_bytes) ||
        graph_.values[node.outputs[0]].type.bytes() > std::max(most, kAlwaysSmall)) {
      return false;
    }
    spent += seconds;
    const std::lock_guard lock(node.model->mutex);
    auto& derived = node.model->derived;
    origin.number =
        derived.try_emplace(origin.key, Model::Derived{derived.size()}).first->second.number;
    origins_[node.outputs[0]] = std::move(origin);
    return true;
  }

  void AddOperand(int id, Origin& origin) const {
    const Graph::Value& value = graph_.values[id];
    if (const Origin& inner = origins_[id]; inner.model != nullptr) {
      absl::StrAppend(&origin.key, "d", inner.number, ";");
      origin.steps += inner.steps;
      origin.weight_bytes += inner.weight_bytes;
    } else if (value.literal) {
      absl::StrAppend(&origin.key, "l", Name(value.type.dtype), ToString(value.type.shape));
      AppendRaw(value.constant->host().buffer.get(), value.type.bytes(), origin.key);
    } else {
      origin.key.push_back('w');
      AppendRaw(&value.constant, 1, origin.key);
      origin.weight_bytes += value.type.bytes();
    }
  }

  absl::Status Fold(int id) {
    if (origins_[id].model == nullptr) return absl::OkStatus();
    const std::lock_guard lock(origins_[id].model->mutex);
    const absl::Status status = MakeConstant(id);
    if (status.ok()) return status;
    return graph_.FaultAt(graph_.nodes[graph_.values[id].producer].site, status).status;
  }

  // These need the model's lock.
  absl::Status MakeConstant(int id) {
    Graph::Value& value = graph_.values[id];
    if (value.constant != nullptr) return absl::OkStatus();
    const Origin& origin = origins_[id];
    std::shared_ptr<const Constant>& constant = origin.model->derived.at(origin.key).constant;
    if (constant == nullptr) {
      // A view keeps all of its source alive, so that is what the budget is charged for.
      const Graph::Node& node = graph_.nodes[value.producer];
      const bool view = Evaluator::Aliases(node);
      if (view) OPMUX_RETURN_IF_ERROR(MakeConstant(node.inputs[0]));
      OPMUX_ASSIGN_OR_RETURN(Tensor tensor, Compute(node));
      if (!view || graph_.values[node.inputs[0]].literal) {
        OPMUX_ASSIGN_OR_RETURN(tensor, evaluator_.Keep(std::move(tensor)));
      }
      constant = std::make_shared<Constant>(std::move(tensor));
    }
    value.constant = constant.get();
    value.owner = origin.model;
    return absl::OkStatus();
  }

  // An operand with several readers is kept, so that nothing is computed twice.
  absl::StatusOr<Tensor> Compute(const Graph::Node& node) {
    Evaluator::Tensors inputs;
    for (const int id : node.inputs) {
      if (readers_[id] > 1) OPMUX_RETURN_IF_ERROR(MakeConstant(id));
      if (const Graph::Value& value = graph_.values[id]; value.constant != nullptr) {
        inputs.push_back(value.constant->host());
      } else {
        OPMUX_ASSIGN_OR_RETURN(inputs.emplace_back(), Compute(graph_.nodes[value.producer]));
      }
    }
    OPMUX_ASSIGN_OR_RETURN(Evaluator::Tensors outputs, evaluator_.Run(graph_, node, inputs));
    return std::move(outputs[0]);
  }

  Graph& graph_;
  Evaluator& evaluator_;
  std::vector<Origin> origins_;
  std::vector<int> readers_;                           // For each value, how many operands it is.
  absl::flat_hash_map<const Model*, double> seconds_;  // Predicted, of all that is folded.
};

}  // namespace

absl::Status FoldWeights(Graph& graph, Evaluator& evaluator) {
  return graph.has_models ? WeightFolder(graph, evaluator).Run() : absl::OkStatus();
}

}  // namespace opmux
