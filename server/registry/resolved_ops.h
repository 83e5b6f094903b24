// The ops that a plan's names resolved to. It keeps those alive and nothing else, so a plan
// outlives changes to other ops, and does not hold on to their weights. Thread-safe once it is
// filled.
#pragma once

#include <atomic>

#include "absl/functional/function_ref.h"
#include "server/registry/op_scope.h"

namespace opmux {

class ResolvedOps {
 public:
  ResolvedOps() = default;
  explicit ResolvedOps(const OpScope& scope)
      : marks_(new Marks{scope.registry().generation()}), has_extras_(scope.has_extras()) {}

  // The text outlives this.
  void Add(absl::string_view name, absl::string_view version, const OpScope& scope);

  // Whether the names would resolve alike with that registry.
  bool AreCurrent(const RegistrySnapshot& registry) const;

  // Whether the scope had composites that were not the registry's.
  bool has_extras() const { return has_extras_; }

  void ForEach(absl::FunctionRef<void(const OpDef&)> visit) const;

  // Returns false if the last call had the same count.
  bool NoteRefresh(uint64_t count) const {
    return marks_->refreshed != count && marks_->refreshed.exchange(count) != count;
  }

 private:
  struct Marks {
    std::atomic<uint64_t> checked;  // A generation of the registry for which the ops are current.
    std::atomic<uint64_t> refreshed = 0;
  };
  struct Entry {
    std::shared_ptr<const RegisteredOp> op;  // Null if the name did not resolve.
    const RegisteredOp* registered;          // What the registry alone gave, or null.
  };

  absl::flat_hash_map<std::pair<absl::string_view, absl::string_view>, Entry> entries_;
  std::unique_ptr<Marks> marks_;
  bool has_extras_ = false;
};

}  // namespace opmux
