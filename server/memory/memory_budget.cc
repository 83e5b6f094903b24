#include "server/memory/memory_budget.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "kernels/core/status.h"

namespace opmux {
namespace {

// On a refusal of lasting memory: the bytes that would have been left for all requests.
constexpr absl::string_view kRoomForRequests = "opmux/room-for-requests";

}  // namespace

MemoryBudget::MemoryBudget(int64_t limit, BufferPool& pool, Hooks hooks)
    : limit_(limit), pool_(pool), hooks_(std::move(hooks)) {
  pool_.SetRoom(limit);
}

int64_t MemoryBudget::used() const {
  const std::lock_guard lock(mutex_);
  return used_;
}

int64_t& Reservation::HoldersBytes() const {
  return client_ != nullptr ? client_->lasting_bytes : budget_.registered_;
}

bool MayLast(double own, double total, double limit) {
  return total <= limit * 3 / 4 || total + own <= limit * 15 / 16;
}

// Registered ops may go further if they would fit by themselves.
std::optional<Reservation::Refusal> Reservation::CheckLasting(int64_t more) const {
  const auto limit = static_cast<double>(budget_.limit_);
  const auto total = static_cast<double>(budget_.lasting_ + more);
  const auto own = static_cast<double>(more + (term_ == kLasting ? HoldersBytes() : 0));
  const bool registered = term_ == kLasting && client_ == nullptr;
  const bool fits_alone = own <= limit * 3 / 4;
  if (registered ? fits_alone && total <= limit * 7 / 8 : MayLast(own, total, limit))
    return std::nullopt;
  return Refusal{absl::ResourceExhaustedError(
                     absl::StrCat("kept tensors and composites would take ", FormatBytes(total),
                                  ", which is over three quarters of the memory budget of ",
                                  FormatBytes(limit), "; release some, or raise --memory_budget")),
                 fits_alone};
}

std::optional<Reservation::Refusal> Reservation::Check(int64_t more, double need) const {
  const auto limit = static_cast<double>(budget_.limit_);
  const auto lasting = static_cast<double>(budget_.lasting_);
  const bool lasts = term_ == kLasting || term_ == kDefinition;
  if (lasts) {
    if (std::optional<Refusal> refusal = CheckLasting(more)) return refusal;
  }
  if (const double total = static_cast<double>(bytes_ + more) + need;
      term_ == kRequest && total > limit - lasting) {
    const std::string taken = ", of which kept tensors and composites take " + FormatBytes(lasting);
    return Refusal{
        absl::ResourceExhaustedError(absl::StrCat(
            "the batch needs ", FormatBytes(total), ", but the memory budget is ",
            FormatBytes(limit), lasting > 0 ? taken : "", "; split it, or raise --memory_budget")),
        total <= limit};
  }
  const int64_t largest = std::max(static_cast<int64_t>(need), budget_.needs_.rbegin()->first);
  const int64_t lacking =
      std::max(budget_.used_, budget_.waiting_ + largest) + more - budget_.limit_;
  if (lacking <= 0) return std::nullopt;
  absl::Status status =
      RefusedForNow("other batches fill the memory budget of " + FormatBytes(limit));
  if (lasts) {
    status.SetPayload(kRoomForRequests,
                      absl::Cord(absl::StrCat(budget_.limit_ - budget_.lasting_ - more)));
  }
  return Refusal{std::move(status), term_ != kEvictable && lacking <= budget_.evictable_};
}

absl::Status Reservation::Settle(const absl::Status& refusal) const {
  int64_t room = 0;
  const auto text = refusal.GetPayload(kRoomForRequests);
  if (!text || !absl::SimpleAtoi(std::string(*text), &room) || bytes_ <= room) return refusal;
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request takes ", FormatBytes(static_cast<double>(bytes_)),
      " itself, which does not fit beside what it would leave in the memory budget of ",
      FormatBytes(static_cast<double>(budget_.limit_)), "; raise --memory_budget"));
}

absl::Status Reservation::Admit(int64_t more, double need, std::unique_lock<std::mutex>& lock) {
  while (const std::optional<Refusal> refusal = Check(more, need)) {
    lock.unlock();
    if (!refusal->curable || !budget_.hooks_.evict(refusal->status)) return refusal->status;
    lock.lock();
  }
  return absl::OkStatus();
}

void Reservation::Change(int64_t bytes) {
  bytes_ += bytes;
  if (!claimed_) budget_.waiting_ += bytes;
  if (term_ == kLasting || term_ == kDefinition) budget_.lasting_ += bytes;
  if (term_ == kLasting) HoldersBytes() += bytes;
  if (term_ == kEvictable) budget_.evictable_ += bytes;
  if (client_ != nullptr) client_->held_bytes += bytes;
  budget_.used_ += bytes;
  budget_.pool_.SetRoom(budget_.limit_ - budget_.used_);
}

absl::Status Reservation::Hold(int64_t bytes) {
  std::unique_lock lock(budget_.mutex_);
  OPMUX_RETURN_IF_ERROR(Admit(bytes, 0, lock));
  Change(bytes);
  lock.unlock();
  budget_.pool_.DropExcess();
  return absl::OkStatus();
}

void Reservation::Drop(int64_t bytes) {
  {
    const std::lock_guard lock(budget_.mutex_);
    Change(-bytes);
  }
  budget_.hooks_.on_release();
}

std::shared_ptr<Reservation> Reservation::Split(int64_t bytes) {
  auto part = std::make_shared<Reservation>(budget_, kLasting, client_);
  part->bytes_ = bytes;
  bytes_ -= bytes;
  return part;
}

absl::Status Reservation::Need(double bytes) {
  std::unique_lock lock(budget_.mutex_);
  OPMUX_RETURN_IF_ERROR(Admit(0, std::ceil(bytes), lock));
  need_ = static_cast<int64_t>(std::ceil(bytes));
  if (need_ > 0) ++budget_.needs_[need_];
  return absl::OkStatus();
}

void Reservation::StopWaiting() {
  if (claimed_) return;
  claimed_ = true;
  budget_.waiting_ -= bytes_;
  if (need_ > 0 && --budget_.needs_[need_] == 0) budget_.needs_.erase(need_);
}

bool Reservation::TryClaim() {
  if (claimed_) return true;
  const std::lock_guard lock(budget_.mutex_);
  if (budget_.used_ + need_ > budget_.limit_) return false;
  StopWaiting();
  Change(need_);
  return true;
}

void Reservation::Shrink(int64_t bytes) {
  if ((claimed_ || term_ != kRequest) && bytes >= bytes_) return;
  {
    const std::lock_guard lock(budget_.mutex_);
    StopWaiting();
    Change(std::min<int64_t>(bytes - bytes_, 0));
  }
  budget_.hooks_.on_release();
}

}  // namespace opmux
