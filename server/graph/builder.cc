#include "server/graph/builder.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "kernels/core/status.h"
#include "server/graph/expander.h"
#include "server/memory/payload.h"

namespace opmux {
namespace {

class Builder {
 public:
  Builder(const Batch& batch, const OpScope& scope, const FindKept& find_kept, Evaluator* evaluator,
          const ReadInput& read_input)
      : batch_(batch),
        scope_(scope),
        find_kept_(find_kept),
        expander_(graph_, {graph_, batch, evaluator, read_input}) {}

  absl::StatusOr<Graph> Build() && {
    graph_.registry = &scope_.registry();
    names_.reserve(batch_.inputs.size() + batch_.ops.size());
    defined_.reserve(batch_.inputs.size() + batch_.ops.size());
    graph_.values.reserve(batch_.inputs.size() + batch_.ops.size());
    graph_.nodes.reserve(batch_.ops.size());
    for (const Batch::Input& input : batch_.inputs) OPMUX_RETURN_IF_ERROR(AddInput(input));
    for (int index = 0; index < std::ssize(batch_.ops); ++index) {
      if (absl::Status status = AddOp(index); !status.ok()) {
        return WithContext(status, absl::StrCat("op ", index));
      }
    }
    for (const Batch::Output& output : batch_.outputs) OPMUX_RETURN_IF_ERROR(AddOutput(output));
    if (batch_.outputs.empty()) AddUnreadOutputs();
    std::ranges::sort(graph_.versions);
    const auto repeats = std::ranges::unique(graph_.versions);
    graph_.versions.erase(repeats.begin(), repeats.end());
    return std::move(graph_);
  }

 private:
  struct Named {
    absl::string_view name;
    int value;
    bool read = false;
  };

  absl::Status Define(absl::string_view name, int value) {
    if (name.empty()) return Invalid("a tensor has an empty name");
    OPMUX_RETURN_IF_ERROR(CheckNameLength(name));
    if (!names_.try_emplace(name, defined_.size()).second) {
      return Invalid("the name ", Quote(name), " is defined twice; each tensor needs its own");
    }
    defined_.push_back({name, value});
    return absl::OkStatus();
  }

  // The value that the name means at this point of the batch, or kNone.
  int Find(absl::string_view name) {
    if (const auto found = names_.find(name); found != names_.end()) {
      defined_[found->second].read = true;
      return defined_[found->second].value;
    }
    if (find_kept_ == nullptr) return kNone;
    const auto [entry, added] = kept_.try_emplace(name, kNone);
    if (!added) return entry->second;
    if (const std::optional<absl::StatusOr<TensorType>> type = find_kept_(name)) {
      Graph::Value value = {.type = type->value_or(TensorType()),
                            .kept = static_cast<int>(graph_.kept_reads.size())};
      if (!type->ok()) value.fault = graph_.AddFault({type->status()});
      entry->second = graph_.AddValue(std::move(value));
    }
    graph_.kept_reads.push_back({name, entry->second});
    return entry->second;
  }

  const char* NorKept() const { return find_kept_ == nullptr ? "" : ", nor kept"; }

  absl::Status AddInput(const Batch::Input& input) {
    if (input.tensor.ok()) return Define(input.name, graph_.AddValue({input.tensor->type}));
    const std::string context = absl::StrCat("input ", Quote(input.name));
    const int fault = graph_.AddFault({WithContext(input.tensor.status(), context)});
    return Define(input.name, graph_.AddValue({.fault = fault}));
  }

  absl::Status AddOp(int index) {
    const Batch::Op& op = batch_.ops[index];
    OPMUX_RETURN_IF_ERROR(CheckNameLength(op.name));
    if (op.outputs.empty()) return Invalid("it names no output");
    Graph::Node node = {.site = {.index = index},
                        .binding = op.device.empty() ? batch_.device : op.device};
    absl::Status undefined;
    for (const absl::string_view name : op.inputs) {
      OPMUX_RETURN_IF_ERROR(CheckNameLength(name));
      if (const int id = Find(name); id != kNone) {
        node.inputs.push_back(id);
      } else if (undefined.ok()) {
        undefined =
            Invalid("its input ", Quote(name),
                    " is neither an input of the batch nor an earlier op's output", NorKept());
      }
    }
    Ids outputs;
    if (const absl::Status status = Resolve(op, undefined, node); status.ok()) {
      outputs = expander_.Apply(std::move(node));
    } else {
      int fault = graph_.FaultAmong(node.inputs);
      if (fault == kNone) fault = graph_.AddFault(graph_.FaultAt(node.site, status));
      outputs = expander_.Failed(fault, op.outputs.size());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      OPMUX_RETURN_IF_ERROR(Define(op.outputs[i], outputs[i]));
    }
    return absl::OkStatus();
  }

