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

absl::Status CheckHeading(const Definition& definition) {
  const absl::string_view name = definition.name;
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-", c); };
  OPMUX_RETURN_IF_ERROR(CheckNameLength(name));
  if (!absl::StrContains(name, '.') || !std::ranges::all_of(name, plain)) {
    return Invalid("its name must have a dot, as in \"vision.normalize\", and otherwise only ",
                   "letters, digits, _ and -");
  }
  if (definition.body.empty() || definition.outputs.empty()) {
    return Invalid("it needs at least one op in its body, and one output");
  }
  if (!definition.input_types.empty() &&
      definition.input_types.size() != definition.inputs.size()) {
    return Invalid("it needs one of input_types for each input, or none");
  }
  if (std::max(definition.doc.size(), definition.deprecation.size()) > kMaxDocBytes) {
    return Invalid("its doc and deprecation may have at most ", kMaxDocBytes, " bytes each");
  }
  return absl::OkStatus();
}

class Composer {
 public:
  Composer(const OpScope& scope, Composite& composite) : scope_(scope), composite_(composite) {}

  absl::Status Run(const Definition& definition) {
    for (const absl::string_view name : definition.inputs) OPMUX_RETURN_IF_ERROR(Define(name));
    for (const auto& [name, tensor] : definition.constants) OPMUX_RETURN_IF_ERROR(Define(name));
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

  absl::Status Add(const NamedOp& named) {
    OPMUX_ASSIGN_OR_RETURN(const RegisteredOp* found, scope_.Resolve(named.name, named.version));
    OPMUX_RETURN_IF_ERROR(CheckArity(*found->def, named.inputs.size(), named.outputs.size()));
    OPMUX_RETURN_IF_ERROR(CheckBinding(named.device));
    Composite::Op op = {.op = found->shared_from_this(), .device = std::string(named.device)};
    OPMUX_ASSIGN_OR_RETURN(op.attrs, Attrs::Bind(found->def->attrs, named.attrs));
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

OpDef DefOf(const Definition& definition, const Composite& composite) {
  OpDef def = {.name = std::string(definition.name),
               .version = definition.version,
               .category = "composite",
               .doc = std::string(definition.doc),
               .deprecation = std::string(definition.deprecation)};
  for (const absl::string_view name : definition.inputs) def.inputs.push_back({std::string(name)});
  for (const absl::string_view name : definition.outputs)
    def.outputs.push_back({std::string(name)});
  for (const Composite::Op& op : composite.body) {
    def.complexity = std::max(def.complexity, op.op->def->complexity);
  }
  return def;
}

}  // namespace

absl::Status CheckSame(const RegisteredOp& known, const Definition& definition) {
  const auto same = [](const Constant& constant, const auto& given) {
    const Tensor& own = constant.host();
    return own.type == given.second.type &&
           std::equal(own.buffer.get(), own.buffer.get() + own.type.bytes(),
                      given.second.buffer.get());
  };
  if (known.composite != nullptr && known.composite->fingerprint == definition.fingerprint &&
      std::ranges::equal(known.composite->constants, definition.constants, same)) {
    return absl::OkStatus();
  }
  return absl::AlreadyExistsError(absl::StrCat(
      definition.Id(), " differs from the one that this daemon has; give it a new version"));
}

int64_t BytesOf(const Definition& definition) {
  // A name or a number takes at least 3 bytes of the fingerprint.
  int64_t bytes =
      1024 + 24 * std::ssize(definition.fingerprint) + 256 * std::ssize(definition.body);
  for (const auto& [name, tensor] : definition.constants) bytes += 256 + tensor.type.bytes();
  return bytes;
}

absl::StatusOr<SharedOp> Compose(const Definition& definition, const OpScope& scope,
                                 HostDevice& cpu, std::shared_ptr<void> charge) {
  OPMUX_RETURN_IF_ERROR(CheckHeading(definition));
  auto composite = std::make_shared<Composite>();
  OPMUX_RETURN_IF_ERROR(Composer(scope, *composite).Run(definition));
  for (const auto& [name, tensor] : definition.constants) {
    Buffer copy = cpu.Allocate(tensor.type.bytes());
    if (copy == nullptr) throw std::bad_alloc();
    std::copy_n(tensor.buffer.get(), tensor.type.bytes(), copy.get());
    composite->constants.emplace_back(Tensor{tensor.type, std::move(copy)});
  }
  composite->input_types = definition.input_types;
  composite->fingerprint = definition.fingerprint;
  composite->charge = std::move(charge);
  auto op = std::make_shared<RegisteredOp>();
  op->def = std::make_shared<OpDef>(DefOf(definition, *composite));
  op->composite = std::move(composite);
  return op;
}

}  // namespace opmux
