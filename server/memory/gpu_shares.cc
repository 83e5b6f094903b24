#include "server/memory/gpu_shares.h"

#include "kernels/core/status.h"
#include "server/memory/memory_budget.h"

namespace opmux {

absl::StatusOr<GpuShares::Charge> GpuShares::Take(const Accelerator& gpu,
                                                  std::shared_ptr<metrics::Client> client,
                                                  int64_t bytes) {
  bytes = RoundUp(bytes, Accelerator::kGranule);
  std::unique_lock lock(mutex_);
  Ledger& ledger = ledgers_[&gpu];
  const auto own = ledger.by_client.find(client);
  const int64_t held = own != ledger.by_client.end() ? own->second : 0;
  const auto total = static_cast<double>(ledger.total + bytes);
  const auto limit = static_cast<double>(gpu.memory_limit());
  if (!MayLast(static_cast<double>(held + bytes), total, limit)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("kept tensors would take ", FormatBytes(total), " on ", gpu.name(),
                     ", which is over three quarters of its budget of ", FormatBytes(limit),
                     "; release some, or raise --gpu_memory_budget"));
  }
  Change(ledger, client, bytes);
  lock.unlock();
  return Charge(&ledger,
                [self = shared_from_this(), client = std::move(client), bytes](Ledger* of) {
                  const std::lock_guard relock(self->mutex_);
                  Change(*of, client, -bytes);
                });
}

void GpuShares::Change(Ledger& ledger, const std::shared_ptr<metrics::Client>& client,
                       int64_t bytes) {
  ledger.total += bytes;
  if ((ledger.by_client[client] += bytes) == 0) ledger.by_client.erase(client);
}

}  // namespace opmux
