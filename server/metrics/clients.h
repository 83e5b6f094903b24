// What each client uses, under the name that it gives itself. Thread-safe and bounded.
#pragma once

#include <memory>

#include "absl/container/flat_hash_map.h"
#include "server/metrics/counters.h"

namespace opmux::metrics {

struct Client {
  const std::string name;
  Counter requests;
  Counter nanoseconds;
  std::atomic<int64_t> held_bytes = 0;  // Of the memory budget.
  std::atomic<int64_t> unanswered = 0;
  int64_t lasting_bytes = 0;  // Its kept tensors. Guarded by the memory budget's lock.
};

class Clients {
 public:
  // Beyond this many, the idle ones that have used the least are forgotten.
  static constexpr size_t kRemembered = 1024;

  // Each name is a client of its own. It is shown with "%C3%A9" as "é", and cut to 256 bytes.
  std::shared_ptr<Client> Named(absl::string_view name);

  // Those that took the most time since the last reset, and those that hold the most memory.
  std::vector<Gauges::Client> Heaviest() const;

  void Reset();

 private:
  void ForgetIdle();

  mutable std::mutex mutex_;  // Guards the rest.
  absl::flat_hash_map<std::string, std::shared_ptr<Client>> clients_;
  size_t limit_ = kRemembered;
};

}  // namespace opmux::metrics
