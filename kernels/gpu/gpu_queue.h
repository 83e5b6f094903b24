// Turns launches into a driver's commands, and its answers into their statuses and times. One
// thread at a time uses it.
#pragma once

#include <deque>

#include "kernels/gpu/commands.h"
#include "kernels/gpu/module_cache.h"
#include "kernels/gpu/staging.h"

namespace opmux::gpu {

class GpuQueue final : private Commands {
 public:
  // The driver and the cache outlive it.
  static absl::StatusOr<std::unique_ptr<GpuQueue>> Make(Driver& driver, ModuleCache& modules);
  GpuQueue(const Driver& driver, ModuleCache& modules, std::unique_ptr<Queue> queue, Memory table);

  // As for LaunchQueue, but a command that the driver refuses fails all since the last Wait: that
  // returns the error, and leaves it to the caller to tell the members.
  void Submit(Launch& launch);
  void WaitFor(const Launch& launch);
  absl::Status Wait();

 private:
  // Dispatches of one source whose buffers have the same bases: one launch of the driver.
  struct Grid {
    struct Row {
      int64_t first_group;
      int64_t start;  // In `words`.
    };
    struct Check {
      int64_t start;
      LaunchMember* member;
      std::function<absl::Status(int64_t, int64_t)> judge;
      std::array<int64_t, kReportWords> report;
    };

    int64_t TableBytes() const { return 8 * (1 + 2 * std::ssize(rows) + std::ssize(words)); }

    absl::InlinedVector<void*, 4> bases;
    int64_t groups = 0;
    std::vector<Row> rows;
    std::vector<int64_t> words;
    std::vector<Check> checks;
  };

  void Run(const Dispatch& dispatch) override;
  bool has_blas() const override { return driver_.info().has_blas; }
  void Multiply(const Gemm& gemm) override;
  void Upload(Address to, const std::byte* from, int64_t bytes) override;
  void Download(std::byte* to, Address from, int64_t bytes) override;

  bool Select(const KernelSource& source);
  Grid& GridFor(const Dispatch& dispatch, int64_t groups);
  void LaunchGrids();
  absl::Status LaunchGrid(Grid& grid);
  bool Begin();
  absl::Status ReadTimes();

  const Driver& driver_;
  ModuleCache& modules_;
  const std::unique_ptr<Queue> queue_;
  const Memory table_;  // Commands run in order, so each launch's table can replace the last.
  Staging staging_;

  // The launch that is being submitted.
  Launch* launch_ = nullptr;
  LaunchMember* member_ = nullptr;
  KernelSource source_;
  std::vector<Grid> grids_;

  // Since the last Wait.
  absl::Status error_;
  std::vector<Launch*> timed_;
  size_t ended_ = 0;                 // How many of those have been waited for.
  std::vector<Function> functions_;  // The last is `source_`, compiled.
  std::deque<Grid::Check> checks_;
};

}  // namespace opmux::gpu
