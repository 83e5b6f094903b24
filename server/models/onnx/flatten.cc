#include "server/models/onnx/flatten.h"

#include <map>

#include "absl/strings/str_join.h"
#include "kernels/core/status.h"
#include "server/models/onnx/operators.h"
#include "server/models/onnx/tensors.h"

namespace opmux::onnx {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<v1::Node>;
using Opsets = google::protobuf::RepeatedPtrField<v1::OperatorSet>;
using Attributes = absl::flat_hash_map<absl::string_view, v1::Attribute*>;

constexpr int kDeepest = 64;  // Functions and branches within each other.

bool IsStandard(absl::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

// The names that a graph or a function's body can read.
struct Scope {
  const int* Find(absl::string_view name) const {
    const auto found = values.find(name);
    if (found != values.end()) return &found->second;
    return outer == nullptr ? nullptr : outer->Find(name);
  }

  const Scope* outer = nullptr;           // For a branch.
  const Attributes* arguments = nullptr;  // In a function: its caller's attributes.
  int64_t opset = 0;
  int depth = 0;
  absl::flat_hash_map<absl::string_view, int> values;
};

class Flattener {
 public:
  Flattener(v1::Model& model, WeightStore& store) : model_(model), store_(store) {}

  absl::StatusOr<Flattened> Run() && {
    for (v1::Function& function : *model_.mutable_functions()) {
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
    }
    v1::Graph& graph = *model_.mutable_graph();
    Scope scope = {.opset = StandardOpset(model_.opset_import(), 0)};
    OPMUX_RETURN_IF_ERROR(AddInitializers(graph, scope));
    std::vector<int> inputs;
    for (const v1::ValueInfo& input : graph.input()) {
      // Older files list their initializers among the inputs.
      if (const int* known = scope.Find(input.name()); known != nullptr && fixed_[*known]) continue;
      OPMUX_RETURN_IF_ERROR(Define(input.name(), inputs.emplace_back(NewValue(false)), scope));
      OPMUX_RETURN_IF_ERROR(Describe(input, flat_.inputs));
    }
    OPMUX_RETURN_IF_ERROR(AddBody(graph, scope, flat_.graph.main));
    for (const v1::ValueInfo& each : graph.output())
      OPMUX_RETURN_IF_ERROR(Describe(each, flat_.outputs));
    if (!lacking_.empty()) return Lacking();
    if (flat_.outputs.empty()) return Invalid("it has no output");
    flat_.graph.operands.insert(flat_.graph.operands.begin(), inputs.begin(), inputs.end());
    flat_.graph.values = static_cast<int>(fixed_.size());
    return std::move(flat_);
  }

 private:
  int64_t StandardOpset(const Opsets& opsets, int64_t absent) {
    flat_.size.words += opsets.size();
    const auto found = std::ranges::find_if(opsets, IsStandard, &v1::OperatorSet::domain);
    return found == opsets.end() ? absent : found->version();
  }

  // Counts what the model costs to flatten and to plan. Long names count for more.
  absl::Status Count(int64_t nodes, size_t name_bytes = 0) {
    flat_.size.Add({nodes, 1 + static_cast<int64_t>(name_bytes / 256)});
    if (flat_.size.Check().ok()) return absl::OkStatus();
    return Invalid("with its functions inlined, it has more than ", kMaxBatchEntries, " nodes or ",
                   ExpandedSize::kMaxWords, " operands");
  }

  absl::Status Lacking() const {
    constexpr size_t kMostListed = 32;
    std::vector<std::string> entries;
    for (const auto& [what, count] : lacking_) {
      if (entries.size() < kMostListed) entries.push_back(absl::StrCat(what, " (", count, ")"));
    }
    return absl::UnimplementedError(
        absl::StrCat("it needs what opmux lacks: ", absl::StrJoin(entries, ", "),
                     lacking_.size() > kMostListed ? ", and more" : ""));
  }

  bool HasType(int64_t element_type) {
    if (!DtypeOf(element_type)) ++lacking_["the type " + NameOfType(element_type)];
    return DtypeOf(element_type).has_value();
  }

  absl::Status Describe(const v1::ValueInfo& info,
                        std::vector<std::pair<std::string, DeclaredType>>& list) {
    OPMUX_RETURN_IF_ERROR(Count(0));
    DeclaredType& type = list.emplace_back(Printable(info.name()), DeclaredType()).second;
    if (info.has_type() && !info.type().has_tensor_type())
      ++lacking_["sequences, maps or optionals"];
    const v1::ValueInfo::TensorType& declared = info.type().tensor_type();
    if (declared.elem_type() != 0 && HasType(declared.elem_type()))
      type.dtype = DtypeOf(declared.elem_type());
    if (!declared.has_shape()) return absl::OkStatus();
    if (declared.shape().dim_size() > kMaxRank) {
      return Invalid(QuoteBytes(info.name()), " has more than ", kMaxRank, " dimensions");
    }
    type.rank = declared.shape().dim_size();
    for (const v1::ValueInfo::Dimension& dim : declared.shape().dim()) {
      type.dims.push_back({.name = Printable(dim.dim_param())});
      if (dim.has_dim_value() && dim.dim_value() >= 0) type.dims.back().size = dim.dim_value();
    }
    return absl::OkStatus();
  }

  int NewValue(bool fixed) {
    fixed_.push_back(fixed);
    return static_cast<int>(fixed_.size()) - 1;
  }

  absl::Status Define(absl::string_view name, int value, Scope& scope) {
    OPMUX_RETURN_IF_ERROR(Count(0, name.size()));
    if (name.empty() || scope.values.try_emplace(name, value).second) return absl::OkStatus();
    return Invalid("the name ", QuoteBytes(name), " is defined twice");
  }

  absl::StatusOr<int> Find(absl::string_view name, const Scope& scope, bool optional) {
    OPMUX_RETURN_IF_ERROR(Count(0, name.size()));
    const int* found = name.empty() ? &kNone : scope.Find(name);
    if (found != nullptr && (optional || *found != kNone)) return *found;
    return Invalid(QuoteBytes(name), " is no input, initializer or node's output");
  }

  // Each message is read once, however often its function is inlined.
  absl::StatusOr<int> ValueOf(v1::Tensor& proto, bool is_weight) {
    const auto [entry, added] = tensors_.try_emplace(&proto, kNone);
    if (!added) return entry->second;
    entry->second = NewValue(/*fixed=*/true);
    if (!HasType(proto.data_type())) return entry->second;
    absl::StatusOr<Tensor> tensor = TakeTensor(proto, store_, flat_.external_data);
    if (!tensor.ok()) return WithContext(tensor.status(), "the tensor " + QuoteBytes(proto.name()));
    flat_.constants.push_back(
        {is_weight ? proto.name() : "", std::make_shared<Constant>(*std::move(tensor))});
    flat_.graph.operands.push_back(entry->second);
    return entry->second;
  }

  // Null if it holds anything but numbers.
  v1::Tensor* TensorOfConstant(v1::Attribute& attribute) {
    const std::string& kind = attribute.name();
    if (kind == "value" || attribute.has_t()) return attribute.mutable_t();
    const bool floats = kind == "value_float" || kind == "value_floats";
    if (!floats && kind != "value_int" && kind != "value_ints") return nullptr;
    v1::Tensor& tensor = *attribute.mutable_t();
    tensor.set_data_type(floats ? 1 : 7);
    *tensor.mutable_float_data() = attribute.floats();
    *tensor.mutable_int64_data() = attribute.ints();
    if (kind.back() == 's')
      tensor.add_dims(floats ? attribute.floats_size() : attribute.ints_size());
    if (kind == "value_float") tensor.add_float_data(attribute.f());
    if (kind == "value_int") tensor.add_int64_data(attribute.i());
    return &tensor;
  }

  absl::Status AddInitializers(v1::Graph& graph, Scope& scope) {
    if (!graph.sparse_initializer().empty()) ++lacking_["sparse initializers"];
    for (v1::Tensor& tensor : *graph.mutable_initializer()) {
      OPMUX_ASSIGN_OR_RETURN(const int value, ValueOf(tensor, /*is_weight=*/scope.depth == 0));
      OPMUX_RETURN_IF_ERROR(Define(tensor.name(), value, scope));
    }
    return absl::OkStatus();
  }

  absl::Status AddBody(v1::Graph& graph, Scope& scope, Block& block) {
    OPMUX_RETURN_IF_ERROR(AddNodes(*graph.mutable_node(), scope, block));
    for (const v1::ValueInfo& output : graph.output()) {
      OPMUX_ASSIGN_OR_RETURN(block.outputs.emplace_back(), Find(output.name(), scope, false));
    }
    return absl::OkStatus();
  }

  // What a node reads, in its branches too.
  absl::Status ListReads(const v1::Node& node, std::vector<absl::string_view>& names) {
    for (const std::string& name : node.input()) {
      OPMUX_RETURN_IF_ERROR(Count(0, name.size()));
      names.push_back(name);
    }
    for (const v1::Attribute& attribute : node.attribute()) {
      OPMUX_RETURN_IF_ERROR(Count(0, attribute.name().size() + attribute.ref_attr_name().size()));
      for (const v1::Node& inner : attribute.g().node()) {
        OPMUX_RETURN_IF_ERROR(Count(0));
        OPMUX_RETURN_IF_ERROR(ListReads(inner, names));
      }
    }
    return absl::OkStatus();
  }

  // Adds each node after those that it reads. Not every file lists them in such an order.
  absl::Status AddNodes(Nodes& nodes, Scope& scope, Block& block) {
    if (scope.depth > kDeepest)
      return Invalid("its functions and branches nest more than ", kDeepest, " deep");
    OPMUX_RETURN_IF_ERROR(Count(nodes.size()));
    absl::flat_hash_map<absl::string_view, int> makers;
    for (int i = 0; i < nodes.size(); ++i) {
      for (const std::string& name : nodes[i].output()) {
        OPMUX_RETURN_IF_ERROR(Count(0, name.size()));
        if (!name.empty()) makers[name] = i;
      }
    }
    enum State : uint8_t { kNew, kWaiting, kAdded };
    std::vector<State> states(nodes.size(), kNew);
    std::vector<int> stack;
    for (int i = nodes.size(); i-- > 0;) stack.push_back(i);
    while (!stack.empty()) {
      const int next = stack.back();
      if (states[next] != kNew) {
        if (states[next] == kWaiting) OPMUX_RETURN_IF_ERROR(AddNode(nodes[next], scope, block));
        states[next] = kAdded;
        stack.pop_back();
        continue;
      }
      states[next] = kWaiting;
      std::vector<absl::string_view> reads;
      OPMUX_RETURN_IF_ERROR(ListReads(nodes[next], reads));
      for (size_t i = 0; i < reads.size(); ++i) {
        const auto maker = makers.find(reads[i]);
        if (maker == makers.end()) continue;
        if (states[maker->second] == kNew) stack.push_back(maker->second);
        // A branch may have a value of its own by that name.
        if (states[maker->second] == kWaiting &&
            i < static_cast<size_t>(nodes[next].input_size())) {
          return Invalid("its nodes form a cycle through ", QuoteBytes(reads[i]));
        }
      }
    }
    return absl::OkStatus();
  }

  static Attributes AttributesOf(v1::Node& node, const Scope& scope) {
    Attributes attributes;
    for (v1::Attribute& attribute : *node.mutable_attribute()) {
      if (attribute.ref_attr_name().empty()) {
        attributes[attribute.name()] = &attribute;
      } else if (scope.arguments != nullptr &&
                 scope.arguments->contains(attribute.ref_attr_name())) {
        attributes[attribute.name()] = scope.arguments->at(attribute.ref_attr_name());
      }
    }
    return attributes;
  }

  absl::Status AddNode(v1::Node& proto, Scope& scope, Block& block) {
    const std::string& type = proto.op_type();
    OPMUX_RETURN_IF_ERROR(Count(0, type.size() + proto.domain().size() + proto.overload().size()));
    const std::string& name =
        proto.name().empty() && !proto.output().empty() ? proto.output(0) : proto.name();
    FlatNode node = {.opset = scope.opset,
                     .label = absl::StrCat(Printable(name), " (", Printable(type), ")")};
    for (const std::string& input : proto.input()) {
      const absl::StatusOr<int> value = Find(input, scope, /*optional=*/true);
      if (!value.ok()) return WithContext(value.status(), "node " + node.label);
      node.inputs.push_back(*value);
    }
    Attributes attributes = AttributesOf(proto, scope);
    std::vector<int> outputs;
    const auto function = functions_.find({proto.domain(), type, proto.overload()});
    if (function != functions_.end()) {
      OPMUX_ASSIGN_OR_RETURN(
          outputs, Inline(*function->second, node.inputs, std::move(attributes), scope, block));
    } else if (IsStandard(proto.domain()) && type == "Constant" && attributes.size() == 1) {
      OPMUX_ASSIGN_OR_RETURN(outputs.emplace_back(), ValueOfConstant(*attributes.begin()));
    } else {
      OPMUX_RETURN_IF_ERROR(Resolve(proto, attributes, scope, node));
      for (const std::string& output : proto.output()) {
        node.outputs.push_back(output.empty() ? kNone : NewValue(node.fixed));
      }
      outputs = block.nodes.emplace_back(std::move(node)).outputs;
    }
    if (std::ssize(outputs) < proto.output_size())
      return Invalid("node ", QuoteBytes(name), " names too many outputs");
    for (int i = 0; i < proto.output_size(); ++i)
      OPMUX_RETURN_IF_ERROR(Define(proto.output(i), outputs[i], scope));
    return absl::OkStatus();
  }

  absl::StatusOr<int> ValueOfConstant(const Attributes::value_type& entry) {
    // In a function the attribute may be the caller's, whose own name says nothing of its kind.
    v1::Attribute*& own = constants_[entry];
    if (own == nullptr) {
      own = entry.second;
      if (own->name() != entry.first && !own->has_t()) {
        OPMUX_RETURN_IF_ERROR(Count(0, 64 * own->ByteSizeLong()));
        *(own = google::protobuf::Arena::CreateMessage<v1::Attribute>(model_.GetArena())) =
            *entry.second;
        own->set_name(std::string(entry.first));
      }
    }
    if (v1::Tensor* tensor = TensorOfConstant(*own)) return ValueOf(*tensor, /*is_weight=*/false);
    ++lacking_["Constant with " + Printable(entry.first)];
    return NewValue(/*fixed=*/true);
  }

  absl::StatusOr<std::vector<int>> Inline(v1::Function& function, const std::vector<int>& inputs,
                                          Attributes arguments, const Scope& caller, Block& block) {
    for (v1::Attribute& fallback : *function.mutable_default_attribute()) {
      OPMUX_RETURN_IF_ERROR(Count(0, fallback.name().size()));
      arguments.try_emplace(fallback.name(), &fallback);
    }
    Scope scope = {.arguments = &arguments,
                   .opset = StandardOpset(function.opset_import(), caller.opset),
                   .depth = caller.depth + 1};
    for (size_t i = 0; const std::string& name : function.input()) {
      OPMUX_RETURN_IF_ERROR(Define(name, i < inputs.size() ? inputs[i] : kNone, scope));
      ++i;
    }
    OPMUX_RETURN_IF_ERROR(AddNodes(*function.mutable_node(), scope, block));
    std::vector<int> outputs;
    for (const std::string& name : function.output()) {
      OPMUX_ASSIGN_OR_RETURN(outputs.emplace_back(), Find(name, scope, /*optional=*/true));
    }
    return outputs;
  }

  absl::Status AddBranches(const Attributes& attributes, const Scope& outer, FlatNode& node) {
    for (const char* name : {"then_branch", "else_branch"}) {
      if (!attributes.contains(name) || node.inputs.size() != 1 || node.inputs[0] == kNone) {
        return Invalid("node ", node.label, " needs a condition and two branches");
      }
      v1::Graph& graph = *attributes.at(name)->mutable_g();
      Scope scope = {&outer, outer.arguments, outer.opset, outer.depth + 1};
      OPMUX_RETURN_IF_ERROR(AddInitializers(graph, scope));
      OPMUX_RETURN_IF_ERROR(AddBody(graph, scope, node.branches.emplace_back()));
    }
    return absl::OkStatus();
  }

  // Gives the node its operator and attributes, or notes what is lacking. An attribute or an input
  // that the operator's lowering does not know could change its meaning, so those are lacking too.
  absl::Status Resolve(const v1::Node& proto, const Attributes& attributes, const Scope& scope,
                       FlatNode& node) {
    const std::string type = Printable(proto.op_type());
    if (!IsStandard(proto.domain())) {
      ++lacking_[Printable(proto.domain()) + "." + type];
      return absl::OkStatus();
    }
    if (type == "If") return AddBranches(attributes, scope, node);
    if (scope.opset <= 0) return Invalid("it names no version of ONNX's operators");
    node.op = AllOperators().Find(type);
    if (node.op == nullptr || node.opset < node.op->first_opset) {
      ++lacking_[node.op == nullptr ? type : absl::StrCat(type, " of opset ", node.opset)];
      return absl::OkStatus();
    }
    if (node.inputs.size() > node.op->inputs)
      ++lacking_[absl::StrCat(type, " with ", node.inputs.size(), " inputs")];
    for (const auto& [name, attribute] : attributes) {
      if (std::ranges::count(node.op->attributes, name) == 0) {
        ++lacking_[absl::StrCat(type, " with ", Printable(name))];
      } else if (type ==
                 "ConstantOfShape") {  // Its one attribute is a tensor, so it becomes an input.
        node.inputs.resize(2, kNone);
        OPMUX_ASSIGN_OR_RETURN(node.inputs[1],
                               ValueOf(*attribute->mutable_t(), /*is_weight=*/false));
      } else {
        if (name == "to" || name == "dtype") HasType(attribute->i());
        node.attributes.emplace_back(name, Share(*attribute));
      }
    }
    node.fixed =
        std::ranges::all_of(node.inputs, [this](int id) { return id == kNone || fixed_[id]; });
    return absl::OkStatus();
  }

  std::shared_ptr<const Attribute> Share(const v1::Attribute& proto) {
    flat_.size.words +=
        proto.ints_size() + proto.floats_size() + proto.strings_size() + std::ssize(proto.s()) / 8;
    std::shared_ptr<const Attribute>& shared = attributes_[&proto];
    if (shared == nullptr) {
      shared =
          std::make_shared<Attribute>(Attribute{proto.i(),
                                                proto.f(),
                                                proto.s(),
                                                {proto.ints().begin(), proto.ints().end()},
                                                {proto.floats().begin(), proto.floats().end()},
                                                {proto.strings().begin(), proto.strings().end()}});
    }
    return shared;
  }

  v1::Model& model_;
  WeightStore& store_;
  Flattened flat_;
  std::vector<bool> fixed_;  // For each value: whether it follows from constants alone.
  std::map<std::string, int> lacking_;
  absl::flat_hash_map<std::array<absl::string_view, 3>, v1::Function*> functions_;
  absl::flat_hash_map<const v1::Tensor*, int> tensors_;
  absl::flat_hash_map<std::pair<absl::string_view, v1::Attribute*>, v1::Attribute*> constants_;
  absl::flat_hash_map<const v1::Attribute*, std::shared_ptr<const Attribute>> attributes_;
};

}  // namespace

absl::StatusOr<Flattened> Flatten(v1::Model& model, WeightStore& store) {
  return Flattener(model, store).Run();
}

}  // namespace opmux::onnx
