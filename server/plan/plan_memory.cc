#include "server/plan/plan_memory.h"

#include <numeric>

#include "server/memory/buffer_pool.h"
#include "server/plan/arena.h"

namespace opmux {
namespace {

using enum Plan::Home;

// Gaps can make an arena half as large again as separate buffers. Where that wastes more than this,
// the large blocks leave the arena, so that a batch is never refused for its gaps.
constexpr double kMostWasted = 1 << 20;

bool IsView(const Plan::Step& step) { return step.kernel->kind == OpKind::kView; }

class MemoryPlanner {
 public:
  MemoryPlanner(const Batch& batch, Plan& plan)
      : batch_(batch), plan_(plan), uses_(plan.values.size()) {}

  void Run() {
    FindUses();
    ChooseHomes();
    FindReadings();
    LayOutArena();
    // Separate buffers of a model's many sizes would lie idle in the pool, and so take more.
    const double allowed = plan_.graph.has_models ? 1.25 * separate_peak_ : separate_peak_;
    if (plan_.peak_bytes > allowed + kMostWasted) {
      TakeLargeBlocksOut();
      LayOutArena();
    }
    FindReleases();
    MeasureOwnAllocations();
  }

 private:
  // What becomes of a root's memory, through all its views.
  struct Use {
    int step = kNone;  // The step that writes it.
    int last_launch = kNone;
    int outputs = 0;
    bool in_reply = false;
    bool kept = false;
    bool uploaded = false;
  };

  int end_of_plan() const { return static_cast<int>(plan_.launches.size()); }
  int RootOf(int id) const { return plan_.values[id].root; }
  double BytesOf(int id) const { return static_cast<double>(plan_.values[id].bytes); }
  bool IsSharedInput(int id) const {
    return id < std::ssize(batch_.inputs) && batch_.inputs[id].shared;
  }

  void FindUses() {
    for (int id = 0; id < std::ssize(plan_.values); ++id) plan_.values[id].root = id;
    for (int i = 0; i < std::ssize(plan_.steps); ++i) {
      const Plan::Step& step = plan_.steps[i];
      for (const int id : step.inputs) {
        uses_[RootOf(id)].last_launch = step.launch;
        uses_[RootOf(id)].uploaded |= step.kernel->transfer == Direction::kUpload;
      }
      for (const int id : step.outputs) {
        if (IsView(step)) {
          plan_.values[id].root = RootOf(step.inputs[0]);
        } else {
          uses_[id] = {i, step.launch};
        }
      }
    }
    for (const Plan::Output& output : plan_.outputs) {
      if (output.fault != kNone) continue;
      const int root = RootOf(output.value);
      Use& use = uses_[root];
      use.last_launch = end_of_plan();
      use.in_reply |= output.destination == Destination::kReply;
      use.kept |= output.destination == Destination::kKept;
      if (use.outputs++ > 0 || !IsSharedInput(root)) continue;
      plan_.snapshots.push_back(root);
      plan_.copied_bytes += BytesOf(root);
    }
  }

  // An upload may still be reading when later steps run, so its source stays out of the arena.
  void ChooseHomes() {
    for (size_t id = 0; id < uses_.size(); ++id) {
      const Use& use = uses_[id];
      Plan::Value& value = plan_.values[id];
      if (use.step == kNone) continue;
      value.home = value.gpu != nullptr || use.uploaded || use.kept ? kOwn : kArena;
    }
    for (const int input : plan_.snapshots) plan_.values[input].home = kOwn;
    for (Plan::Step& step : plan_.steps) step.scratch_in_arena = step.kernel->gpu == nullptr;
    for (Plan::Output& output : plan_.outputs) {
      if (output.fault != kNone || output.destination != Destination::kShared) continue;
      const int root = RootOf(output.value);
      if (uses_[root].outputs == 1) output.step = uses_[root].step;
      if (output.step == kNone) {
        plan_.copied_bytes += BytesOf(root);
      } else {
        plan_.values[root].home = kSpan;
      }
    }
  }

  void FindReadings() {
    if (std::ranges::count(plan_.outputs, Destination::kShared, &Plan::Output::destination) == 0) {
      return;
    }
    plan_.readings.resize(batch_.inputs.size());
    for (int i = 0; i < std::ssize(plan_.steps); ++i) {
      const Plan::Step& step = plan_.steps[i];
      for (const int id : step.inputs) {
        if (RootOf(id) >= std::ssize(plan_.readings) || IsView(step)) continue;
        Plan::Reading& reading = plan_.readings[RootOf(id)];
        const bool alone = reading.launch < step.launch || reading.sole_step == i;
        reading = {step.launch, alone ? i : kNone};
      }
    }
    for (const int input : plan_.snapshots) plan_.readings[input] = {};
  }

  void FindReleases() {
    for (int id = 0; id < std::ssize(plan_.values); ++id) {
      const int root = RootOf(id);
      const int last = uses_[root].last_launch;
      const bool borrowed = plan_.values[root].home == kArena || IsSharedInput(root);
      if (borrowed || last == kNone || last == end_of_plan()) continue;
      plan_.launches[last].released.push_back(id);
    }
  }

