#include "server/models/compose.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kernels/core/status.h"

namespace opmux {
namespace {

constexpr int kMaxDepth = 32;
constexpr size_t kMaxDocBytes = 4096;

absl::Status CheckOutline(const Definition& definition) {
  if (definition.body.empty() || definition.outputs.empty()) {
    return Invalid("it needs at least one op in its body, and one output");
  }
  if (!definition.input_types.empty() &&
      definition.input_types.size() != definition.inputs.size()) {
    return Invalid("it needs one of input_types for each input, or none");
  }
  if (!definition.output_types.empty() &&
      definition.output_types.size() != definition.outputs.size()) {
    return Invalid("it needs one of output_types for each output, or none");
  }
  return absl::OkStatus();
}

bool SameElements(const Tensor& a, const Tensor& b) {
  return a.type == b.type &&
         std::equal(a.buffer.get(), a.buffer.get() + a.type.bytes(), b.buffer.get());
}

absl::Status Differs(const OpDef& def) {
  return absl::AlreadyExistsError(
      absl::StrCat(Definition{def.name, def.version}.Id(),
                   " differs from the one that this daemon has; give it a new version"));
}

class Composer {
 public:
  Composer(const OpScope& scope, Composite& composite) : scope_(scope), composite_(composite) {}

  absl::Status Run(const Definition& definition, absl::Span<const Weight> weights) {
    for (const absl::string_view name : definition.inputs) OPMUX_RETURN_IF_ERROR(Define(name));
    for (const auto& [name, tensor] : definition.constants) OPMUX_RETURN_IF_ERROR(Define(name));
    for (const Weight& weight : weights) OPMUX_RETURN_IF_ERROR(Define(weight.name));
    for (size_t i = 0; i < definition.body.size(); ++i) {
      if (absl::Status status = Add(definition.body[i]); !status.ok()) {
        return WithContext(status,
                           absl::StrCat("op ", i, " (", Quote(definition.body[i].name), ")"));
      }
    }
    for (const absl::string_view name : definition.outputs) {
      OPMUX_ASSIGN_OR_RETURN(composite_.outputs.emplace_back(), Find("the output ", name));
    }
    composite_.expanded_size.words += std::ssize(numbers_) + std::ssize(definition.outputs);
    return composite_.expanded_size.Check();
  }

 private:
  absl::Status Define(absl::string_view name) {
    if (name.empty()) return Invalid("a tensor has an empty name");
    OPMUX_RETURN_IF_ERROR(CheckNameLength(name));
    if (numbers_.try_emplace(name, numbers_.size()).second) return absl::OkStatus();
    return Invalid("the name ", Quote(name), " is defined twice; each tensor needs its own");
  }

  absl::StatusOr<int> Find(const char* what, absl::string_view name) const {
    if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
    return Invalid(what, Quote(name), " is no input, constant or earlier op's output");
  }

  absl::Status BindAttrs(const NamedOp& named, Composite::Op& op) {
    const std::vector<AttrDef>& defs = op.op->def->attrs;
    if (named.attr_tensors.empty()) {
      OPMUX_ASSIGN_OR_RETURN(op.attrs, Attrs::Bind(defs, named.attrs));
      return absl::OkStatus();
    }
    for (const auto& [attr, tensor] : named.attr_tensors) {
      if (std::ranges::count(defs, std::string(attr), &AttrDef::name) == 0) {
        return Invalid("unknown attribute ", Quote(attr), " in attr_tensors");
      }
      OPMUX_ASSIGN_OR_RETURN(const int value, Find("its attribute's tensor ", tensor));
      op.attr_tensors.emplace_back(attr, value);
      composite_.expanded_size.words += kMaxRank;
    }
    op.other_attrs = named.attrs;
    return absl::OkStatus();
  }

  absl::Status Add(const NamedOp& named) {
    OPMUX_ASSIGN_OR_RETURN(const RegisteredOp* found, scope_.Resolve(named.name, named.version));
    OPMUX_RETURN_IF_ERROR(CheckArity(*found->def, named.inputs.size(), named.outputs.size()));
    OPMUX_RETURN_IF_ERROR(CheckBinding(named.device));
    Composite::Op op = {.op = found->shared_from_this(),
                        .device = std::string(named.device),
                        .label = Printable(named.label)};
    OPMUX_RETURN_IF_ERROR(BindAttrs(named, op));
    for (const absl::string_view name : named.inputs) {
      OPMUX_ASSIGN_OR_RETURN(op.inputs.emplace_back(), Find("its input ", name));
    }
    for (const absl::string_view name : named.outputs) OPMUX_RETURN_IF_ERROR(Define(name));
    composite_.body.push_back(std::move(op));

    composite_.expanded_size.words += std::ssize(named.inputs);
    for (const RawAttr& attr : named.attrs) {
      const auto* list = std::get_if<std::vector<double>>(&attr.value);
      composite_.expanded_size.words += list == nullptr ? 0 : std::ssize(*list);
    }
    const Composite* inner = found->composite.get();
    composite_.expanded_size.Add(inner == nullptr ? ExpandedSize{1} : inner->expanded_size);
    if (inner != nullptr) composite_.depth = std::max(composite_.depth, inner->depth + 1);
    if (composite_.depth <= kMaxDepth) return absl::OkStatus();
    return Invalid("composites may nest at most ", kMaxDepth, " deep");
  }

