#include "kernels/gpu/gpu_device.h"

#include "kernels/core/status.h"
#include "kernels/core/utilization.h"
#include "kernels/gpu/gpu_queue.h"
#include "kernels/gpu/ops/program_kernel.h"

namespace opmux::gpu {
namespace {

class Transfer final : public GpuKernel {
 public:
  explicit Transfer(Direction direction) : direction_(direction) {}

  void Record(const KernelCall& call, Commands& commands) const override {
    std::byte* from = call.inputs[0].data;
    std::byte* to = call.outputs[0].data;
    const int64_t bytes = call.inputs[0].type->bytes();
    if (direction_ == Direction::kUpload) return commands.Upload(AddressOf(to), from, bytes);
    commands.Download(to, AddressOf(from), bytes);
  }

 private:
  Direction direction_;
};

class GpuDevice final : public Accelerator {
 public:
  GpuDevice(std::unique_ptr<Driver> driver, GpuOptions options)
      : driver_(std::move(driver)),
        options_(std::move(options)),
        allocator_(std::make_shared<Allocator>(
            driver_, options_.memory_budget > 0
                         ? std::min(options_.memory_budget, driver_->info().memory_bytes)
                         : driver_->info().memory_bytes / 4)) {}

  DeviceKind kind() const override { return KindOf(driver_->info().backend); }
  const std::string& name() const override { return options_.name; }
  std::string description() const override { return driver_->info().description; }
  bool healthy() const override { return healthy_; }

  // One queue can copy while the other computes, or go on while the other waits for the compiler.
  int threads() const override { return 2; }

  double Utilization(Time now) const override { return std::min(meter_.Load(now), 1.0); }

  absl::StatusOr<std::shared_ptr<const Kernel>> Compile(const Program& program) override {
    return RenderProgram(program);
  }

  int64_t memory_limit() const override { return allocator_->limit(); }
  int64_t memory_used() const override { return allocator_->used(); }
  absl::Status Allocate(absl::Span<const int64_t> sizes, absl::Span<Buffer> buffers) override {
    return Judge(allocator_->Allocate(sizes, buffers));
  }
  void Trim(Time idle_since) override { allocator_->Trim(idle_since); }
  void DropCompiledKernels() override { modules_.Clear(); }

  std::shared_ptr<const Kernel> TransferKernel(Direction direction) const override {
    return std::make_shared<Transfer>(direction);
  }

  std::unique_ptr<LaunchQueue> OpenQueue() override { return std::make_unique<Lease>(*this); }

 private:
  // A GpuQueue is costly to make, so it is borrowed from the first launch until the wait.
  class Lease final : public LaunchQueue {
   public:
    explicit Lease(GpuDevice& device) : device_(device) {}
    ~Lease() override { Wait(); }

    void Submit(Launch& launch) override {
      launches_.push_back(&launch);
      if (launches_.size() == 1) queue_ = device_.Borrow();
      if (queue_.ok()) (*queue_)->Submit(launch);
    }

    void WaitFor(const Launch& launch) override {
      if (queue_.ok()) (*queue_)->WaitFor(launch);
    }

    void Wait() override {
      if (launches_.empty()) return;
      const absl::Status status = device_.Judge(queue_.ok() ? (*queue_)->Wait() : queue_.status());
      if (queue_.ok()) device_.GiveBack(*std::move(queue_));
      for (Launch* launch : std::exchange(launches_, {})) {
        device_.meter_.Add(Clock::now(), launch->time.elapsed);
        for (LaunchMember& member : launch->members) {
          member.strategy = Strategy::kGpu;
          if (!status.ok()) member.status = status;
        }
      }
    }

   private:
    GpuDevice& device_;
    absl::StatusOr<std::unique_ptr<GpuQueue>> queue_;
    std::vector<Launch*> launches_;
  };

  absl::StatusOr<std::unique_ptr<GpuQueue>> Borrow() {
    std::unique_lock lock(mutex_);
    OPMUX_RETURN_IF_ERROR(failure_);
    if (idle_.empty()) {
      lock.unlock();
      return GpuQueue::Make(*driver_, modules_);
    }
    std::unique_ptr<GpuQueue> queue = std::move(idle_.back());
    idle_.pop_back();
    return queue;
  }

  void GiveBack(std::unique_ptr<GpuQueue> queue) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(queue));
  }

  // What a driver's status means to a client. It may be the end of the device.
  absl::Status Judge(const absl::Status& status) {
    if (status.ok()) return status;
    if (!absl::IsDataLoss(status)) return WithContext(status, name());
    std::unique_lock lock(mutex_);
    failure_.Update(status);
    lock.unlock();
    if (healthy_.exchange(false) && options_.on_failure) options_.on_failure(status);
    return absl::FailedPreconditionError(
        absl::StrCat(name(), " has failed (", status.message(), "); use another device"));
  }

  const std::shared_ptr<Driver> driver_;
  const GpuOptions options_;
  const std::shared_ptr<Allocator> allocator_;
  ModuleCache modules_{*driver_};
  UtilizationMeter meter_{Clock::now()};
  std::atomic<bool> healthy_ = true;

  std::mutex mutex_;  // Guards the rest.
  std::vector<std::unique_ptr<GpuQueue>> idle_;
  absl::Status failure_;
};

}  // namespace

std::unique_ptr<Accelerator> MakeGpuDevice(std::unique_ptr<Driver> driver, GpuOptions options) {
  return std::make_unique<GpuDevice>(std::move(driver), std::move(options));
}

}  // namespace opmux::gpu
