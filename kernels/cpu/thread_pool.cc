#include "kernels/cpu/thread_pool.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

namespace opmux::cpu {
namespace {

class TbbPool final : public ThreadPool {
 public:
  explicit TbbPool(int threads)
      : threads_(threads),
        limit_(tbb::global_control::max_allowed_parallelism, threads),
        arena_(2 * threads + 1, /*reserved_for_masters=*/threads + 2) {}

  int threads() const override { return threads_; }

  void Run(int lanes, absl::FunctionRef<void(int)> body) override {
    arena_.execute([&] {
      // While it waits, a caller must not pick up a longer piece of another request.
      tbb::this_task_arena::isolate([&] {
        tbb::task_group group;
        for (int lane = 1; lane < lanes; ++lane) group.run([body, lane] { body(lane); });
        body(0);
        group.wait();
      });
    });
  }

 private:
  int threads_;
  tbb::global_control limit_;  // oneTBB's own default ignores both --threads and cgroup quotas.
  tbb::task_arena arena_;
};

}  // namespace

std::unique_ptr<ThreadPool> MakeThreadPool(int threads) {
  return std::make_unique<TbbPool>(threads);
}

}  // namespace opmux::cpu
