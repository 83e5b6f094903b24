#include "server/engine/graph.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "kernels/core/status.h"
#include "server/engine/expander.h"
#include "server/engine/stream_state.h"

namespace opmux {
namespace {

// Resolves the batch's names.
class Builder {
 public:
  Builder(const Batch& batch, const Graph::Context& context)
      : batch_(batch), context_(context), expander_(graph_, context) {}

  absl::StatusOr<Graph> Build() && {
    names_.reserve(batch_.inputs.size() + batch_.ops.size());
    graph_.values.reserve(batch_.inputs.size() + batch_.ops.size());
    graph_.nodes.reserve(batch_.ops.size());
    for (const Batch::Input& input : batch_.inputs) OPMUX_RETURN_IF_ERROR(AddInput(input));
    for (int index = 0; index < std::ssize(batch_.ops); ++index) {
      if (absl::Status status = AddOp(index); !status.ok()) {
        return WithContext(status, absl::StrCat("op ", index));
      }
    }
    for (const Batch::Output& output : batch_.outputs) OPMUX_RETURN_IF_ERROR(AddOutput(output));
    if (batch_.outputs.empty()) OPMUX_RETURN_IF_ERROR(AddUnreadOutputs());
    MarkLive();
    std::ranges::sort(graph_.versions);
    const auto repeats = std::ranges::unique(graph_.versions);
    graph_.versions.erase(repeats.begin(), repeats.end());
    return std::move(graph_);
  }

 private:
  struct Name {
    int value;
    bool read = false;
  };

  absl::Status Define(absl::string_view name, int value) {
    if (name.empty()) return Invalid("a tensor has an empty name");
    OPMUX_RETURN_IF_ERROR(CheckNameLength(name));
    if (names_.try_emplace(name, Name{value}).second) return absl::OkStatus();
    return Invalid("the name ", Quote(name), " is defined twice; each tensor needs its own");
  }

  // kNone if there is none.
  int Find(absl::string_view name) {
    if (const auto found = names_.find(name); found != names_.end()) {
      found->second.read = true;
      return found->second.value;
    }
    if (context_.stream == nullptr) return kNone;
    const auto [entry, added] = kept_.try_emplace(name, kNone);
    if (!added) return entry->second;
    if (const KeptTensor* kept = context_.stream->Find(name)) {
      Graph::Value value = {.type = kept->tensor.type,
                            .gpu = kept->gpu,
                            .kept = static_cast<int>(graph_.kept_reads.size())};
      if (kept->gpu != nullptr && !kept->gpu->healthy()) {
        value.fault = expander_.NewFault({absl::FailedPreconditionError(absl::StrCat(
            "the kept tensor ", Quote(name), " was lost when ", kept->gpu->name(), " failed"))});
      }
      entry->second = expander_.NewValue(std::move(value));
    }
    graph_.kept_reads.push_back({name, entry->second});
    return entry->second;
  }

  const char* NorKept() const { return context_.stream == nullptr ? "" : ", nor kept"; }

  absl::Status AddInput(const Batch::Input& input) {
    if (input.tensor.ok()) return Define(input.name, expander_.NewValue({input.tensor->type}));
    const std::string context = absl::StrCat("input ", Quote(input.name));
    const int fault = expander_.NewFault({WithContext(input.tensor.status(), context)});
    return Define(input.name, expander_.NewValue({.fault = fault}));
  }

  absl::Status AddOp(int index) {
    const Batch::Op& op = batch_.ops[index];
    OPMUX_RETURN_IF_ERROR(CheckNameLength(op.name));
    if (op.outputs.empty()) return Invalid("it names no output");
    Graph::Node node = {.site = {.index = index}};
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
      outputs = expander_.Apply(std::move(node), op.device.empty() ? batch_.device : op.device);
    } else {
      int fault = expander_.FaultAmong(node.inputs);
      if (fault == kNone) fault = expander_.NewFault(graph_.FaultAt(node.site, status));
      outputs = expander_.Spoiled(fault, op.outputs.size());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      OPMUX_RETURN_IF_ERROR(Define(op.outputs[i], outputs[i]));
    }
    return absl::OkStatus();
  }

