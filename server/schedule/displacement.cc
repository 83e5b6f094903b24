#include "server/schedule/displacement.h"

namespace opmux {

Ticket* ChooseDisplaced(absl::Span<const FairQueue* const> queues, const Ticket& newcomer,
                        std::optional<int64_t> bytes) {
  const auto load_of = [&](const metrics::Client& client) -> int64_t {
    return bytes ? client.held_bytes : client.unanswered;
  };
  const int64_t own_load = load_of(*newcomer.client) + bytes.value_or(0);
  Ticket* chosen = nullptr;
  std::pair<int, int64_t> order;  // The lowest priority goes first, and then the heaviest client.
  const auto consider = [&](const Task& task) {
    if (task.client == nullptr) return;  // A group has claimed its memory, and is about to run.
    Ticket& ticket = *task.tickets[0];
    const int64_t load = load_of(*task.client);
    const int ahead = task.priority - newcomer.priority;
    const bool heavier = task.client != newcomer.client.get() &&
                         load - (bytes ? ticket.memory.bytes() : 1) >= own_load;
    if (ahead > 0 || (ahead == 0 && !heavier)) return;
    if (chosen != nullptr && std::pair(task.priority, -load) >= order) return;
    chosen = &ticket;
    order = {task.priority, -load};
  };
  for (const FairQueue* queue : queues) queue->ForEachLastOfLine(consider);
  return chosen;
}

}  // namespace opmux
