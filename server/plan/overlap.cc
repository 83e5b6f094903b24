#include "server/plan/overlap.h"

#include <algorithm>

#include "kernels/core/status.h"

namespace opmux {
namespace {

struct ByteRange {
  std::pair<uint64_t, uint64_t> start() const { return {file, begin}; }
  std::pair<uint64_t, uint64_t> finish() const { return {file, end}; }

  uint64_t file;
  uint64_t begin;
  uint64_t end;
  const std::byte* data;
  int output = kNone;
};

// The bytes that the outputs will cover, in the order of their addresses.
absl::StatusOr<std::vector<ByteRange>> Written(const Plan& plan, const Payload& payload) {
  std::vector<ByteRange> written;
  written.reserve(payload.outputs.size());
  for (int i = 0; i < std::ssize(payload.outputs); ++i) {
    const Plan::Output& output = plan.outputs[i];
    if (output.destination != Destination::kShared || output.fault != kNone) continue;
    const Payload::Place& span = payload.outputs[i];
    const int64_t bytes = plan.values[output.value].bytes;
    if (bytes > 0)
      written.push_back({span.file, span.offset, span.offset + bytes, span.data.get(), i});
  }
  if (!std::ranges::is_sorted(written, {}, &ByteRange::start)) {
    std::ranges::sort(written, {}, &ByteRange::start);
  }
  const auto clash = std::ranges::adjacent_find(
      written, [](const ByteRange& a, const ByteRange& b) { return b.start() < a.finish(); });
  if (clash == written.end()) return written;
  return Invalid("the outputs ", Quote(plan.outputs[clash[0].output].name), " and ",
                 Quote(plan.outputs[clash[1].output].name), " overlap in shared memory");
}

// An input may be overwritten after its last reader, or by it where each element replaces its own.
// A kernel tells that by the address, which differs between two regions of one file.
bool MayOverwrite(const Plan& plan, const ByteRange& output, int input, const ByteRange& read) {
  const Plan::Output& wanted = plan.outputs[output.output];
  const Plan::Reading& reading = plan.readings[input];
  if (wanted.step == kNone || reading.launch < plan.steps[wanted.step].launch) return true;
  return reading.sole_step == wanted.step &&
         plan.steps[wanted.step].kernel->kind == OpKind::kElementwise && read.data == output.data &&
         read.end == output.end &&
         plan.values[input].type->elements() == plan.values[wanted.value].type->elements();
}

}  // namespace

absl::StatusOr<std::vector<int>> FindStagedOutputs(const Plan& plan, const Payload& payload) {
  std::vector<int> staged;
  if (payload.outputs.empty()) return staged;
  OPMUX_ASSIGN_OR_RETURN(const std::vector<ByteRange> written, Written(plan, payload));
  if (written.empty()) return staged;
  std::vector<bool> unsafe(payload.outputs.size());
  // Every input could span every output. Past this many pairs, all outputs are staged.
  int64_t pairs_left = 16 * int64_t{kMaxBatchEntries};
  for (int input = 0; input < std::ssize(payload.inputs) && pairs_left > 0; ++input) {
    const Payload::Place& span = payload.inputs[input];
    if (!span.shared || plan.readings[input].launch == kNone) continue;
    const ByteRange read = {span.file, span.offset, span.offset + span.size, span.data.get()};
    if (read.finish() <= written.front().start() || read.start() >= written.back().finish())
      continue;
    for (auto output = std::ranges::upper_bound(written, read.start(), {}, &ByteRange::finish);
         output != written.end() && output->start() < read.finish(); ++output, --pairs_left) {
      if (!MayOverwrite(plan, *output, input, read)) unsafe[output->output] = true;
    }
  }
  for (int i = 0; i < std::ssize(unsafe); ++i) {
    if (plan.outputs[i].step != kNone && (unsafe[i] || pairs_left <= 0)) staged.push_back(i);
  }
  return staged;
}

}  // namespace opmux
