// Finds out whether a call can be stacked, and along which axes of its inputs. No setting says so:
// it tries the likely axes until the proof succeeds. Thread-safe.
#pragma once

#include "server/stack/model_call.h"

namespace opmux {

class StackFinder {
 public:
  // Both outlive it. `threads` is the size of the CPU pool.
  StackFinder(const Registry& registry, Evaluator& evaluator, int threads)
      : registry_(registry), evaluator_(evaluator), threads_(threads) {}

  // A quick guess whether Examine will find that the call runs in slices.
  bool MayRunInSlices(const PlannedBatch& planned) const;

  // Gives the batch's ModelCall its verdict, unless it has one. That takes about as long as
  // planning the batch twice.
  void Examine(const PlannedBatch& planned);

 private:
  absl::Status Judge(const PlannedBatch& planned, ModelCall::Verdict& verdict);
  absl::StatusOr<std::shared_ptr<const StackKind>> FindOrProve(StackKind wanted);

  const Registry& registry_;
  Evaluator& evaluator_;
  const int threads_;

  std::mutex mutex_;  // Guards the rest.
  absl::flat_hash_map<std::string, std::weak_ptr<const StackKind>> kinds_;
  size_t added_ = 0;  // Since those that no call uses were last removed.
};

}  // namespace opmux
