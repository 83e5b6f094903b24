#include "tests/support/guard_device.h"

#include <algorithm>
#include <deque>
#include <vector>

namespace opmux::test {
namespace {

constexpr std::byte kPoison{0xFB};  // As a float of any width it is huge, and so never right.
constexpr int64_t kGuard = 192;

class Fenced {
 public:
  // An input ends where its allocation does, so that AddressSanitizer sees any read beyond it.
  Fenced(std::byte* original, int64_t bytes, int64_t alignment, bool input)
      : original_(original),
        bytes_(bytes),
        input_(input),
        memory_(kGuard + alignment + bytes + (input ? 0 : kGuard), kPoison),
        data_(memory_.data() + kGuard + alignment -
              reinterpret_cast<uintptr_t>(memory_.data()) % alignment) {
    if (input) std::copy_n(original, bytes, data_);
  }

  std::byte* data() { return data_; }

  // False if it was misused.
  bool CopyBack() {
    const auto poisoned = [](std::byte byte) { return byte == kPoison; };
    if (input_) return std::equal(data_, data_ + bytes_, original_);
    std::copy_n(data_, bytes_, original_);
    return std::all_of(memory_.data(), data_, poisoned) &&
           std::all_of(data_ + bytes_, memory_.data() + memory_.size(), poisoned);
  }

 private:
  std::byte* original_;
  int64_t bytes_;
  bool input_;
  std::vector<std::byte> memory_;
  std::byte* data_;
};

class Guard final : public HostDevice {
 public:
  explicit Guard(std::unique_ptr<HostDevice> inner) : inner_(std::move(inner)) {}

  DeviceKind kind() const override { return inner_->kind(); }
  const std::string& name() const override { return inner_->name(); }
  std::string description() const override { return inner_->description(); }
  bool healthy() const override { return inner_->healthy(); }
  int threads() const override { return inner_->threads(); }
  double Utilization(Time now) const override { return inner_->Utilization(now); }
  Buffer Allocate(int64_t bytes) override { return inner_->Allocate(bytes); }
  void Trim() override { inner_->Trim(); }
  void RunAsWorker(Duration longest_wait, absl::FunctionRef<void()> work) override {
    inner_->RunAsWorker(longest_wait, work);
  }
  absl::StatusOr<std::shared_ptr<const Kernel>> Compile(const Program& program) override {
    return inner_->Compile(program);
  }

  void Run(Launch& launch) override {
    if (dynamic_cast<const ViewKernel*>(launch.kernel) != nullptr) return inner_->Run(launch);
    std::deque<Fenced> fenced;
    std::deque<std::vector<TensorRef>> refs;
    std::vector<LaunchMember> members(launch.members.begin(), launch.members.end());
    for (LaunchMember& member : members) {
      KernelCall& call = member.call;
      for (absl::Span<const TensorRef>* tensors : {&call.inputs, &call.outputs}) {
        for (TensorRef& ref : refs.emplace_back(tensors->begin(), tensors->end())) {
          const bool input = tensors == &call.inputs;
          ref.data =
              fenced.emplace_back(ref.data, ref.type->bytes(), SizeOf(ref.dtype()), input).data();
        }
        *tensors = refs.back();
      }
      const int64_t scratch = call.HasElements() ? launch.kernel->ScratchBytes(call, threads()) : 0;
      call.scratch = fenced.emplace_back(call.scratch, scratch, 64, false).data();
    }
    Launch guarded = {launch.kernel, launch.backend, absl::MakeSpan(members), /*parallel=*/true};
    inner_->Run(guarded);
    const bool intact = std::ranges::all_of(fenced, &Fenced::CopyBack);
    for (size_t i = 0; i < members.size(); ++i) {
      launch.members[i].strategy = members[i].strategy;
      launch.members[i].status =
          intact ? members[i].status : absl::DataLossError("the kernel wrote where it must not");
    }
    launch.time = guarded.time;
  }

 private:
  std::unique_ptr<HostDevice> inner_;
};

}  // namespace

std::unique_ptr<HostDevice> GuardDevice(std::unique_ptr<HostDevice> device) {
  return std::make_unique<Guard>(std::move(device));
}

}  // namespace opmux::test
