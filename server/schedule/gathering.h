// Holds calls that can be stacked back from their queue for a moment, so that the first does not
// start without the others. It has no thread and no clock; its owner holds the lock.
#pragma once

#include "server/schedule/batcher.h"
#include "server/schedule/task.h"

namespace opmux {

class Gathering {
 public:
  using Tickets = absl::InlinedVector<std::shared_ptr<Ticket>, 16>;

  explicit Gathering(const BatcherOptions& options) : options_(options) {}

  int64_t size() const { return std::ssize(tickets_); }

  // By when Due must be asked again. Time::max() while it is empty.
  Time deadline() const { return deadline_; }

  void Add(std::shared_ptr<Ticket> ticket) {
    const Ticket::Work& work = *ticket->work;
    if (tickets_.empty()) deadline_ = work.ready + options_.window;
    rows_ += work.stackable->rows;
    flush_ |= work.flush;
    tickets_.push_back(std::move(ticket));
  }

  // Why the calls should go on now, if they should. Calls that find the device busy join in the
  // queue, so by default it waits only for those that have already been received.
  std::optional<metrics::Flush> Due(Time now, bool more_ready) const {
    using enum metrics::Flush;
    if (tickets_.empty()) return std::nullopt;
    if (flush_) return kRequested;
    if (rows_ >= options_.max_rows) return kFull;
    if (options_.adaptive && !more_ready) return kIdle;
    return now >= deadline_ ? std::optional(kWindow) : std::nullopt;
  }

  // Null if it does not hold that call.
  std::shared_ptr<Ticket> Remove(const Ticket& ticket) {
    auto* found = std::ranges::find(tickets_, &ticket, &std::shared_ptr<Ticket>::get);
    if (found == tickets_.end()) return nullptr;
    std::shared_ptr<Ticket> removed = std::move(*found);
    tickets_.erase(found);
    rows_ -= removed->work->stackable->rows;
    if (tickets_.empty()) Release();
    return removed;
  }

  Tickets Release() {
    rows_ = 0;
    flush_ = false;
    deadline_ = Time::max();
    return std::exchange(tickets_, {});
  }

 private:
  const BatcherOptions options_;
  Tickets tickets_;
  int64_t rows_ = 0;
  bool flush_ = false;
  Time deadline_ = Time::max();
};

}  // namespace opmux
