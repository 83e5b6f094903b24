#include "server/engine/overlap.h"

#include <algorithm>

#include "kernels/core/status.h"

namespace opmux {
namespace {

struct Stretch {
  std::pair<uint64_t, uint64_t> start() const { return {file, begin}; }
  std::pair<uint64_t, uint64_t> finish() const { return {file, end}; }

  uint64_t file;
  uint64_t begin;
  uint64_t end;
  const std::byte* data;
  int output = kNone;
};

// In the order of their addresses.
absl::StatusOr<std::vector<Stretch>> Written(const Graph& graph, const Payload& payload) {
  std::vector<Stretch> written;
  written.reserve(payload.outputs.size());
  for (int i = 0; i < std::ssize(payload.outputs); ++i) {
    const Graph::Output& output = graph.outputs[i];
    if (output.destination != Destination::kShared || output.fault != kNone) continue;
    const Payload::Place& span = payload.outputs[i];
    const int64_t bytes = graph.values[output.value].type.bytes();
    if (bytes > 0)
      written.push_back({span.file, span.offset, span.offset + bytes, span.data.get(), i});
  }
  if (!std::ranges::is_sorted(written, {}, &Stretch::start)) {
    std::ranges::sort(written, {}, &Stretch::start);
  }
  const auto clash = std::ranges::adjacent_find(
      written, [](const Stretch& a, const Stretch& b) { return b.start() < a.finish(); });
  if (clash == written.end()) return written;
  return Invalid("the outputs ", Quote(graph.outputs[clash[0].output].name), " and ",
                 Quote(graph.outputs[clash[1].output].name), " overlap in shared memory");
}

// An input may be overwritten after its last reader, or by it where each element replaces its own.
// A kernel tells that by the address, which differs between two regions of one file.
bool MayOverwrite(const Plan& plan, const Stretch& output, int input, const Stretch& read) {
  const Plan::Delivery& delivery = plan.deliveries[output.output];
  const Plan::Reading& reading = plan.readings[input];
  if (delivery.step == kNone || reading.launch < plan.steps[delivery.step].launch) return true;
  return reading.sole_step == delivery.step &&
         plan.steps[delivery.step].kernel->kind == OpKind::kElementwise &&
         read.data == output.data && read.end == output.end &&
         plan.graph.values[input].type.elements() ==
             plan.graph.values[delivery.root].type.elements();
}

}  // namespace

absl::StatusOr<std::vector<int>> FindDetours(const Plan& plan, const Payload& payload) {
  std::vector<int> detours;
  if (payload.outputs.empty()) return detours;
  OPMUX_ASSIGN_OR_RETURN(const std::vector<Stretch> written, Written(plan.graph, payload));
  if (written.empty()) return detours;
  std::vector<bool> unsafe(payload.outputs.size());
  // Every input could span every output. Past this many pairs, all take the detour.
  int64_t pairs_left = 16 * int64_t{kMaxBatchEntries};
  for (int input = 0; input < std::ssize(payload.inputs) && pairs_left > 0; ++input) {
    const Payload::Place& span = payload.inputs[input];
    if (!span.shared || plan.readings[input].launch == kNone) continue;
    const Stretch read = {span.file, span.offset, span.offset + span.size, span.data.get()};
    if (read.finish() <= written.front().start() || read.start() >= written.back().finish())
      continue;
    for (auto output = std::ranges::upper_bound(written, read.start(), {}, &Stretch::finish);
         output != written.end() && output->start() < read.finish(); ++output, --pairs_left) {
      if (!MayOverwrite(plan, *output, input, read)) unsafe[output->output] = true;
    }
  }
  for (int i = 0; i < std::ssize(unsafe); ++i) {
    if (plan.deliveries[i].step != kNone && (unsafe[i] || pairs_left <= 0)) detours.push_back(i);
  }
  return detours;
}

}  // namespace opmux
