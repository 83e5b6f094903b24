#include "kernels/cpu/tile_context.h"

#include <atomic>
#include <exception>
#include <vector>

namespace opmux::cpu {
namespace {

// A lane starts on its own stretch of tiles, which keeps its memory sequential and, from one
// kernel to the next, in its own cache. Then it helps with the others'.
struct alignas(64) Stretch {
  std::atomic<int64_t> next;
  int64_t end;
  Duration busy;
  std::exception_ptr error;
};

}  // namespace

void TileContext::ForEachTile(int64_t tiles, absl::FunctionRef<void(int64_t, int)> body) {
  if (tiles <= 1) {
    if (tiles == 1) body(0, 0);
    return;
  }
  const int lanes =
      pool_ == nullptr ? 1 : static_cast<int>(std::min<int64_t>(pool_->threads(), tiles));
  std::vector<Stretch> stretches(lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    stretches[lane].next = tiles * lane / lanes;
    stretches[lane].end = tiles * (lane + 1) / lanes;
  }
  const auto work = [&](int lane) {
    constexpr Duration kReportEvery = std::chrono::milliseconds(10);
    const Time start = Clock::now();
    Time reported = start;
    Time now = start;
    try {
      for (int turn = 0; turn < lanes; ++turn) {
        Stretch& stretch = stretches[(lane + turn) % lanes];
        for (int64_t tile = stretch.next++; tile < stretch.end; tile = stretch.next++) {
          if (cancellation_ != nullptr) {
            if (absl::Status status = cancellation_->Check(now); !status.ok()) {
              throw Interrupted{std::move(status)};
            }
          }
          body(tile, lane);
          now = Clock::now();
          if (now - reported > kReportEvery) meter_.Add(now, now - std::exchange(reported, now));
        }
      }
    } catch (...) {
      stretches[lane].error = std::current_exception();
      for (Stretch& stretch : stretches) stretch.next = stretch.end;
    }
    meter_.Add(now, now - reported);
    stretches[lane].busy = now - start;
  };

  const Time start = Clock::now();
  lanes == 1 ? work(0) : pool_->Run(lanes, work);
  elapsed_ += Clock::now() - start;
  split_ |= lanes > 1;
  for (const Stretch& stretch : stretches) busy_ += stretch.busy;
  for (const Stretch& stretch : stretches) {
    if (stretch.error) std::rethrow_exception(stretch.error);
  }
}

}  // namespace opmux::cpu
