#include "server/rpc/inflow.h"

#include "kernels/core/status.h"

namespace opmux::rpc {
namespace {

// A request is slow once this many looks have found it unfinished. Looks count and time does not,
// since the thread itself may have been kept waiting.
constexpr int kLooksOfGrace = 3;

constexpr Duration kCalm = std::chrono::seconds(1);
constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kMoreThanPings = 4096;
constexpr int64_t kMoreThanSmallRequests = kMiB;

}  // namespace

Inflow::Handle Inflow::Begin(Reader& reader, Size size) {
  std::list<Entry>& list = size == Size::kStream ? waiting_ : reads_;
  return list.insert(list.end(), {&reader, size});
}

void Inflow::Look(Time now) {
  if (last_look_ > now - interval()) return;
  last_look_ = now;
  ListenToReads(now);
  ListenToWaiting(now);
  for (Entry& read : reads_) read.looks = std::min(read.looks + 1, kLooksOfGrace + 1);
  if (reads_.empty() || reads_.front().looks < kLooksOfGrace) return;

  const Crowding::Reading memory = crowding_.Measure(now);
  for (auto read = reads_.begin(); read != reads_.end() && read->looks >= kLooksOfGrace;) {
    if (read->looks == kLooksOfGrace) {
      read->first_look = now;
      read->first_resident = memory.resident;
      read->own_bytes = 0;
    }
    const absl::Status status = read->arriving ? Judge(*read, memory, now) : absl::OkStatus();
    if (status.ok()) {
      ++read;
      continue;
    }
    Reader& reader = *read->reader;
    read = reads_.erase(read);
    reader.Refuse(status);
  }
}

void Inflow::ListenToReads(Time now) {
  for (auto next = reads_.begin(); next != reads_.end();) {
    const auto read = next++;
    if (read->size != Size::kStream && read->looks + 1 < kLooksOfGrace) continue;
    const auto [whose, bytes] = read->reader->Listen();
    if (whose == Whose::kOwn) read->own_bytes += bytes;
    if (read->size != Size::kStream) continue;
    if (bytes >= kMoreThanPings) read->heard = now;
    read->backlog = std::max<int64_t>(read->backlog + bytes, 0);
    read->shared = whose == Whose::kAnyStream;
    read->arriving = read->backlog >= (read->shared ? kMoreThanSmallRequests : kMoreThanPings);
    if (!read->arriving) read->lead.reset();
    if (whose != Whose::kUnknown && now - read->heard < kCalm) continue;
    *read = {read->reader, read->size};
    waiting_.splice(waiting_.end(), reads_, read);
  }
}

// Asking each waiting stream takes a system call, so that is done only when memory has grown, and
// often enough that a connection's pings do not add up to a request.
void Inflow::ListenToWaiting(Time now) {
  if (waiting_.empty()) return;
  const int64_t resident = crowding_.resident();
  least_since_listened_ = std::min(least_since_listened_, resident);
  if (resident < least_since_listened_ + 16 * kMiB && last_listened_ > now - 10 * kCalm) return;
  least_since_listened_ = resident;
  last_listened_ = now;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto read = next++;
    if (read->reader->Listen().bytes < kMoreThanPings) continue;
    read->waiting = false;
    read->heard = now;
    reads_.splice(reads_.end(), waiting_, read);
  }
}

absl::Status Inflow::Judge(Entry& read, const Crowding::Reading& memory, Time now) {
  const int64_t growth = memory.resident - read.first_resident;
  if (read.size == Size::kSmall) {
    if (growth < 16 * kMiB) return absl::OkStatus();
    return RefusedForNow("the request is too slow, or too large for its method");
  }
  if (!memory.crowded) return absl::OkStatus();
  const auto crowded = [] {
    return RefusedForNow("too many large requests are arriving for the memory budget");
  };
  const bool stream = read.size == Size::kStream;
  read.lead = crowding_.TakeLead(stream ? read.reader->connection() : read.reader);
  // The leader may take as long as the largest message does at 16 MiB a second.
  const int64_t max_message = crowding_.limits().max_message;
  const double allowed = 1 + static_cast<double>(max_message) / (16 * kMiB);
  if (ToSeconds(now - read.first_look) > allowed) read.lead.reset();
  if (read.lead == nullptr) {
    const bool spared = read.shared && !memory.overcrowded && !memory.near_quota;
    return spared ? absl::OkStatus() : crowded();
  }
  if (!memory.near_quota || growth <= max_message) return absl::OkStatus();
  // The growth need not be this request's.
  if (read.own_bytes <= max_message) {
    return read.own_bytes > growth / 4 * 3 ? absl::OkStatus() : crowded();
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("the request has outgrown the ", FormatBytes(static_cast<double>(max_message)),
                   " that a message may have; use shared memory, or raise --max_message"));
}

}  // namespace opmux::rpc
