#include "server/execute/executor.h"

#include <algorithm>
#include <deque>
#include <map>

#include "server/execute/shared_launch.h"

namespace opmux {

// The launches that one GPU has been given and may not have finished, with the buffers that only
// they still need. The host runs ahead until it needs a result. If it gets too far ahead, it waits
// for the oldest launch alone, so the device is never left without work.
class Executor::InFlight {
 public:
  InFlight(const Executor& executor, Accelerator& gpu)
      : executor_(executor),
        most_retired_bytes_(std::min<int64_t>(64 << 20, gpu.memory_limit() / 16)),
        queue_(gpu.OpenQueue()) {}

  void Submit(absl::Span<Execution* const> executions) {
    auto made = std::make_unique<SharedLaunch>(executions);
    made->Allocate(executor_.pool_, [&] {
      Settle();
      executor_.constants_.Evict(*made->kernel().gpu);
    });
    SharedLaunch& shared = *launches_.emplace_back(std::move(made));
    Unfinished& newest = unfinished_.emplace_back(shared.Build(/*parallel_groups=*/true));
    // A step that could not start leaves its outputs as they were, perhaps another client's, so its
    // fault must be passed on before anything reads them.
    bool refused = false;
    if (newest.launch != nullptr) {
      queue_->Submit(*newest.launch);
      refused =
          std::ranges::any_of(newest.launch->members, [](auto& each) { return !each.status.ok(); });
    }
    for (Execution* execution : executions) {
      execution->FinishLaunch([&](Buffer buffer, int64_t bytes) {
        newest.retired.push_back(std::move(buffer));
        newest.retired_bytes += bytes;
      });
    }
    retired_bytes_ += newest.retired_bytes;
    seconds_ += newest.seconds = shared.predicted_seconds();
    if (refused || shared.kernel().transfer == Direction::kDownload ||
        launches_.size() >= kMostLaunches) {
      return Settle();
    }
    // A view gives the device nothing to do.
    while (newest.launch != nullptr && shared.kernel().kind != OpKind::kView &&
           unfinished_.size() > 1 &&
           (seconds_ > kMostSeconds || retired_bytes_ > most_retired_bytes_)) {
      WaitForOldest();
    }
  }

  void Settle() {
    queue_->Wait();
    for (const auto& launch : launches_) launch->Report(executor_.counters_);
    launches_.clear();
    unfinished_.clear();
    retired_bytes_ = 0;
    seconds_ = 0;
  }

 private:
  // What has been submitted cannot be cancelled.
  static constexpr double kMostSeconds = 5e-3;
  static constexpr size_t kMostLaunches = 4096;

  struct Unfinished {
    explicit Unfinished(Launch* built) : launch(built) {}

    Launch* launch;
    std::vector<Buffer> retired;
    int64_t retired_bytes = 0;
    double seconds = 0;
  };

  void WaitForOldest() {
    const Unfinished& oldest = unfinished_.front();
    if (oldest.launch != nullptr) queue_->WaitFor(*oldest.launch);
    retired_bytes_ -= oldest.retired_bytes;
    seconds_ -= oldest.seconds;
    launches_[launches_.size() - unfinished_.size()]->FreeScratch();
    unfinished_.pop_front();
  }

  const Executor& executor_;
  const int64_t most_retired_bytes_;
  std::vector<std::unique_ptr<SharedLaunch>> launches_;  // Since the last Settle.
  std::deque<Unfinished> unfinished_;
  int64_t retired_bytes_ = 0;  // These two are sums over `unfinished_`.
  double seconds_ = 0;
  std::unique_ptr<LaunchQueue> queue_;  // Last, so that it has waited before the rest goes.
};

void Executor::Run(absl::Span<Execution> executions) const {
  std::map<Accelerator*, InFlight> on_gpus;
  absl::InlinedVector<Execution*, 8> active;
  for (Execution& execution : executions) active.emplace_back(&execution)->Begin(pool_, constants_);
  const auto downloads = [](const Execution* execution) {
    return execution->NextKernel().transfer == Direction::kDownload;
  };
  while (true) {
    active.erase(std::ranges::remove_if(active, &Execution::done).begin(), active.end());
    if (active.empty()) break;
    std::ranges::sort(active, {}, [](const Execution* each) { return &each->NextKernel(); });
    // Downloads wait for each other, since each makes the host wait for the device.
    const bool only_downloads = std::ranges::all_of(active, downloads);
    for (size_t begin = 0, end = 0; begin < active.size(); begin = end) {
      const PreparedKernel& kernel = active[end++]->NextKernel();
      while (kernel.shareable() && end < active.size() && &active[end]->NextKernel() == &kernel) {
        ++end;
      }
      const absl::Span<Execution* const> like(&active[begin], end - begin);
      if (kernel.gpu == nullptr) {
        RunOnCpu(like);
      } else if (only_downloads || !downloads(like[0])) {
        on_gpus.try_emplace(kernel.gpu, *this, *kernel.gpu).first->second.Submit(like);
      }
    }
  }
  for (auto& [gpu, in_flight] : on_gpus) in_flight.Settle();
  for (Execution& execution : executions) execution.End();
}

void Executor::RunOnCpu(absl::Span<Execution* const> executions) const {
  SharedLaunch shared(executions);
  shared.Allocate(pool_, [] {});
  if (Launch* launch = shared.Build(parallel_groups_)) cpu_.Run(*launch);
  shared.Report(counters_);
  for (Execution* execution : executions) execution->FinishLaunch([](Buffer, int64_t) {});
}

}  // namespace opmux
