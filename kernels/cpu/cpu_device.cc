#include "kernels/cpu/cpu_device.h"

#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>
#include <new>

#include "kernels/core/status.h"
#include "kernels/cpu/program/program_kernel.h"
#include "kernels/cpu/tile_context.h"

namespace opmux::cpu {
namespace {

absl::Status RunGuarded(const Launch& launch, const KernelCall& call, RunContext& context) {
  if (!call.HasElements()) return absl::OkStatus();
  try {
    return static_cast<const HostKernel*>(launch.kernel)->Run(call, context);
  } catch (const RunContext::Interrupted& interrupted) {
    return interrupted.status;
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the system is out of memory; lower --memory_budget");
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("the kernel failed: ", error.what()));
  } catch (...) {
    return absl::InternalError("the kernel failed");
  }
}

Strategy StrategyOf(Backend backend, bool split, bool table) {
  if (table) return Strategy::kLookupTable;
  if (backend == Backend::kSimd) return split ? Strategy::kSimdParallel : Strategy::kSimd;
  return split ? Strategy::kParallel : Strategy::kScalar;
}

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(Target target, int threads) : target_(target), pool_(threads), meter_(Clock::now()) {}

  DeviceKind kind() const override { return DeviceKind::kCpu; }
  const std::string& name() const override { return name_; }
  std::string description() const override {
    return absl::StrCat(Name(target_), ", ", threads(), threads() == 1 ? " thread" : " threads");
  }
  bool healthy() const override { return true; }
  int threads() const override { return pool_.threads(); }
  double Utilization(Time now) const override {
    return std::min(meter_.Load(now) / threads(), 1.0);
  }

  Buffer Allocate(int64_t bytes) override {
    constexpr int64_t kHugePage = int64_t{2} << 20;
    if (bytes < kHugePage) {
      // Aligning by hand keeps small blocks on malloc's fast path, which aligned_alloc leaves.
      auto* block = static_cast<std::byte*>(std::malloc(bytes + 64));
      if (block == nullptr) return nullptr;
      return {block + -reinterpret_cast<uintptr_t>(block) % 64,
              [block](std::byte*) { std::free(block); }};
    }
    // Huge pages cut the cost of first touching a large buffer to a fraction.
    const size_t size = bytes + kHugePage;
    void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    std::byte* start =
        static_cast<std::byte*>(mapping) + -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    return {start, [mapping, size](std::byte*) { munmap(mapping, size); }};
  }

  void Trim() override { malloc_trim(0); }

  absl::StatusOr<std::shared_ptr<const Kernel>> Compile(const Program& program) override {
    return CompileProgram(program);
  }

  void RunAsWorker(Duration longest_wait, absl::FunctionRef<void()> work) override {
    pool_.RunInSeat(longest_wait, work);
  }

  void Run(Launch& launch) override {
    const Time start = Clock::now();
    ThreadPool* pool = launch.parallel ? &pool_ : nullptr;
    const bool alone = launch.members.size() == 1;
    TileContext context(pool, alone ? launch.members[0].cancellation : nullptr, meter_);
    context.Yield(start);
    if (alone) {
      LaunchMember& member = launch.members[0];
      member.status = RunGuarded(launch, member.call, context);
      member.strategy = StrategyOf(launch.backend, context.split(), context.used_table());
    } else {
      RunGroup(launch, pool == nullptr ? 1 : threads(), context);
    }
    const Time end = Clock::now();
    const Duration elapsed = end - start - context.paused();
    const Duration untiled = elapsed - context.elapsed();
    meter_.Add(end, untiled);
    launch.time = {elapsed, untiled + context.busy()};
  }

 private:
  // Members of a group are small, so threads share the members and not their elements.
  void RunGroup(const Launch& launch, int threads, TileContext& context) {
    const int64_t members = std::ssize(launch.members);
    const int64_t tiles = threads == 1 ? 1 : std::min(members, int64_t{4} * threads);
    context.ForEachTile(tiles, [&](int64_t tile, Lane /*lane*/) {
      UtilizationMeter counted_by_group(Time{});
      for (int64_t i = members * tile / tiles; i < members * (tile + 1) / tiles; ++i) {
        LaunchMember& member = launch.members[i];
        TileContext own(nullptr, member.cancellation, counted_by_group);
        member.status = RunGuarded(launch, member.call, own);
        member.strategy = StrategyOf(launch.backend, tiles > 1, own.used_table());
      }
    });
  }

  const std::string name_ = "cpu";
  Target target_;
  ThreadPool pool_;
  UtilizationMeter meter_;
};

}  // namespace

std::unique_ptr<HostDevice> MakeCpuDevice(Target target, int threads) {
  return std::make_unique<CpuDevice>(target, threads);
}

}  // namespace opmux::cpu
