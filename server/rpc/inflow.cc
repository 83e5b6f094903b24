#include "server/rpc/inflow.h"

#include "kernels/core/status.h"

namespace opmux::rpc {
namespace {

// A request is slow once this many looks have found it unfinished. Looks count and time does not,
// since the thread itself may have been kept waiting.
constexpr int kLooksOfGrace = 3;

constexpr Duration kCalm = std::chrono::seconds(1);
constexpr int64_t kMiB = 1 << 20;

}  // namespace

void Inflow::Look(Time now) {
  if (now < next_look_) return;
  next_look_ = now + kInterval;
  for (Entry& read : reads_) read.looks = std::min(read.looks + 1, kLooksOfGrace + 1);
  if (idle() || reads_.front().looks < kLooksOfGrace) return;

  int64_t resident = resident_();
  // What is there before requests pile up, such as a GPU's driver, is not their doing.
  if (std::exchange(last_measured_, now) < now - kCalm) {
    if (resident > limits_.budget + limits_.slack()) {
      release_();
      resident = resident_();
    }
    ceiling_ = std::max(resident, limits_.budget) + limits_.slack();
  }
  if (resident > ceiling_) {
    release_();
    resident = resident_();
    // Senders come back at once, and reading them up to the ceiling each time would be wasted.
    if (resident > ceiling_) crowded_until_ = now + kCalm;
  }

  bool oldest = true;
  for (auto read = reads_.begin(); read != reads_.end() && read->looks >= kLooksOfGrace;) {
    if (read->looks == kLooksOfGrace) {
      read->first_look = now;
      read->first_resident = resident;
    }
    if (const absl::Status status = Judge(*read, oldest, now, resident); !status.ok()) {
      Reader& reader = *read->reader;
      read = reads_.erase(read);
      reader.Refuse(status);
    } else {
      oldest &= read++->size == Size::kSmall;
    }
  }
}

absl::Status Inflow::Judge(const Entry& read, bool oldest, Time now, int64_t resident) const {
  const int64_t growth = resident - read.first_resident;
  if (read.size == Size::kSmall) {
    if (growth < 16 * kMiB) return absl::OkStatus();
    return RefusedForNow("the request is too slow, or too large for its method");
  }
  if (now >= crowded_until_) return absl::OkStatus();
  // The oldest may take as long as the largest message does at 16 MiB a second.
  const double allowed = 1 + static_cast<double>(limits_.max_message) / (16 * kMiB);
  if (!oldest || ToSeconds(now - read.first_look) > allowed) {
    return RefusedForNow("too many large requests are arriving for the memory budget");
  }
  if (growth <= limits_.max_message || resident <= ceiling_ + limits_.max_message - 32 * kMiB) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request has outgrown the ", FormatBytes(static_cast<double>(limits_.max_message)),
      " that a message may have; use shared memory, or raise --max_message"));
}

}  // namespace opmux::rpc
