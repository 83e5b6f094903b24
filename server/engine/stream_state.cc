#include "server/engine/stream_state.h"

#include "absl/container/flat_hash_set.h"
#include "kernels/core/status.h"

namespace opmux {
namespace {

constexpr int64_t kBytesPerName = 768;

// Calls visit(output, root, bytes) for each keep, with the host memory that it is the first to
// hold.
template <class Visit>
void ForEachKeep(const Plan& plan, Visit visit) {
  absl::flat_hash_set<int> roots;
  for (size_t i = 0; i < plan.graph.outputs.size(); ++i) {
    const Graph::Output& output = plan.graph.outputs[i];
    if (output.destination != Destination::kKept || output.fault != kNone) continue;
    const int root = plan.deliveries[i].root;
    const Graph::Value& value = plan.graph.values[root];
    const bool fresh = value.gpu == nullptr && value.kept == kNone && roots.insert(root).second;
    visit(i, root, fresh ? BufferPool::SizeFor(value.type.bytes()) : 0);
  }
}

}  // namespace

const KeptTensor* StreamState::Find(absl::string_view name) const {
  const auto found = kept_.find(name);
  return found == kept_.end() ? nullptr : &found->second;
}

std::optional<std::vector<Buffer>> StreamState::Bind(const Plan& plan) const {
  std::vector<Buffer> buffers;
  buffers.reserve(plan.graph.kept_reads.size());
  for (const auto& [name, id] : plan.graph.kept_reads) {
    const KeptTensor* kept = Find(name);
    if ((kept == nullptr) != (id == kNone)) return std::nullopt;
    buffers.push_back(kept == nullptr ? nullptr : kept->tensor.buffer);
    if (kept == nullptr) continue;
    const Graph::Value& value = plan.graph.values[id];
    if (kept->tensor.type != value.type || kept->gpu != value.gpu) return std::nullopt;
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

bool StreamState::Conclude(Outcome& outcome) {
  const auto failed = std::ranges::find_if(
      outcome.results, [](const Outcome::Result& result) { return !result.fault.status.ok(); });
  if (failed == outcome.results.end()) return true;
  const absl::Status why = absl::AbortedError(absl::StrCat(
      "the batch keeps and releases nothing, because ", Quote(failed->name), " failed"));
  for (Outcome::Result& result : outcome.results) {
    if (result.destination == Destination::kKept) result.fault.status.Update(why);
  }
  return false;
}

void StreamState::Commit(const Batch& batch, const Plan& plan, const Outcome& outcome,
                         Reservation& lasting) {
  // All are made before any is replaced, since one may share another's charge.
  std::vector<std::pair<absl::string_view, KeptTensor>> keeps;
  absl::flat_hash_map<int, std::shared_ptr<Reservation>> charges;
  ForEachKeep(plan, [&](size_t output, int root, int64_t bytes) {
    const Graph::Value& value = plan.graph.values[root];
    std::shared_ptr<Reservation>& charge = charges[root];
    if (bytes > 0) charge = lasting.Split(bytes);
    if (value.kept != kNone) charge = Find(plan.graph.kept_reads[value.kept].name)->data_charge;
    const Outcome::Result& result = outcome.results[output];
    keeps.push_back(
        {result.name, {result.tensor, value.gpu, lasting.Split(kBytesPerName), charge}});
  });
  kept_.reserve(kept_.size() + keeps.size());
  for (const absl::string_view name : batch.release) kept_.erase(name);
  for (auto& [name, kept] : keeps) kept_.insert_or_assign(std::string(name), std::move(kept));
}

}  // namespace opmux
