#include "server/engine/kernel_cache.h"

#include <algorithm>

#include "kernels/core/status.h"

namespace opmux {
namespace {

void AppendAddress(const void* address, std::string& key) {
  key.append(reinterpret_cast<const char*>(&address), sizeof address);
}

void Describe(const Program& program, PreparedKernel& prepared) {
  prepared.dependencies = program.OutputDependencies();
  prepared.readers.resize(program.inputs.size());
  for (size_t i = program.instructions.size(); i-- > 0;) {
    const Program::Instruction& instruction = program.instructions[i];
    prepared.parts[i].approximate = instruction.approximate;
    prepared.parts[i].approximable =
        instruction.kernel->HasApproximation(instruction.dtype, instruction.variant);
    for (int operand = 0; operand < instruction.operand_count; ++operand) {
      const size_t value = instruction.operands[operand];
      if (value < program.inputs.size()) prepared.readers[value] = i;
    }
  }
  for (const uint8_t output : program.outputs) {
    prepared.writers.push_back(output - program.inputs.size());
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<const PreparedKernel>> KernelCache::Get(const Graph& graph,
                                                                       const Ids& nodes,
                                                                       const Program* program) {
  const Graph::Node& first = graph.nodes[nodes.front()];
  thread_local std::string key;
  key.clear();
  AppendAddress(first.device, key);
  AppendAddress(first.kernel, key);
  key.push_back(static_cast<char>(first.dtype));
  if (program != nullptr) program->AppendKey(key);
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end()) {
      counters_[metrics::Event::kCacheHit].Add();
      found->second.last_use = ++uses_;
      return found->second.kernel;
    }
  }
  counters_[metrics::Event::kCacheMiss].Add();
  OPMUX_ASSIGN_OR_RETURN(auto prepared, Prepare(graph, nodes, program));

  const std::lock_guard lock(mutex_);
  if (entries_.size() >= capacity_) {
    std::vector<uint64_t> ages;
    ages.reserve(entries_.size());
    for (const auto& [unused, entry] : entries_) ages.push_back(entry.last_use);
    const auto middle = ages.begin() + (std::ssize(ages) - 1) / 2;
    std::ranges::nth_element(ages, middle);
    absl::erase_if(entries_, [&](const auto& entry) { return entry.second.last_use <= *middle; });
  }
  return entries_.try_emplace(key, Entry{std::move(prepared), ++uses_}).first->second.kernel;
}

absl::StatusOr<std::shared_ptr<const PreparedKernel>> KernelCache::Prepare(const Graph& graph,
                                                                           const Ids& nodes,
                                                                           const Program* program) {
  const auto prior_of = [&](int node) { return PriorSeconds(graph.nodes[node].def().complexity); };
  double prior = 0;
  for (const int node : nodes) prior += prior_of(node);
  auto prepared = std::make_shared<PreparedKernel>(prior);
  const Graph::Node& first = graph.nodes[nodes.front()];
  prepared->kind = first.kind();
  prepared->device = first.device;
  prepared->gpu = first.gpu;
  prepared->backend = first.kernel->backend;
  prepared->kernel = first.kernel->kernel;
  prepared->throughput = &counters_.Throughput(nodes.size() > 1 ? "fused" : first.def().category);
  for (const int index : nodes) {
    const Graph::Node& node = graph.nodes[index];
    prepared->parts.push_back({node.op->shared_from_this(),
                               &counters_.Op(node.def().name, node.device->name()),
                               prior_of(index) / prior});
  }
  if (program != nullptr) {
    OPMUX_ASSIGN_OR_RETURN(prepared->kernel, first.device->Compile(*program));
    Describe(*program, *prepared);
  }
  return prepared;
}

std::shared_ptr<const PreparedKernel> KernelCache::GetTransfer(Accelerator& gpu,
                                                               Direction direction) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const PreparedKernel>& entry = transfers_[{&gpu, direction}];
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
  const std::lock_guard lock(mutex_);
  entries_.clear();
}

}  // namespace opmux
