// Accounts for memory before it is allocated. Thread-safe, and it never blocks.
//
// A request first holds what it already occupies, then states what it will need, and claims that
// when it is about to run. It is refused unless all that wait could still run, one at a time, once
// running work has ended; so waiting requests cannot deadlock on each other's inputs.
#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "server/memory/buffer_pool.h"
#include "server/metrics/clients.h"

namespace opmux {

// Whether a holder may have `own` of the `total` that outlives requests. That may be three quarters
// of the limit. So that one holder's leak stops nobody else, there is some room beyond, of which a
// holder must leave as much as it has.
bool MayLast(double own, double total, double limit);

class MemoryBudget {
 public:
  // Both are called with no lock held.
  struct Hooks {
    std::function<void()> on_release = [] {};  // Memory has been given back.

    // Drops something that could cure the refusal. Returns false if nothing is left to drop.
    std::function<bool(const absl::Status& refusal)> evict = [](const auto&) { return false; };
  };

  // The idle buffers of `pool` may take what the reservations leave.
  MemoryBudget(int64_t limit, BufferPool& pool, Hooks hooks);

  BufferPool& pool() const { return pool_; }
  int64_t limit() const { return limit_; }
  int64_t used() const;

 private:
  friend class Reservation;

  const int64_t limit_;
  BufferPool& pool_;
  const Hooks hooks_;

  mutable std::mutex mutex_;  // Guards the rest.
  int64_t used_ = 0;
  int64_t lasting_ = 0;     // The part held by kept tensors and composites.
  int64_t registered_ = 0;  // The part of that held by registered ops.
  int64_t evictable_ = 0;
  int64_t waiting_ = 0;  // The part held by requests that have not claimed.
  absl::btree_map<int64_t, int> needs_ = {{0, 1}};  // How many waiting requests need each amount.
};

// A share of the budget, given back on destruction. One thread at a time uses it.
class Reservation {
 public:
  // All but the first outlive requests. They only Hold, and no request waits for their memory.
  enum Term : uint8_t {
    kRequest,
    kLasting,     // A client's kept tensors, or without a client a registered op.
    kDefinition,  // A composite that came with a batch. It counts as lasting memory too.
    kEvictable,   // Packed constants and prepared calls, which make way for anything else.
  };

  explicit Reservation(MemoryBudget& budget, Term term = kRequest,
                       std::shared_ptr<metrics::Client> client = nullptr)
      : budget_(budget), term_(term), client_(std::move(client)) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { Shrink(0); }

  // Both are RESOURCE_EXHAUSTED if the request could never fit, and UNAVAILABLE if it cannot be
  // accepted now. Hold may be repeated, and comes before Need.
  absl::Status Hold(int64_t bytes);
  absl::Status Need(double bytes);

  // For a request that was refused lasting memory. If only its own bytes were in the way, trying
  // again cannot help, and this gives RESOURCE_EXHAUSTED. Any other status is returned as it is.
  absl::Status Settle(const absl::Status& refusal) const;

  // Gives back part of what Hold took.
  void Drop(int64_t bytes);

  // Moves part of a lasting reservation into a new one.
  std::shared_ptr<Reservation> Split(int64_t bytes);

  // Takes what Need stated, if that is free now. Once it has succeeded, it always does.
  bool TryClaim();
  bool claimed() const { return claimed_; }

  int64_t bytes() const { return bytes_; }

  // Keeps at most `bytes`, and drops a need that was never claimed.
  void Shrink(int64_t bytes);

 private:
  struct Refusal {
    absl::Status status;
    bool curable;  // Evicting could make enough room.
  };

  // Returns with the lock held if the reservation may grow so. It evicts where that can help.
  absl::Status Admit(int64_t more, double need, std::unique_lock<std::mutex>& lock);

  // These need the budget's lock.
  std::optional<Refusal> Check(int64_t more, double need) const;
  std::optional<Refusal> CheckLasting(int64_t more) const;
  int64_t& HoldersBytes() const;
  void Change(int64_t bytes);
  void StopWaiting();

  MemoryBudget& budget_;
  const Term term_;
  const std::shared_ptr<metrics::Client> client_;
  int64_t bytes_ = 0;
  int64_t need_ = 0;
  bool claimed_ = false;
};

}  // namespace opmux
