// Ops and their kernels, by name, version, device and dtype. Thread-safe. Readers work on an
// immutable snapshot, which keeps all that they resolved alive; a change publishes a new one.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/core/kernel.h"
#include "kernels/core/op_def.h"

namespace opmux {

struct Composite;

// One version of an op, with the kernels for that version, or with its body.
struct RegisteredOp : std::enable_shared_from_this<RegisteredOp> {
  // That of the best backend, or null.
  const KernelDef* FindKernel(DeviceKind device, Dtype dtype) const;

  bool has_plugin_kernels() const { return std::ranges::any_of(kernels, &KernelDef::from_plugin); }

  std::shared_ptr<const OpDef> def;
  std::vector<KernelDef> kernels;
  std::shared_ptr<const Composite> composite;
};

class RegistrySnapshot {
 public:
  // `version` is as for VersionSpec.
  absl::StatusOr<const RegisteredOp*> Resolve(absl::string_view name,
                                              absl::string_view version) const;

  // Differs among all snapshots of all registries.
  uint64_t generation() const { return generation_; }

  bool Has(absl::string_view name) const { return ops_.contains(name); }

  // The error for a name that it does not have, with the nearest of its own names and `others`.
  // Unlike Resolve, it reads every name.
  absl::Status Misspelt(absl::string_view name, std::vector<absl::string_view> others = {}) const;

  // Of exactly that version, or null.
  std::shared_ptr<const RegisteredOp> Exactly(absl::string_view name, Version version) const;
  const OpDef* Def(absl::string_view name, Version version) const;

  // By name, then version. An empty name lists all.
  std::vector<const RegisteredOp*> List(absl::string_view name = "") const;

 private:
  friend class Registry;
  using Versions = std::vector<std::shared_ptr<const RegisteredOp>>;  // Rising, never empty.

  absl::Status Add(OpDef op);
  absl::Status Add(std::shared_ptr<const RegisteredOp> op);
  absl::Status Add(KernelDef kernel);
  void Widen(const KernelDef& kernel);
  absl::Status Remove(absl::string_view name, Version version);
  std::shared_ptr<const RegisteredOp>* Find(absl::string_view name, Version version);

  absl::flat_hash_map<std::string, Versions> ops_;
  uint64_t generation_ = 0;
};

class Registry {
 public:
  Registry();

  // All or nothing, so that no request sees an op before its kernels. A kernel may be for one of
  // `ops` or for an op that is already registered.
  absl::Status Register(std::vector<OpDef> ops, std::vector<KernelDef> kernels = {});

  // In the same step, it removes the versions of that name that it replaces.
  absl::Status RegisterComposite(std::shared_ptr<const RegisteredOp> op,
                                 absl::Span<const Version> replaced = {});

  // As Register, but an op also comes to take the dtypes of each kernel that is added for it.
  absl::Status Extend(std::vector<OpDef> ops, std::vector<KernelDef> kernels);

  // Removes its kernels too.
  absl::Status Unregister(absl::string_view name, Version version);
  void UnregisterComposites();

  // Takes a lock only on a thread's first call after a change.
  std::shared_ptr<const RegistrySnapshot> snapshot() const;

 private:
  absl::Status Change(absl::FunctionRef<absl::Status(RegistrySnapshot&)> edit);

  // Names `current_`, among the snapshots of all registries.
  std::atomic<uint64_t> generation_;

  mutable std::mutex mutex_;
  std::shared_ptr<const RegistrySnapshot> current_;  // Guarded by mutex_.
};

}  // namespace opmux
