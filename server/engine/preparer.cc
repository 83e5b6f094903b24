#include "server/engine/preparer.h"

#include "kernels/core/status.h"
#include "server/engine/overlap.h"

namespace opmux {
namespace {

using metrics::Event;

// A network thread takes on no more than this.
constexpr int64_t kMostQuickBytes = 32 << 10;
constexpr int64_t kMostQuickOps = 1024;
constexpr int64_t kMostQuickWords = 8192;

// Bounds on what each part of a request takes in memory.
constexpr int64_t kBytesPerPlace = 256;
constexpr int64_t kBytesPerExpandedOp = 1024;
constexpr int64_t kBytesPerExpandedWord = 32;

bool NamesAnUnknownOp(const Graph& graph) {
  return std::ranges::any_of(graph.faults,
                             [](const Fault& fault) { return absl::IsNotFound(fault.status); });
}

}  // namespace

Preparer::Preparer(const Parts& parts, const PlanOptions& options)
    : parts_(parts),
      options_(options),
      kernels_(parts.counters),
      plans_(std::clamp<int64_t>(parts.budget.limit() / 16, 8 << 20, 128 << 20)),
      catalog_(parts.registry, *parts.devices.cpu, parts.budget, [this](Catalog::Left left) {
        // Plans that used the cache are made again, which also marks their definitions as in use.
        plans_.Drop([left](const Plan& plan) {
          return left == Catalog::Left::kRegistry || plan.scope.has_extras();
        });
      }) {}

absl::Status Preparer::Accept(Job& job) {
  job.memory_.emplace(parts_.budget, Reservation::kRequest, job.client);
  return Hold(job, job.wire_bytes());
}

absl::Status Preparer::Hold(Job& job, int64_t bytes) {
  return WithRoom(job, static_cast<double>(bytes), [&] { return job.memory_->Hold(bytes); });
}

absl::StatusOr<bool> Preparer::Prepare(Job& job, bool quickly) {
  if (quickly && job.wire_bytes() > kMostQuickBytes) return false;
  if (!job.signature_) OPMUX_RETURN_IF_ERROR(Split(job));
  if (!FindPlan(job)) {
    OPMUX_ASSIGN_OR_RETURN(const bool planned, MakePlan(job, quickly));
    if (!planned) return false;
  }
  OPMUX_RETURN_IF_ERROR(Reserve(job));
  return true;
}

absl::Status Preparer::Split(Job& job) {
  // The copies take the place of the message, but for a moment there are both.
  const int64_t wire = job.wire_bytes() > kMostQuickBytes ? job.wire_bytes() : 0;
  if (wire > 0) OPMUX_RETURN_IF_ERROR(Hold(job, wire + wire / 8));
  Payload& payload = job.bindings_.payload;
  OPMUX_ASSIGN_OR_RETURN(job.signature_, job.Split(payload, parts_.pool));
  if (wire > 0) job.memory_->Drop(wire);
  if (const int64_t places = std::ssize(payload.inputs) + std::ssize(payload.outputs); places > 8) {
    OPMUX_RETURN_IF_ERROR(Hold(job, places * kBytesPerPlace));
  }
  const bool inputs = parts_.regions.Attach(absl::MakeSpan(payload.inputs), false, job.regions_);
  const bool outputs = parts_.regions.Attach(absl::MakeSpan(payload.outputs), true, job.regions_);
  if (!inputs || !outputs) job.signature_ = "";  // The plan will hold their faults.
  return absl::OkStatus();
}

bool Preparer::FindPlan(Job& job) {
  if (job.signature_->empty()) return false;
  std::shared_ptr<const PlannedBatch> planned =
      plans_.Find(*job.signature_, *parts_.registry.snapshot());
  if (planned == nullptr) return false;
  if (const StreamState* stream = job.stream()) {
    std::optional<std::vector<Buffer>> kept = stream->Bind(planned->plan);
    if (!kept) return false;
    job.bindings_.kept = *std::move(kept);
  }
  parts_.counters[Event::kPlanHit].Add();
  parts_.counters[Event::kCacheHit].Add(planned->plan.steps.size());
  job.planned_ = std::move(planned);
  return true;
}

absl::StatusOr<bool> Preparer::MakePlan(Job& job, bool quickly) {
  OPMUX_RETURN_IF_ERROR(job.cancellation_.Check(Clock::now()));
  const uint64_t epoch = plans_.epoch();
  const int64_t held_before = job.memory_->bytes();
  auto planned = std::make_shared<PlannedBatch>();
  Batch& batch = planned->batch;
  const auto hold = [&](int64_t bytes) { return Hold(job, bytes); };
  OPMUX_RETURN_IF_ERROR(job.Decode(job.bindings_.payload, parts_.regions, batch, hold));
  const auto postpone = [&] {
    job.memory_->Drop(job.memory_->bytes() - held_before);
    return false;
  };
  if (quickly && !batch.definitions.empty()) return postpone();
  if (batch.registers) {
    OPMUX_RETURN_IF_ERROR(catalog_.Register(batch.definitions.at(0)));
    batch = {.one_off = true};
  }
  bool cacheable = !batch.one_off && !job.signature_->empty();
  OPMUX_ASSIGN_OR_RETURN(OpScope scope, catalog_.ScopeOf(batch, cacheable));
  batch.definitions.clear();

  const Extent extent = Graph::ExtentOf(batch, scope);
  if (extent.words > 0 && extent.Check().ok()) {
    if (quickly && (extent.ops > kMostQuickOps || extent.words > kMostQuickWords))
      return postpone();
    OPMUX_RETURN_IF_ERROR(
        Hold(job, extent.ops * kBytesPerExpandedOp + extent.words * kBytesPerExpandedWord));
  }
  OPMUX_ASSIGN_OR_RETURN(planned->plan, Plan::Make(batch, std::move(scope), parts_.devices,
                                                   kernels_, options_, job.stream()));
  OPMUX_ASSIGN_OR_RETURN(planned->reply_bytes, job.ReplyBytes(batch, planned->plan));
  if (const StreamState* stream = job.stream()) {
    planned->lasting_bytes = StreamState::LastingBytes(planned->plan);
    job.bindings_.kept = stream->Bind(planned->plan).value();
  }
  parts_.counters[Event::kPlanMiss].Add();
  // A definition that is cached later changes no snapshot.
  if (cacheable && !NamesAnUnknownOp(planned->plan.graph)) {
    const int64_t bytes = job.memory_->bytes() - held_before + std::ssize(*job.signature_) + 1024;
    plans_.Add(*job.signature_, planned, bytes, epoch);
  }
  job.planned_ = std::move(planned);
  return true;
}

absl::Status Preparer::Reserve(Job& job) {
  const PlannedBatch& planned = *job.planned_;
  const Plan& plan = planned.plan;
  parts_.counters[Event::kOpLookup].Add(planned.batch.ops.size());
  OPMUX_ASSIGN_OR_RETURN(job.bindings_.detours, FindDetours(plan, job.bindings_.payload));
  double detoured = 0;
  for (const int output : job.bindings_.detours) {
    const TensorType& type = plan.graph.values[plan.deliveries[output].root].type;
    detoured += static_cast<double>(BufferPool::SizeFor(type.bytes()));
  }
  if (const StreamState* stream = job.stream()) {
    OPMUX_RETURN_IF_ERROR(stream->CheckRoom(planned.batch));
    Reservation& lasting = job.lasting_.emplace(parts_.budget, Reservation::kLasting, job.client);
    if (planned.lasting_bytes > 0) {
      const double bytes = std::min(planned.lasting_bytes, 1e18);
      OPMUX_RETURN_IF_ERROR(
          WithRoom(job, bytes, [&] { return lasting.Hold(static_cast<int64_t>(bytes)); }));
    }
  }
  const double answering = plan.result_bytes + planned.reply_bytes;
  const double need = std::max(plan.peak_bytes + detoured, answering);
  OPMUX_RETURN_IF_ERROR(WithRoom(job, need, [&] { return job.memory_->Need(need); }));
  job.bytes_after_run_ = job.memory_->bytes() + static_cast<int64_t>(answering);
  job.predicted_seconds_ = plan.PredictSeconds(detoured);
  job.ready_ = Clock::now();
  return job.cancellation_.Check(job.ready_);
}

absl::Status Preparer::WithRoom(Job& job, double bytes, absl::FunctionRef<absl::Status()> reserve) {
  absl::Status status = catalog_.WithRoom(bytes, reserve);
  while (absl::IsUnavailable(status) && parts_.displace(job, static_cast<int64_t>(bytes))) {
    status = reserve();
  }
  if (!status.ok()) parts_.counters[Event::kMemoryRefusal].Add();
  return status;
}

void Preparer::ClearCaches() {
  catalog_.ClearCache();
  plans_.Drop([](const Plan&) { return true; });
  kernels_.Clear();
}

}  // namespace opmux
