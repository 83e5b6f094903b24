// What the scheduler knows of a request, and the tasks in which it queues requests.
#pragma once

#include <algorithm>
#include <compare>
#include <memory>
#include <optional>

#include "server/memory/memory_budget.h"
#include "server/schedule/stack_cost.h"

namespace opmux {

inline int ClampPriority(int priority) { return std::clamp(priority, -100, 100); }

// A place in the queue; the lowest runs first.
struct Rank {
  // Higher priority comes first, and then lower cost. A level of priority is worth a tenth of a
  // second of waiting, and cost at most half a level, so every task comes first in the end.
  static Rank Of(Time now, int priority, double predicted_seconds, uint64_t sequence) {
    constexpr Duration kLevel = std::chrono::milliseconds(100);
    const std::chrono::duration<double> cost(std::min(predicted_seconds, 1e6));
    // Rises with the cost, however large, towards a half.
    const double handicap = 0.5 * cost / (cost + kLevel / 8);
    return {now - kLevel * ClampPriority(priority) +
                std::chrono::duration_cast<Duration>(kLevel * handicap),
            sequence};
  }

  auto operator<=>(const Rank&) const = default;

  Time due;
  uint64_t sequence = 0;
};

// A request, as far as it concerns the scheduler. Its owner changes it only while it is not queued.
struct Ticket {
  // For a call that can run as one with others of the same kind and scalars.
  struct Stackable {
    const StackCost* kind;  // Each kind has its own.
    int64_t rows;
    std::string scalars;
    Time deadline;
    bool quick_to_plan = true;  // Otherwise no network thread runs its stacks.
  };

  struct Work {
    Accelerator* gpu;  // Whose workers run it; null for the CPU's.
    int ops;
    bool small;  // The batcher may put it in a group.
    bool flush;
    double seconds;  // Predicted.
    double gpu_bytes;
    Time ready;
    std::optional<Stackable> stackable;
  };

  Ticket(MemoryBudget& budget, std::shared_ptr<metrics::Client> caller)
      : client(std::move(caller)), memory(budget, Reservation::kRequest, client) {}

  const std::shared_ptr<metrics::Client> client;
  Reservation memory;  // The scheduler claims it before the request runs.
  int priority = 0;
  bool alone = false;        // It is stackable, and came with Submitter::kAlone.
  std::optional<Work> work;  // Unset until the request has been planned.
  std::optional<Rank> rank;  // Set while it is queued alone. Guarded by the scheduler's lock.
};

// One request, a group that the batcher has gathered, or a stack. The calls of a stack wait as
// tasks of their own, and are joined when the first one's turn comes.
struct Task {
  // Null unless it is a stack.
  const StackCost* kind() const { return stack ? tickets[0]->work->stackable->kind : nullptr; }

  absl::InlinedVector<std::shared_ptr<Ticket>, 1> tickets;
  int group_size = 0;                       // In ops; 0 if it bypassed the batcher.
  double gpu_bytes = 0;                     // The most that it takes on the GPU that runs it.
  const metrics::Client* client = nullptr;  // Null for a group.
  int priority = 0;
  double seconds = 0;  // Predicted.
  Rank rank;
  std::optional<metrics::Flush> stack;  // Set if it is one: why it has no more calls.
};

using Tasks = absl::InlinedVector<Task, 1>;

}  // namespace opmux