  absl::Status Resolve(const Batch::Op& op, const absl::Status& undefined, Graph::Node& node) {
    OPMUX_ASSIGN_OR_RETURN(node.op, scope_.Resolve(op.name, op.version));
    const OpDef& def = *(node.site.def = &node.def());
    if (node.op->composite != nullptr && !absl::StartsWith(op.version, "=")) {
      graph_.versions.emplace_back(def.name, def.version.ToString());
    }
    OPMUX_RETURN_IF_ERROR(undefined);
    if (!op.attr_tensors.empty()) return Invalid("attr_tensors is for the body of a definition");
    OPMUX_RETURN_IF_ERROR(CheckArity(def, op.inputs.size(), op.outputs.size()));
    OPMUX_ASSIGN_OR_RETURN(node.own_attrs, Attrs::Bind(def.attrs, op.attrs));
    return absl::OkStatus();
  }

  static absl::Status CheckSpan(const Batch::Output& output, const TensorType& type) {
    OPMUX_RETURN_IF_ERROR(output.fault);
    OPMUX_RETURN_IF_ERROR(CheckAlignment(output.misalignment, type.dtype));
    if (static_cast<uint64_t>(type.bytes()) <= output.room) return absl::OkStatus();
    return Invalid("shape ", ToString(type.shape), " of ", Name(type.dtype), " takes ",
                   type.bytes(), " bytes, but its span has room for ", output.room);
  }

  absl::Status AddOutput(const Batch::Output& output) {
    const int id = Find(output.name);
    if (id == kNone) {
      return Invalid("the output ", Quote(output.name), " is neither an input nor an op's output",
                     NorKept());
    }
    if (output.destination == Destination::kKept && find_kept_ == nullptr) {
      return Invalid("output ", Quote(output.name), ": keep needs ExecuteStream");
    }
    const Graph::Value& value = graph_.values[id];
    int fault = value.fault;
    if (fault == kNone && output.destination == Destination::kShared) {
      if (const absl::Status status = CheckSpan(output, value.type); !status.ok()) {
        fault = graph_.AddFault({WithContext(status, absl::StrCat("output ", Quote(output.name)))});
      }
    }
    graph_.outputs.push_back({output.name, id, output.destination, fault});
    return absl::OkStatus();
  }

  void AddUnreadOutputs() {
    for (const Named& each : absl::MakeSpan(defined_).subspan(batch_.inputs.size())) {
      if (each.read) continue;
      const int fault = graph_.values[each.value].fault;
      graph_.outputs.push_back({each.name, each.value, Destination::kReply, fault});
    }
  }

  const Batch& batch_;
  const OpScope& scope_;
  const FindKept& find_kept_;
  Graph graph_;
  Expander expander_;
  std::vector<Named> defined_;  // The batch's inputs, and then its ops' outputs.
  absl::flat_hash_map<absl::string_view, int> names_;  // Where each is in defined_.
  absl::flat_hash_map<absl::string_view, int> kept_;
};

}  // namespace

absl::StatusOr<Graph> BuildGraph(const Batch& batch, const OpScope& scope,
                                 const FindKept& find_kept, Evaluator* evaluator,
                                 const ReadInput& read_input) {
  if (absl::Status status = ExpandedSizeOf(batch, scope).Check(); !status.ok()) {
    return WithContext(status, "the batch");
  }
  return Builder(batch, scope, find_kept, evaluator, read_input).Build();
}

ExpandedSize ExpandedSizeOf(const Batch& batch, const OpScope& scope) {
  ExpandedSize size;
  for (const Batch::Op& op : batch.ops) {
    const Composite* composite = nullptr;
    if (absl::StrContains(op.name, '.')) {
      const absl::StatusOr<const RegisteredOp*> found = scope.Resolve(op.name, op.version);
      if (found.ok()) composite = (*found)->composite.get();
    }
    size.Add(composite == nullptr ? ExpandedSize{1} : composite->expanded_size);
  }
  return size;
}

}  // namespace opmux
