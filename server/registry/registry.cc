#include "server/registry/registry.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/core/program.h"
#include "kernels/core/status.h"
#include "server/registry/nearest_name.h"

namespace opmux {
namespace {

uint64_t NextGeneration() {
  static std::atomic<uint64_t> next = 1;
  return next++;
}

Version VersionOf(const std::shared_ptr<const RegisteredOp>& op) { return op->def->version; }

absl::Status NotRegistered(absl::string_view name, Version version) {
  return absl::NotFoundError(
      absl::StrCat(Quote(name), " at ", version.ToString(), " is not registered"));
}

absl::Status NoSuchOp(absl::string_view name, absl::string_view nearest = "") {
  return absl::NotFoundError(
      absl::StrCat("there is no op ", Quote(name), "; ",
                   nearest.empty() ? "ListOps or `opmux ops` names them all"
                                   : absl::StrCat("did you mean ", Quote(nearest), "?")));
}

absl::Status CheckOp(const OpDef& op) {
  if (op.name.empty() || op.inputs.empty() || op.outputs.empty() ||
      (!op.shape_rule && op.kind != OpKind::kPlanning)) {
    return Invalid("op ", Quote(op.name), " needs a name, inputs, outputs and a shape rule");
  }
  const size_t operands =
      op.inputs.size() + std::ranges::count(op.attrs, AttrType::kFloat, &AttrDef::type);
  if (op.kind == OpKind::kElementwise &&
      (operands > Program::kMaxOperands || op.inputs.back().variadic || op.outputs.size() != 1)) {
    return Invalid(op.Id(), " is elementwise, so it has one output and at most ",
                   Program::kMaxOperands, " inputs and float attributes");
  }
  return absl::OkStatus();
}

absl::Status CheckKernel(const RegisteredOp& op, const KernelDef& kernel) {
  const std::string what = absl::StrCat("the ", Name(kernel.backend), " kernel for ", op.def->Id());
  if (kernel.kernel == nullptr &&
      (op.def->kind != OpKind::kElementwise || kernel.element == nullptr)) {
    return Invalid(what, " has no code of the op's kind");
  }
  if (kernel.dtypes.empty() || (kernel.dtypes & op.def->dtypes) != kernel.dtypes) {
    return Invalid(what, " must serve some of ", op.def->dtypes.ToString(), " and nothing else");
  }
  for (const KernelDef& other : op.kernels) {
    const DtypeSet both = other.dtypes & kernel.dtypes;
    if (other.backend == kernel.backend && !both.empty()) {
      return absl::AlreadyExistsError(absl::StrCat(what, " on ", both.ToString(), " exists"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

const KernelDef* RegisteredOp::FindKernel(DeviceKind device, Dtype dtype) const {
  const KernelDef* best = nullptr;
  for (const KernelDef& kernel : kernels) {
    if (KindOf(kernel.backend) != device || !kernel.dtypes.contains(dtype)) continue;
    if (best == nullptr || kernel.backend > best->backend) best = &kernel;
  }
  return best;
}

absl::StatusOr<const RegisteredOp*> RegistrySnapshot::Resolve(absl::string_view name,
                                                              absl::string_view version) const {
  const auto found = ops_.find(name);
  if (found == ops_.end()) return NoSuchOp(name);
  OPMUX_ASSIGN_OR_RETURN(const VersionSpec spec, VersionSpec::Parse(version));
  const Versions& versions = found->second;
  for (size_t i = versions.size(); i-- > 0;) {
    if (spec.Accepts(VersionOf(versions[i]))) return versions[i].get();
  }
  for (const auto& op : versions) {
    const std::optional<Version> first = op->def->replaces_from;
    if (!spec.exact() || !first || spec.version() < *first || spec.version() > VersionOf(op))
      continue;
    return absl::NotFoundError(absl::StrCat(name, "@", spec.version().ToString(),
                                            " has been replaced by ", op->def->Id(),
                                            "; call it by name to follow its updates"));
  }
  const auto newest = absl::MakeSpan(versions).last(std::min<size_t>(versions.size(), 16));
  const std::string known = absl::StrJoin(newest, ", ", [](std::string* out, const auto& op) {
    out->append(VersionOf(op).ToString());
  });
  return absl::NotFoundError(
      absl::StrCat("no version of ", name, " matches ", Quote(version), "; it has ", known));
}

absl::Status RegistrySnapshot::Misspelt(absl::string_view name,
                                        std::vector<absl::string_view> others) const {
  for (const auto& [known, versions] : ops_) others.push_back(known);
  return NoSuchOp(name, NearestName(name, others));
}

std::shared_ptr<const RegisteredOp> RegistrySnapshot::Exactly(absl::string_view name,
                                                              Version version) const {
  const auto* op = const_cast<RegistrySnapshot*>(this)->Find(name, version);
  return op == nullptr ? nullptr : *op;
}

const OpDef* RegistrySnapshot::Def(absl::string_view name, Version version) const {
  const std::shared_ptr<const RegisteredOp> op = Exactly(name, version);
  return op == nullptr ? nullptr : op->def.get();
}

std::vector<const RegisteredOp*> RegistrySnapshot::List(absl::string_view name) const {
  std::vector<const RegisteredOp*> list;
  for (const auto& [op_name, versions] : ops_) {
    if (!name.empty() && name != op_name) continue;
    for (const auto& op : versions) list.push_back(op.get());
  }
  std::ranges::sort(
      list, {}, [](const RegisteredOp* op) { return std::tie(op->def->name, op->def->version); });
  return list;
}

std::shared_ptr<const RegisteredOp>* RegistrySnapshot::Find(absl::string_view name,
                                                            Version version) {
  const auto versions = ops_.find(name);
  if (versions == ops_.end()) return nullptr;
  const auto op = std::ranges::find(versions->second, version, VersionOf);
  return op == versions->second.end() ? nullptr : &*op;
}

absl::Status RegistrySnapshot::Add(OpDef op) {
  OPMUX_RETURN_IF_ERROR(CheckOp(op));
  auto registered = std::make_shared<RegisteredOp>();
  registered->def = std::make_shared<OpDef>(std::move(op));
  return Add(std::move(registered));
}

absl::Status RegistrySnapshot::Add(std::shared_ptr<const RegisteredOp> op) {
  if (Find(op->def->name, op->def->version) != nullptr) {
    return absl::AlreadyExistsError(absl::StrCat(op->def->Id(), " exists; register a new version"));
  }
  Versions& versions = ops_[op->def->name];
  versions.push_back(std::move(op));
  std::ranges::sort(versions, {}, VersionOf);
  return absl::OkStatus();
}

absl::Status RegistrySnapshot::Add(KernelDef kernel) {
  std::shared_ptr<const RegisteredOp>* op = Find(kernel.op, kernel.version);
  if (op == nullptr) return NotRegistered(kernel.op, kernel.version);
  OPMUX_RETURN_IF_ERROR(CheckKernel(**op, kernel));
  auto changed = std::make_shared<RegisteredOp>(**op);
  changed->kernels.push_back(std::move(kernel));
  *op = std::move(changed);
  return absl::OkStatus();
}

void RegistrySnapshot::Widen(const KernelDef& kernel) {
  std::shared_ptr<const RegisteredOp>* op = Find(kernel.op, kernel.version);
  if (op == nullptr) return;
  auto def = std::make_shared<OpDef>(*(*op)->def);
  def->dtypes = def->dtypes | kernel.dtypes;
  auto changed = std::make_shared<RegisteredOp>(**op);
  changed->def = std::move(def);
  *op = std::move(changed);
}

absl::Status RegistrySnapshot::Remove(absl::string_view name, Version version) {
  if (Find(name, version) == nullptr) {
    const absl::StatusOr<const RegisteredOp*> latest = Resolve(name, "");
    return absl::NotFoundError(
        absl::StrCat(NotRegistered(name, version).message(),
                     latest.ok() ? "; the latest is " + (*latest)->def->Id() : ""));
  }
  Versions& versions = ops_.at(name);
  versions.erase(std::ranges::find(versions, version, VersionOf));
  if (versions.empty()) ops_.erase(name);
  return absl::OkStatus();
}

Registry::Registry()
    : generation_(NextGeneration()), current_(std::make_shared<RegistrySnapshot>()) {}

absl::Status Registry::Register(std::vector<OpDef> ops, std::vector<KernelDef> kernels) {
  return Change([&](RegistrySnapshot& next) {
    for (OpDef& op : ops) OPMUX_RETURN_IF_ERROR(next.Add(std::move(op)));
    for (KernelDef& kernel : kernels) OPMUX_RETURN_IF_ERROR(next.Add(std::move(kernel)));
    return absl::OkStatus();
  });
}

absl::Status Registry::Unregister(absl::string_view name, Version version) {
  return Change([&](RegistrySnapshot& next) { return next.Remove(name, version); });
}

absl::Status Registry::RegisterComposite(std::shared_ptr<const RegisteredOp> op,
                                         absl::Span<const Version> replaced) {
  return Change([&](RegistrySnapshot& next) {
    for (const Version old : replaced) OPMUX_RETURN_IF_ERROR(next.Remove(op->def->name, old));
    return next.Add(std::move(op));
  });
}

absl::Status Registry::Extend(std::vector<OpDef> ops, std::vector<KernelDef> kernels) {
  return Change([&](RegistrySnapshot& next) {
    for (OpDef& op : ops) OPMUX_RETURN_IF_ERROR(next.Add(std::move(op)));
    for (KernelDef& kernel : kernels) {
      next.Widen(kernel);
      OPMUX_RETURN_IF_ERROR(next.Add(std::move(kernel)));
    }
    return absl::OkStatus();
  });
}

void Registry::UnregisterComposites() {
  Change([](RegistrySnapshot& next) {
    for (auto& [name, versions] : next.ops_) {
      std::erase_if(versions, [](const auto& op) { return op->composite != nullptr; });
    }
    absl::erase_if(next.ops_, [](const auto& entry) { return entry.second.empty(); });
    return absl::OkStatus();
  }).IgnoreError();
}

absl::Status Registry::Change(absl::FunctionRef<absl::Status(RegistrySnapshot&)> edit) {
  const std::lock_guard lock(mutex_);
  auto next = std::make_shared<RegistrySnapshot>(*current_);
  OPMUX_RETURN_IF_ERROR(edit(*next));
  next->generation_ = NextGeneration();
  current_ = std::move(next);
  generation_ = current_->generation_;
  return absl::OkStatus();
}

std::shared_ptr<const RegistrySnapshot> Registry::snapshot() const {
  thread_local uint64_t seen = 0;
  thread_local std::weak_ptr<const RegistrySnapshot> cached;  // An idle thread keeps no op alive.
  if (seen == generation_) {
    if (std::shared_ptr<const RegistrySnapshot> current = cached.lock()) return current;
  }
  const std::lock_guard lock(mutex_);
  cached = current_;
  seen = generation_;
  return current_;
}

}  // namespace opmux
