#include "server/plan/kernel_cache.h"

#include "kernels/core/status.h"

namespace opmux {
namespace {

void AppendAddress(const void* address, std::string& key) {
  key.append(reinterpret_cast<const char*>(&address), sizeof address);
}

// A producer is the step's first part, and its inputs come before the program's other ones.
void Describe(const Program& program, PreparedKernel& prepared) {
  const size_t first = program.producer ? 1 : 0;
  std::vector<uint8_t>& readers = prepared.readers;
  readers.resize(program.inputs.size());
  for (size_t i = program.instructions.size(); i-- > 0;) {
    const Program::Instruction& instruction = program.instructions[i];
    prepared.parts[first + i].approximate = instruction.approximate;
    prepared.parts[first + i].approximable =
        instruction.kernel->HasApproximation(instruction.dtype, instruction.variant);
    for (int operand = 0; operand < instruction.operand_count; ++operand) {
      const size_t value = instruction.operands[operand];
      if (value < program.inputs.size()) readers[value] = first + i;
    }
  }
  for (const uint8_t output : program.outputs) {
    prepared.writers.push_back(first + output - program.inputs.size());
  }
  if (program.producer) {
    readers.erase(readers.begin() + program.producer->makes);
    readers.insert(readers.begin(), program.producer->inputs, 0);
  } else {
    prepared.kind = OpKind::kElementwise;
    prepared.dependencies = program.OutputDependencies();
  }
}

}  // namespace

absl::StatusOr<KernelCache::Prepared> KernelCache::Get(const Wanted& wanted) {
  thread_local std::string key;
  key.clear();
  AppendAddress(&wanted.device, key);
  AppendAddress(&wanted.kernel, key);
  key.push_back(static_cast<char>(wanted.nodes[0].dtype));
  if (wanted.program != nullptr) wanted.program->AppendKey(key);
  {
    const std::lock_guard lock(mutex_);
    if (const Prepared* found = kernels_.Find(key)) {
      counters_[metrics::Event::kCacheHit].Add();
      return *found;
    }
  }
  counters_[metrics::Event::kCacheMiss].Add();
  OPMUX_ASSIGN_OR_RETURN(Prepared prepared, Prepare(wanted));

  Kernels::Removed removed;
  const std::lock_guard lock(mutex_);
  // Steps share a launch only if they hold the same object, so the first to be made is kept.
  if (const Prepared* found = kernels_.Find(key)) return *found;
  removed = kernels_.Put(key, prepared);
  return prepared;
}

absl::StatusOr<KernelCache::Prepared> KernelCache::Prepare(const Wanted& wanted) {
  // For each unit of the first node's work. A product has many for each element of its result.
  const double first_work = wanted.nodes[0].work;
  const auto prior_of = [&](const Graph::Node& node) {
    const double share = first_work > 0 ? std::min(node.work / first_work, 1.0) : 1;
    return PriorSeconds(node.def().complexity) * share;
  };
  double prior = 0;
  for (const Graph::Node& node : wanted.nodes) prior += prior_of(node);
  auto prepared = std::make_shared<PreparedKernel>(prior);
  const OpDef& first = wanted.nodes[0].def();
  prepared->kind = first.kind == OpKind::kView ? OpKind::kView : OpKind::kGeneral;
  prepared->device = &wanted.device;
  prepared->gpu = wanted.gpu;
  prepared->backend = wanted.kernel.backend;
  prepared->kernel = wanted.kernel.kernel;
  prepared->throughput = &counters_.Throughput(wanted.nodes.size() > 1 ? "fused" : first.category);
  for (const Graph::Node& node : wanted.nodes) {
    prepared->parts.push_back({node.op->shared_from_this(),
                               &counters_.Op(node.def().name, wanted.device.name()),
                               prior_of(node) / prior});
  }
  if (wanted.program != nullptr) {
    OPMUX_ASSIGN_OR_RETURN(prepared->kernel, wanted.device.Compile(*wanted.program));
    Describe(*wanted.program, *prepared);
  }
  return prepared;
}

KernelCache::Prepared KernelCache::GetTransfer(Accelerator& gpu, Direction direction) {
  const std::lock_guard lock(mutex_);
  Prepared& entry = transfers_[{&gpu, direction}];
  if (entry != nullptr) return entry;
  constexpr double kSecondsPerByte = 0.1e-9;
  auto prepared = std::make_shared<PreparedKernel>(kSecondsPerByte);
  prepared->kernel = gpu.TransferKernel(direction);
  prepared->transfer = direction;
  prepared->device = prepared->gpu = &gpu;
  prepared->throughput = &counters_.Throughput("transfer");
  const char* name = direction == Direction::kUpload ? "upload" : "download";
  prepared->parts = {{nullptr, &counters_.Op(name, gpu.name()), 1}};
  return entry = std::move(prepared);
}

void KernelCache::Clear() {
  Kernels::Removed removed;
  const std::lock_guard lock(mutex_);
  removed = kernels_.Clear();
}

}  // namespace opmux
