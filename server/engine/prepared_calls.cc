#include "server/engine/prepared_calls.h"

namespace opmux {

bool PreparedCalls::Add(const Owner& owner, const std::string& handle,
                        std::shared_ptr<const PreparedCall> call, uint64_t epoch, Time now) {
  const int64_t bytes = call->bytes();
  auto charge = std::make_unique<Reservation>(budget_, Reservation::kEvictable, owner);
  if (bytes > most_bytes_ || !charge->Hold(bytes).ok()) return false;
  Calls::Removed removed;
  const std::lock_guard lock(mutex_);
  if (epoch != plans_.epoch()) return false;
  Calls& own = calls_.try_emplace(owner, kMostPerCaller).first->second;
  ++count_;
  bytes_ += bytes;
  CountOut(own.Put(handle, {std::move(call), std::move(charge), now}, bytes), removed);
  while (count_ > kMostInAll || bytes_ > most_bytes_) EvictFromHeaviest(removed);
  const auto still = calls_.find(owner);
  return still != calls_.end() && still->second.Find(handle) != nullptr;
}

std::shared_ptr<const PreparedCall> PreparedCalls::Find(const Owner& owner,
                                                        absl::string_view handle, Time now) {
  const std::lock_guard lock(mutex_);
  const auto own = calls_.find(owner);
  Entry* entry = own == calls_.end() ? nullptr : own->second.Find(handle);
  if (entry == nullptr) return nullptr;
  entry->last_use = now;
  return entry->call;
}

void PreparedCalls::Erase(const Owner& owner, absl::string_view handle) {
  std::optional<Entry> removed;
  const std::lock_guard lock(mutex_);
  const auto own = calls_.find(owner);
  if (own == calls_.end() || !(removed = own->second.Erase(handle))) return;
  --count_;
  bytes_ -= removed->charge->bytes();
  if (own->second.empty()) calls_.erase(own);
}

void PreparedCalls::Drop(absl::FunctionRef<bool(const Plan&)> which) {
  DropIf([&](const Entry& entry) { return which(entry.call->planned()->plan); });
}

void PreparedCalls::DropIdle(Time now) {
  DropIf([&](const Entry& entry) { return now - entry.last_use >= kLongestIdle; });
}

void PreparedCalls::DropIf(absl::FunctionRef<bool(const Entry&)> which) {
  Calls::Removed removed;
  const std::lock_guard lock(mutex_);
  for (auto& [owner, calls] : calls_) CountOut(calls.EraseIf(which), removed);
  std::erase_if(calls_, [](const auto& own) { return own.second.empty(); });
}

bool PreparedCalls::EvictOne() {
  Calls::Removed removed;
  const std::lock_guard lock(mutex_);
  if (calls_.empty()) return false;
  EvictFromHeaviest(removed);
  return true;
}

void PreparedCalls::EvictFromHeaviest(Calls::Removed& removed) {
  const auto heaviest =
      std::ranges::max_element(calls_, {}, [](const auto& own) { return own.second.bytes(); });
  --count_;
  bytes_ -= removed.emplace_back(*heaviest->second.EraseOldest()).charge->bytes();
  if (heaviest->second.empty()) calls_.erase(heaviest);
}

void PreparedCalls::CountOut(Calls::Removed entries, Calls::Removed& removed) {
  for (Entry& entry : entries) {
    --count_;
    bytes_ -= removed.emplace_back(std::move(entry)).charge->bytes();
  }
}

}  // namespace opmux
