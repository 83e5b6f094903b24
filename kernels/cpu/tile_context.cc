#include "kernels/cpu/tile_context.h"

#include <array>
#include <atomic>
#include <exception>

#include "absl/container/fixed_array.h"
#include "kernels/core/yield_point.h"

namespace opmux::cpu {
namespace {

// A lane starts on its own range of tiles, which keeps its memory sequential and, from one kernel
// to the next, in its own cache. Then it helps with the other lanes' ranges.
struct alignas(64) LaneState {
  std::atomic<int64_t> next_tile;
  int64_t end_tile;
  Duration busy = {};
  std::exception_ptr error;
};

// Each thread keeps one block, which stays in its cache. A tile never runs inside a tile that has
// taken from the block: only a group's members nest, and the group itself takes nothing.
Lane OnThisThread(int index) {
  struct alignas(64) Block {
    std::array<std::byte, Lane::kScratchBytes> bytes;
  };
  thread_local const auto block = std::make_unique_for_overwrite<Block>();
  return {index, Scratch(block->bytes.data(), Lane::kScratchBytes)};
}

}  // namespace

void TileContext::Yield(Time now) {
  if (cancellation_ == nullptr) return;
  if (const Duration held = YieldPoint::Pass(now, *cancellation_); held > Duration())
    paused_ += held;
}

void TileContext::Checkpoint(Time now) {
  if (cancellation_ == nullptr) return;
  Yield(now);
  if (absl::Status status = cancellation_->Check(now); !status.ok()) {
    throw Interrupted{std::move(status)};
  }
}

void TileContext::ForEachTile(int64_t tiles, absl::FunctionRef<void(int64_t, Lane)> body) {
  if (tiles <= 1) {
    if (tiles == 1) body(0, OnThisThread(0));
    return;
  }
  const int lanes =
      pool_ == nullptr ? 1 : static_cast<int>(std::min<int64_t>(pool_->threads(), tiles));
  absl::FixedArray<LaneState, 8> states(lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    states[lane].next_tile.store(tiles * lane / lanes, std::memory_order_relaxed);
    states[lane].end_tile = tiles * (lane + 1) / lanes;
  }
  const auto work = [&](int index, absl::FunctionRef<bool()> may_continue) {
    constexpr Duration kReportEvery = std::chrono::milliseconds(10);
    const auto paused = [&] { return index == 0 ? paused_ : Duration(); };
    Time now = Clock::now();
    const Time start = now - paused();  // These three are on a clock that stands in a pause.
    Time reported = start;
    Time worked = start;
    try {
      const Lane lane = OnThisThread(index);
      for (int turn = 0; turn < lanes && may_continue();) {
        LaneState& range = states[(index + turn) % lanes];
        const int64_t tile = range.next_tile++;
        if (tile >= range.end_tile) {
          ++turn;
          continue;
        }
        Checkpoint(now);
        body(tile, lane);
        now = Clock::now();
        worked = now - paused();
        if (worked - reported > kReportEvery) {
          meter_.Add(now, worked - reported);
          reported = worked;
        }
      }
    } catch (...) {
      states[index].error = std::current_exception();
      for (LaneState& state : states) state.next_tile = state.end_tile;
    }
    meter_.Add(now, worked - reported);
    states[index].busy += worked - start;
  };

  const Time start = Clock::now() - paused_;
  lanes == 1 ? work(0, [] { return true; }) : pool_->Share(lanes, work);
  elapsed_ += Clock::now() - paused_ - start;
  split_ |= lanes > 1;
  for (const LaneState& state : states) busy_ += state.busy;
  for (const LaneState& state : states) {
    if (state.error) std::rethrow_exception(state.error);
  }
}

}  // namespace opmux::cpu
