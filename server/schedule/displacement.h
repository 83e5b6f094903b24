// When the queue or the memory budget is full, this chooses the waiting request that gives up its
// place to a newcomer. That is one of a lower priority, or else the last of a client that would
// still hold more than the newcomer's does.
#pragma once

#include "server/schedule/fair_queue.h"

namespace opmux {

// The newcomer wants that many bytes, or without them a place in the queue. Null if nothing should
// make way for it.
Ticket* ChooseDisplaced(absl::Span<const FairQueue* const> queues, const Ticket& newcomer,
                        std::optional<int64_t> bytes);

}  // namespace opmux
