// How much of each GPU's budget each client's kept tensors take. They have the room that they would
// have on the host, so that one client's leak stops nobody else. Thread-safe.
#pragma once

#include <map>
#include <mutex>

#include "kernels/core/device.h"
#include "server/metrics/clients.h"

namespace opmux {

class GpuShares : public std::enable_shared_from_this<GpuShares> {
 public:
  using Charge = std::shared_ptr<void>;  // Given back with its last copy.

  // It must be owned by a shared_ptr, which its charges share.
  absl::StatusOr<Charge> Take(const Accelerator& gpu, std::shared_ptr<metrics::Client> client,
                              int64_t bytes);

 private:
  struct Ledger {
    int64_t total = 0;
    std::map<std::shared_ptr<metrics::Client>, int64_t> by_client;
  };

  static void Change(Ledger& ledger, const std::shared_ptr<metrics::Client>& client, int64_t bytes);

  std::mutex mutex_;
  std::map<const Accelerator*, Ledger> ledgers_;  // Guarded by mutex_.
};

}  // namespace opmux