  absl::Status Resolve(const Batch::Op& op, const absl::Status& undefined, Graph::Node& node) {
    OPMUX_ASSIGN_OR_RETURN(node.op, context_.scope.Resolve(op.name, op.version));
    const OpDef& def = *(node.site.def = &node.def());
    if (node.op->composite != nullptr && !absl::StartsWith(op.version, "=")) {
      graph_.versions.emplace_back(def.name, def.version.ToString());
    }
    OPMUX_RETURN_IF_ERROR(undefined);
    OPMUX_RETURN_IF_ERROR(CheckArity(def, op.inputs.size(), op.outputs.size()));
    OPMUX_ASSIGN_OR_RETURN(node.own_attrs, Attrs::Bind(def.attrs, op.attrs));
    return absl::OkStatus();
  }

  static absl::Status CheckSpan(const Batch::Output& output, const TensorType& type) {
    OPMUX_RETURN_IF_ERROR(output.fault);
    OPMUX_RETURN_IF_ERROR(CheckAlignment(output.misalignment, type.dtype));
    if (static_cast<uint64_t>(type.bytes()) <= output.room) return absl::OkStatus();
    return Invalid("shape ", ToString(type.shape), " of ", opmux::Name(type.dtype), " takes ",
                   type.bytes(), " bytes, but its span has room for ", output.room);
  }

  absl::Status AddOutput(const Batch::Output& output) {
    const int id = Find(output.name);
    if (id == kNone) {
      return Invalid("the output ", Quote(output.name), " is neither an input nor an op's output",
                     NorKept());
    }
    if (output.destination == Destination::kKept && context_.stream == nullptr) {
      return Invalid("output ", Quote(output.name), ": keep needs ExecuteStream");
    }
    Graph::Value& value = graph_.values[id];
    int fault = value.fault;
    if (fault == kNone && output.destination == Destination::kShared) {
      if (const absl::Status status = CheckSpan(output, value.type); !status.ok()) {
        fault =
            expander_.NewFault({WithContext(status, absl::StrCat("output ", Quote(output.name)))});
      }
    }
    value.requested |= fault == kNone;
    graph_.outputs.push_back({output.name, id, output.destination, fault});
    return absl::OkStatus();
  }

  absl::Status AddUnreadOutputs() {
    for (const Batch::Op& op : batch_.ops) {
      for (const absl::string_view name : op.outputs) {
        if (!names_.at(name).read) OPMUX_RETURN_IF_ERROR(AddOutput({name}));
      }
    }
    return absl::OkStatus();
  }

  void MarkLive() {
    const auto need = [this](int id) {
      const int producer = graph_.values[id].producer;
      if (producer != kNone) graph_.nodes[producer].live = true;
    };
    for (const Graph::Output& output : graph_.outputs) {
      if (output.fault == kNone) need(output.value);
    }
    for (size_t index = graph_.nodes.size(); index-- > 0;) {
      const Graph::Node& node = graph_.nodes[index];
      if (!node.live) continue;
      std::ranges::for_each(node.inputs, need);
      expander_.Warn(node.def());
    }
  }

  const Batch& batch_;
  const Graph::Context& context_;
  Graph graph_;
  Expander expander_;
  absl::flat_hash_map<absl::string_view, Name> names_;
  absl::flat_hash_map<absl::string_view, int> kept_;
};

}  // namespace

absl::StatusOr<Graph> Graph::Build(const Batch& batch, const Context& context) {
  if (absl::Status status = ExtentOf(batch, context.scope).Check(); !status.ok()) {
    return WithContext(status, "the batch");
  }
  return Builder(batch, context).Build();
}

Extent Graph::ExtentOf(const Batch& batch, const OpScope& scope) {
  Extent extent;
  for (const Batch::Op& op : batch.ops) {
    const Composite* composite = nullptr;
    if (absl::StrContains(op.name, '.')) {
      const absl::StatusOr<const RegisteredOp*> found = scope.Resolve(op.name, op.version);
      if (found.ok()) composite = (*found)->composite.get();
    }
    extent.Add(composite == nullptr ? Extent{1} : composite->extent);
  }
  return extent;
}

int Graph::OpIndex(Site site) const {
  while (site.call != kNone) site = calls[site.call];
  return site.index;
}

Fault Graph::FaultAt(Site site, const absl::Status& status) const {
  const auto describe = [](Site each) {
    return each.def == nullptr ? absl::StrCat("op ", each.index)
                               : absl::StrCat("op ", each.index, " (", each.def->name, ")");
  };
  std::string context = describe(site);
  // Of a deep nest it names the ends, so that a small request cannot have a huge reply.
  constexpr size_t kLongest = 200;
  while (site.call != kNone) {
    site = calls[site.call];
    if (site.call == kNone || context.size() < kLongest) {
      context = absl::StrCat(describe(site), ": ", context);
    }
  }
  return {WithContext(status, context), site.index};
}

}  // namespace opmux
