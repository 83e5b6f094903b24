#include "server/engine/stream_state.h"

#include "absl/container/flat_hash_set.h"
#include "kernels/core/status.h"

namespace opmux {
namespace {

constexpr int64_t kBytesPerName = 768;

// Calls visit(output, root, bytes) for each output that is kept. `bytes` is the host memory that it
// is the first to hold.
template <class Visit>
void ForEachKeep(const Plan& plan, Visit visit) {
  absl::flat_hash_set<int> roots;
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const Plan::Output& output = plan.outputs[i];
    if (output.destination != Destination::kKept || output.fault != kNone) continue;
    const int root = plan.values[output.value].root;
    const Plan::Value& value = plan.values[root];
    const bool fresh = value.gpu == nullptr && value.kept == kNone && roots.insert(root).second;
    visit(i, root, fresh ? BufferPool::SizeFor(value.bytes) : 0);
  }
}

}  // namespace

bool StreamState::Fits(const Plan& plan) const {
  return std::ranges::all_of(plan.graph.kept_reads, [&](const Graph::KeptRead& read) {
    const auto found = kept_.find(read.name);
    if (found == kept_.end() || read.value == kNone) {
      return found == kept_.end() && read.value == kNone;
    }
    const Plan::Value& value = plan.values[read.value];
    return found->second.tensor.type == *value.type && found->second.gpu == value.gpu;
  });
}

std::vector<Buffer> StreamState::BuffersFor(const Plan& plan) const {
  std::vector<Buffer> buffers;
  buffers.reserve(plan.graph.kept_reads.size());
  for (const auto& [name, id] : plan.graph.kept_reads) {
    buffers.push_back(id == kNone ? nullptr : kept_.at(name).tensor.buffer);
  }
  return buffers;
}

absl::Status StreamState::CheckRoom(const Batch& batch) const {
  if (kept_.size() + batch.outputs.size() <= kMaxKept) return absl::OkStatus();
  absl::flat_hash_set<absl::string_view> names;
  for (const auto& [name, kept] : kept_) names.insert(name);
  for (const absl::string_view name : batch.release) names.erase(name);
  for (const Batch::Output& output : batch.outputs) {
    if (output.destination == Destination::kKept) names.insert(output.name);
  }
  if (names.size() <= kMaxKept) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("a stream may keep ", kMaxKept, " tensors; release some"));
}

double StreamState::LastingBytes(const Plan& plan) {
  double total = 0;
  ForEachKeep(plan, [&](size_t, int, int64_t bytes) {
    total += static_cast<double>(kBytesPerName + bytes);
  });
  return total;
}

absl::StatusOr<StreamState::Charges> StreamState::ChargeGpus(
    const Plan& plan, GpuShares& shares, const std::shared_ptr<metrics::Client>& client) {
  Charges charges;
  if (plan.gpus.empty()) return charges;
  ForEachKeep(plan, [&](size_t, int root, int64_t) {
    if (plan.values[root].gpu != nullptr && plan.values[root].kept == kNone) charges[root];
  });
  for (auto& [root, charge] : charges) {
    const Plan::Value& value = plan.values[root];
    OPMUX_ASSIGN_OR_RETURN(charge, shares.Take(*value.gpu, client, value.bytes));
  }
  return charges;
}

void StreamState::FailKeepsAfterFault(Outcome& outcome) {
  const Outcome::Result* failed = outcome.FirstFailure();
  if (failed == nullptr) return;
  const absl::Status why = absl::AbortedError(absl::StrCat(
      "the batch keeps and releases nothing, because ", Quote(failed->name), " failed"));
  for (Outcome::Result& result : outcome.results) {
    if (result.destination == Destination::kKept) result.fault.status.Update(why);
  }
}

void StreamState::Commit(const PlannedBatch& planned, const Outcome& outcome, Reservation& lasting,
                         Charges charges) {
  const Plan& plan = planned.plan;
  // All are made before any is replaced, since one may share another's charge.
  std::vector<std::pair<absl::string_view, KeptTensor>> keeps;
  ForEachKeep(plan, [&](size_t output, int root, int64_t bytes) {
    const Plan::Value& value = plan.values[root];
    std::shared_ptr<void>& charge = charges[root];
    if (bytes > 0) charge = lasting.Split(bytes);
    if (value.kept != kNone) charge = kept_.at(plan.graph.kept_reads[value.kept].name).data_charge;
    const Outcome::Result& result = outcome.results[output];
    keeps.push_back(
        {result.name, {result.tensor, value.gpu, lasting.Split(kBytesPerName), charge}});
  });
  kept_.reserve(kept_.size() + keeps.size());
  for (const absl::string_view name : planned.batch->release) kept_.erase(name);
  for (auto& [name, kept] : keeps) kept_.insert_or_assign(std::string(name), std::move(kept));
}

}  // namespace opmux
