#include "tests/support/guard_gpu.h"

#include <algorithm>
#include <deque>
#include <vector>

#include "kernels/core/status.h"

namespace opmux::test {
namespace {

constexpr std::byte kGpuPoison{0xFB};

// Transfers between whole buffers and host memory that starts out poisoned.
class Copies {
 public:
  void Add(Direction direction, const Buffer& buffer, int64_t bytes) {
    Piece& piece =
        pieces_.emplace_back(Piece{{Dtype::kU8, {bytes}}, std::vector(bytes, kGpuPoison)});
    piece.host = {&piece.type, piece.bytes.data()};
    piece.device = {&piece.type, buffer.get()};
    const absl::Span<const TensorRef> host(&piece.host, 1);
    const absl::Span<const TensorRef> device(&piece.device, 1);
    const bool upload = direction == Direction::kUpload;
    members_.push_back({{upload ? host : device, upload ? device : host}});
  }

  void Submit(LaunchQueue& queue, std::shared_ptr<const Kernel> kernel) {
    kernel_ = std::move(kernel);
    launch_ = {kernel_.get(), {}, absl::MakeSpan(members_)};
    queue.Submit(launch_);
  }

  bool AllPoison() const {
    return std::ranges::all_of(pieces_, [](const Piece& piece) {
      return std::ranges::count(piece.bytes, kGpuPoison) == std::ssize(piece.bytes);
    });
  }

 private:
  struct Piece {
    TensorType type;
    std::vector<std::byte> bytes;
    TensorRef host;
    TensorRef device;
  };

  std::deque<Piece> pieces_;
  std::vector<LaunchMember> members_;
  std::shared_ptr<const Kernel> kernel_;
  Launch launch_;
};

class GuardedGpu final : public Accelerator {
 public:
  explicit GuardedGpu(std::unique_ptr<Accelerator> inner) : inner_(std::move(inner)) {}

  DeviceKind kind() const override { return inner_->kind(); }
  const std::string& name() const override { return inner_->name(); }
  std::string description() const override { return inner_->description(); }
  bool healthy() const override { return inner_->healthy(); }
  int threads() const override { return inner_->threads(); }
  double Utilization(Time now) const override { return inner_->Utilization(now); }
  absl::StatusOr<std::shared_ptr<const Kernel>> Compile(const Program& program) override {
    return inner_->Compile(program);
  }
  int64_t memory_limit() const override { return inner_->memory_limit(); }
  int64_t memory_used() const override { return inner_->memory_used(); }
  void Trim(Time idle_since) override { inner_->Trim(idle_since); }
  void DropCompiledKernels() override { inner_->DropCompiledKernels(); }
  std::shared_ptr<const Kernel> TransferKernel(Direction direction) const override {
    return inner_->TransferKernel(direction);
  }

  absl::Status Allocate(absl::Span<const int64_t> sizes, absl::Span<Buffer> buffers) override {
    std::vector<int64_t> all = {kGranule};
    for (const int64_t bytes : sizes) all.insert(all.end(), {bytes, kGranule});
    std::vector<Buffer> made(all.size());
    OPMUX_RETURN_IF_ERROR(inner_->Allocate(all, absl::MakeSpan(made)));
    Copies& poisoning = poisonings_.emplace_back();
    for (size_t i = 0; i < all.size(); ++i) {
      poisoning.Add(Direction::kUpload, made[i], all[i]);
      (i % 2 == 0 ? guards_.emplace_back() : buffers[i / 2]) = made[i];
    }
    poisoning.Submit(*queue_, TransferKernel(Direction::kUpload));
    return absl::OkStatus();
  }

  std::unique_ptr<LaunchQueue> OpenQueue() override { return std::make_unique<Checking>(*this); }

 private:
  class Checking final : public LaunchQueue {
   public:
    explicit Checking(GuardedGpu& guard) : guard_(guard) {}
    ~Checking() override { Wait(); }

    void Submit(Launch& launch) override {
      guard_.queue_->Submit(*launches_.emplace_back(&launch));
    }

    void WaitFor(const Launch& /*launch*/) override { Wait(); }

    void Wait() override {
      const bool intact = guard_.WaitAndCheck();
      for (const Launch* launch : std::exchange(launches_, {})) {
        for (LaunchMember& member : launch->members) {
          if (!intact) member.status = absl::DataLossError("a kernel wrote where it must not");
        }
      }
    }

   private:
    GuardedGpu& guard_;
    std::vector<Launch*> launches_;
  };

  bool WaitAndCheck() {
    Copies check;
    for (const Buffer& guard : guards_) check.Add(Direction::kDownload, guard, kGranule);
    check.Submit(*queue_, TransferKernel(Direction::kDownload));
    queue_->Wait();
    guards_.clear();
    poisonings_.clear();
    return check.AllPoison();
  }

  std::unique_ptr<Accelerator> inner_;
  std::vector<Buffer> guards_;
  std::deque<Copies> poisonings_;
  std::unique_ptr<LaunchQueue> queue_ = inner_->OpenQueue();
};

}  // namespace

std::unique_ptr<Accelerator> GuardGpu(std::unique_ptr<Accelerator> gpu) {
  return std::make_unique<GuardedGpu>(std::move(gpu));
}

}  // namespace opmux::test