  const OpScope& scope_;
  Composite& composite_;
  absl::flat_hash_map<absl::string_view, int> numbers_;
};

}  // namespace

absl::Status CheckHeading(const Definition& definition) {
  const absl::string_view name = definition.name;
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-", c); };
  OPMUX_RETURN_IF_ERROR(CheckNameLength(name));
  if (!absl::StrContains(name, '.') || !std::ranges::all_of(name, plain)) {
    return Invalid("its name must have a dot, as in \"vision.normalize\", and otherwise only ",
                   "letters, digits, _ and -");
  }
  if (std::max(definition.doc.size(), definition.deprecation.size()) > kMaxDocBytes) {
    return Invalid("its doc and deprecation may have at most ", kMaxDocBytes, " bytes each");
  }
  return absl::OkStatus();
}

SharedOp MakeOp(const Definition& definition, std::shared_ptr<const Composite> composite) {
  const Model* model = composite->model.get();
  OpDef def = {.name = std::string(definition.name),
               .version = definition.version,
               .category = model != nullptr ? "model" : "composite",
               .doc = std::string(definition.doc),
               .complexity = model != nullptr ? Complexity::kAdvanced : Complexity::kSimple,
               .deprecation = std::string(definition.deprecation)};
  for (const absl::string_view name : definition.inputs) def.inputs.push_back({std::string(name)});
  for (const absl::string_view name : definition.outputs)
    def.outputs.push_back({std::string(name)});
  for (const Composite::Op& op : composite->body) {
    def.complexity = std::max(def.complexity, op.op->def->complexity);
  }
  auto op = std::make_shared<RegisteredOp>();
  op->def = std::make_shared<OpDef>(std::move(def));
  op->composite = std::move(composite);
  return op;
}

absl::Status CheckSame(const RegisteredOp& known, const Definition& definition) {
  const auto same = [](const Composite::NamedConstant& own, const auto& given) {
    return SameElements(own.constant->host(), given.second);
  };
  const bool equal = known.composite != nullptr &&
                     known.composite->fingerprint == definition.fingerprint &&
                     std::ranges::equal(known.composite->constants, definition.constants, same);
  return equal ? absl::OkStatus() : Differs(*known.def);
}

absl::Status CheckSame(const RegisteredOp& known, const RegisteredOp& other) {
  const auto same = [](const Composite::NamedConstant& a, const Composite::NamedConstant& b) {
    return a.name == b.name && SameElements(a.constant->host(), b.constant->host());
  };
  const bool equal =
      known.composite != nullptr && known.composite->fingerprint == other.composite->fingerprint &&
      std::ranges::equal(known.composite->constants, other.composite->constants, same);
  return equal ? absl::OkStatus() : Differs(*known.def);
}

int64_t BytesOf(const Definition& definition) {
  // A name or a number takes at least 3 bytes of the fingerprint.
  int64_t bytes =
      1024 + 24 * std::ssize(definition.fingerprint) + 256 * std::ssize(definition.body);
  for (const auto& [name, tensor] : definition.constants) bytes += 256 + tensor.type.bytes();
  return bytes;
}

absl::StatusOr<SharedOp> Compose(const Definition& definition, absl::Span<const Weight> weights,
                                 const OpScope& scope, HostDevice& cpu,
                                 std::shared_ptr<void> charge) {
  OPMUX_RETURN_IF_ERROR(CheckHeading(definition));
  OPMUX_RETURN_IF_ERROR(CheckOutline(definition));
  auto composite = std::make_shared<Composite>();
  OPMUX_RETURN_IF_ERROR(Composer(scope, *composite).Run(definition, weights));
  for (const auto& [name, tensor] : definition.constants) {
    Buffer copy = cpu.Allocate(tensor.type.bytes());
    if (copy == nullptr) throw std::bad_alloc();
    std::copy_n(tensor.buffer.get(), tensor.type.bytes(), copy.get());
    composite->constants.push_back(
        {"", std::make_shared<Constant>(Tensor{tensor.type, std::move(copy)})});
  }
  int64_t weight_bytes = 0;
  for (const auto& [name, tensor] : weights) {
    composite->constants.push_back({std::string(name), std::make_shared<Constant>(tensor)});
    weight_bytes += tensor.type.bytes();
  }
  if (!weights.empty()) {
    composite->model = std::make_shared<Model>(nullptr, weight_bytes);
    composite->expanded_size.has_models = true;
  }
  composite->input_types = definition.input_types;
  composite->output_types = definition.output_types;
  composite->fingerprint = definition.fingerprint;
  composite->charge = std::move(charge);
  return MakeOp(definition, std::move(composite));
}

}  // namespace opmux
