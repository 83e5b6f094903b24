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

Inflow::Handle Inflow::Begin(Reader& reader, Size size) {
  std::list<Entry>& list = size == Size::kStream ? waiting_ : reads_;
  return list.insert(list.end(), {&reader, size});
}

void Inflow::Look(Time now) {
  if (last_look_ > now - interval()) return;
  last_look_ = now;
  ListenToStreams(now);
  for (Entry& read : reads_) read.looks = std::min(read.looks + 1, kLooksOfGrace + 1);
  if (reads_.empty() || reads_.front().looks < kLooksOfGrace) return;
  Measure(now);

  bool oldest = true;
  for (auto read = reads_.begin(); read != reads_.end() && read->looks >= kLooksOfGrace;) {
    if (read->looks == kLooksOfGrace) {
      read->first_look = now;
      read->first_resident = measured_;
    }
    if (!read->arriving) {
      ++read;
    } else if (const absl::Status status = Judge(*read, oldest, now); !status.ok()) {
      Reader& reader = *read->reader;
      read = reads_.erase(read);
      reader.Refuse(status);
    } else {
      oldest &= read++->size == Size::kSmall;
    }
  }
}

// Asking each waiting stream takes a system call, so that is done only when memory has grown, and
// often enough that a connection's pings do not add up to a request.
void Inflow::ListenToStreams(Time now) {
  for (auto next = reads_.begin(); next != reads_.end();) {
    const auto read = next++;
    if (read->size != Size::kStream) continue;
    const Sign sign = read->reader->Listen();
    if (sign == Sign::kReceiving) {
      read->arriving = true;
      read->heard = now;
    }
    if (sign != Sign::kUnclear && now - read->heard < kCalm) continue;
    *read = {read->reader, read->size};
    waiting_.splice(waiting_.end(), reads_, read);
  }
  if (waiting_.empty()) return;
  const int64_t resident = resident_();
  least_since_listened_ = std::min(least_since_listened_, resident);
  if (resident < least_since_listened_ + 16 * kMiB && last_listened_ > now - 10 * kCalm) return;
  least_since_listened_ = resident;
  last_listened_ = now;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto read = next++;
    if (read->reader->Listen() != Sign::kReceiving) continue;
    read->waiting = false;
    read->heard = now;
    reads_.splice(reads_.end(), waiting_, read);
  }
}

void Inflow::Measure(Time now) {
  const bool was_calm = std::exchange(last_measured_, now) < now - kCalm;
  if (was_calm) ceiling_ = limits_.budget + limits_.slack();
  measured_ = resident_();
  if (measured_ > ceiling_) {
    release_();
    measured_ = resident_();
  }
  // What is there before requests pile up, such as a GPU's driver, is not their doing.
  if (was_calm) ceiling_ = std::max(measured_, limits_.budget) + limits_.slack();
  // Senders come back at once, and reading them up to the ceiling each time would be wasted.
  if (measured_ > ceiling_) crowded_until_ = now + kCalm;
}

absl::Status Inflow::Judge(const Entry& read, bool oldest, Time now) const {
  const int64_t growth = measured_ - read.first_resident;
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
  if (growth <= limits_.max_message || measured_ <= ceiling_ + limits_.max_message - 32 * kMiB) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request has outgrown the ", FormatBytes(static_cast<double>(limits_.max_message)),
      " that a message may have; use shared memory, or raise --max_message"));
}

}  // namespace opmux::rpc
