// What is known of a planned batch whose only op is a registered composite, such as a model: whose
// statistics it counts in, and with which other calls it can be stacked. Thread-safe.
#pragma once

#include <mutex>

#include "server/execute/bindings.h"
#include "server/plan/plan_cache.h"
#include "server/stack/stack_kind.h"

namespace opmux {

struct ModelCall {
  struct Verdict {
    std::shared_ptr<const StackKind> kind;  // Null if it cannot be stacked.
    std::string obstacle;                   // Why not.
    int64_t rows = 1;
    int64_t rows_per_slice = 0;  // 0 if it runs whole.
    Ids inputs;                  // For each of the op's inputs, the plan's value.
    Ids outputs;                 // For each of the plan's outputs, which of the op's it is.
  };

  // Null for any other batch.
  static std::shared_ptr<ModelCall> Of(const Batch& batch, const OpScope& scope,
                                       metrics::Counters& counters);

  // Null until StackFinder has examined the call.
  const Verdict* verdict() const { return examined ? &found : nullptr; }

  std::shared_ptr<const RegisteredOp> op;
  metrics::ModelCounters* counters = nullptr;

  std::once_flag examining;
  std::atomic<bool> examined = false;
  Verdict found;
};

// Where the elements of one of the op's inputs are. These two need a verdict with a kind.
const std::byte* InputOf(const PlannedBatch& planned, const Bindings& bindings, size_t input);

// The bytes of its scalar inputs. Only calls with equal ones are stacked.
std::string ScalarsOf(const PlannedBatch& planned, const Bindings& bindings);

}  // namespace opmux