  void LayOutArena() {
    absl::InlinedVector<ArenaBlock, 4> blocks;
    absl::InlinedVector<int64_t*, 4> offsets;
    double total = 0;
    const auto add = [&](const ArenaBlock& block, int64_t& offset) {
      if (block.bytes == 0) return;
      blocks.push_back(block);
      offsets.push_back(&offset);
      total += static_cast<double>(block.bytes);
    };
    for (Plan::Step& step : plan_.steps) {
      for (const int id : step.outputs) {
        Plan::Value& value = plan_.values[id];
        if (value.home != kArena) continue;
        add({value.bytes, step.launch, uses_[id].last_launch, uses_[id].in_reply}, value.offset);
      }
      if (step.scratch_in_arena)
        add({step.scratch_bytes, step.launch, step.launch}, step.scratch_offset);
    }
    if (total >= 0x1p61) {  // Offsets could overflow, and the memory budget will refuse the plan.
      plan_.peak_bytes = separate_peak_ = total;
      return;
    }
    separate_peak_ = total <= kMostWasted ? total : SeparatePeak(blocks);
    const ArenaSize size = LayOut(absl::MakeSpan(blocks));
    for (size_t i = 0; i < blocks.size(); ++i) *offsets[i] = blocks[i].offset;
    plan_.arena_result_bytes = size.result_bytes;
    plan_.arena_work_bytes = size.work_bytes;
    plan_.result_bytes = Footprint(size.result_bytes, nullptr);
    plan_.peak_bytes = plan_.result_bytes + Footprint(size.work_bytes, nullptr);
  }

  // The most that the blocks would take at once, if each had a buffer of its own.
  double SeparatePeak(absl::Span<const ArenaBlock> blocks) const {
    std::vector<double> change(end_of_plan() + 2);
    for (const ArenaBlock& block : blocks) {
      change[block.first] += Footprint(block.bytes, nullptr);
      change[block.last + 1] -= Footprint(block.bytes, nullptr);
    }
    std::partial_sum(change.begin(), change.end(), change.begin());
    return std::ranges::max(change);
  }

  void TakeLargeBlocksOut() {
    for (Plan::Value& value : plan_.values) {
      if (value.home == kArena && value.bytes >= BufferPool::kSmallestPooled) value.home = kOwn;
    }
    for (Plan::Step& step : plan_.steps) {
      step.scratch_in_arena &= step.scratch_bytes < BufferPool::kSmallestPooled;
    }
  }

  void MeasureOwnAllocations() {
    for (const Plan::Step& step : plan_.steps) {
      if (step.kernel->gpu != nullptr) UseOf(step.kernel->gpu);
    }
    for (const Plan::Value& value : plan_.values) {
      const bool resident = value.constant != nullptr || value.kept != kNone;
      if (!resident || value.gpu == nullptr || !value.gpu->healthy()) continue;
      UseOf(value.gpu).resident_bytes += static_cast<double>(value.bytes);
    }
    for (Plan::GpuUse& use : plan_.gpus) use.peak_bytes = Measure(use.gpu).peak;
    const Usage host = Measure(nullptr);
    plan_.peak_bytes += host.peak;
    plan_.result_bytes += host.left;
  }

  struct Usage {
    double peak = 0;
    double left = 0;
  };

  // Follows what the executor will allocate and free on one device, beyond the arena.
  Usage Measure(const Accelerator* gpu) const {
    const auto footprint = [&](int id) {
      const Plan::Value& value = plan_.values[id];
      const bool charged_to_stream = gpu == nullptr && uses_[id].kept;
      if (value.home != kOwn || value.gpu != gpu || charged_to_stream) return 0.0;
      return Footprint(value.bytes, gpu);
    };
    Usage usage;
    for (const int input : plan_.snapshots) usage.peak = usage.left += footprint(input);
    for (const Plan::Launch& launch : plan_.launches) {
      double scratch = 0;
      for (int i = launch.begin; i < launch.end; ++i) {
        const Plan::Step& step = plan_.steps[i];
        for (const int id : step.outputs) usage.left += footprint(id);
        if (step.kernel->gpu == gpu && !step.scratch_in_arena)
          scratch += Footprint(step.scratch_bytes, gpu);
      }
      usage.peak = std::max(usage.peak, usage.left + scratch);
      for (const int id : launch.released) usage.left -= footprint(id);
    }
    return usage;
  }

  static double Footprint(int64_t bytes, const Accelerator* gpu) {
    return static_cast<double>(gpu == nullptr ? BufferPool::SizeFor(bytes)
                                              : RoundUp(bytes, Accelerator::kGranule));
  }

  Plan::GpuUse& UseOf(Accelerator* gpu) {
    const auto found = std::ranges::find(plan_.gpus, gpu, &Plan::GpuUse::gpu);
    return found != plan_.gpus.end() ? *found : plan_.gpus.emplace_back(Plan::GpuUse{gpu});
  }

  const Batch& batch_;
  Plan& plan_;
  absl::InlinedVector<Use, 8> uses_;
  double separate_peak_ = 0;
};

}  // namespace

void PlanMemory(const Batch& batch, Plan& plan) { MemoryPlanner(batch, plan).Run(); }

}  // namespace opmux
