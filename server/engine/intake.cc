#include "server/engine/intake.h"

#include "kernels/core/status.h"
#include "server/graph/builder.h"

namespace opmux {
namespace {

using metrics::Event;

// A network thread plans no larger a graph than this.
constexpr ExpandedSize kLargestQuickGraph = {.ops = 1024, .words = 8192};

// A proof for stacking builds a graph several times, so there it takes only this many ops.
constexpr int64_t kMostQuickToProve = 64;

// Bounds on the memory that the parts of an expanded composite take in a plan.
constexpr int64_t kBytesPerExpandedOp = 1024;
constexpr int64_t kBytesPerExpandedWord = 32;

bool NamesAnUnknownOp(const Graph& graph) {
  return std::ranges::any_of(graph.faults,
                             [](const Fault& fault) { return absl::IsNotFound(fault.status); });
}

int64_t DataBytes(const Payload& payload) {
  uint64_t bytes = 0;
  for (const Payload::Place& place : payload.inputs) bytes += place.data_size;
  return static_cast<int64_t>(bytes);
}

int64_t DataBytes(const Request& request) {
  if (const auto* run = std::get_if<BatchRequest>(&request)) return DataBytes(run->payload);
  if (const auto* add = std::get_if<RegisterRequest>(&request)) return BytesOf(add->definition);
  if (const auto* load = std::get_if<LoadRequest>(&request))
    return static_cast<int64_t>(load->size);
  uint64_t bytes = 0;
  for (const PreparedRequest::Data& data : std::get<PreparedRequest>(request).data)
    bytes += data.size;
  return static_cast<int64_t>(bytes);
}

const std::byte* ElementsOf(const BatchRequest& request, int input) {
  const Buffer& typed_out = request.batch->inputs[input].tensor->buffer;
  return typed_out != nullptr || request.payload.inputs.empty()
             ? typed_out.get()
             : request.payload.inputs[input].data.get();
}

// The request's own elements of the inputs that decided the plan's shapes, and the plan's.
std::pair<std::string, std::string> AssumedBytes(const Plan& plan, const BatchRequest& request) {
  std::pair<std::string, std::string> both;
  for (const auto& [input, bytes] : plan.graph.assumed_inputs) {
    if (bytes.empty()) continue;
    both.first.append(reinterpret_cast<const char*>(ElementsOf(request, input)), bytes.size());
    both.second += bytes;
  }
  return both;
}

// Each choice of such elements has a plan of its own, beside the last one under the plain key.
std::string KeyWith(absl::string_view key, absl::string_view elements) {
  return absl::StrCat("\xFF", elements.size(), ":", elements, key);
}

absl::Status CheckHandle(absl::string_view handle) {
  if (handle.size() == PreparedCalls::kHandleBytes) return absl::OkStatus();
  return Invalid("a handle has ", PreparedCalls::kHandleBytes, " bytes, not ", handle.size());
}

}  // namespace

class Intake::Decoding final : public Decoder::Context {
 public:
  Decoding(Intake& intake, Job& job) : intake_(intake), job_(job) {}

  absl::Status Charge(int64_t bytes) override { return intake_.Charge(job_, bytes); }
  void Refund(int64_t bytes) override { job_.memory.Drop(bytes); }
  BufferPool& pool() override { return intake_.parts_.pool; }
  const Regions& regions() override { return intake_.parts_.regions; }

  std::shared_ptr<const Batch> Recall(absl::string_view key) override {
    job_.admitted.planned = intake_.parts_.plans.Find(key);
    return job_.admitted.planned == nullptr ? nullptr : job_.admitted.planned->batch;
  }

 private:
  Intake& intake_;
  Job& job_;
};

absl::Status Intake::Accept(Job& job) {
  job.epoch = parts_.plans.epoch();
  return Charge(job, job.request ? DataBytes(*job.request) : job.decoder->size());
}

absl::StatusOr<Intake::Progress> Intake::Advance(Job& job, bool on_worker) {
  if (!job.request) {
    if (!on_worker && job.decoder->size() > Decoder::kSmallBytes) return Progress::kNeedsWorker;
    if (on_worker) OPMUX_RETURN_IF_ERROR(job.cancellation.Check(Clock::now()));
    Decoding context(*this, job);
    OPMUX_ASSIGN_OR_RETURN(job.request, job.decoder->Decode(context));
  }
  return std::visit([&](auto& request) { return Admit(job, request, on_worker); }, *job.request);
}

absl::StatusOr<Intake::Progress> Intake::Admit(Job& job, BatchRequest& request, bool on_worker) {
  if (!request.handle.empty()) {
    if (job.stream != nullptr) return Invalid("prepare needs ExecuteBatch, not a stream");
    OPMUX_RETURN_IF_ERROR(CheckHandle(request.handle));
  }
  job.priority = ClampPriority(request.batch->priority);
  if (!ReusePlan(job, request)) {
    OPMUX_ASSIGN_OR_RETURN(const bool planned, MakePlan(job, request, on_worker));
    if (!planned) return Progress::kNeedsWorker;
  }
  Admitted& admitted = job.admitted;
  OPMUX_ASSIGN_OR_RETURN(admitted.bindings,
                         Bindings::Take(admitted.planned->plan, request.payload));
  if (job.stream != nullptr)
    admitted.bindings.kept = job.stream->BuffersFor(admitted.planned->plan);
  return Reserve(job);
}

absl::StatusOr<Intake::Progress> Intake::Admit(Job& job, PreparedRequest& request, bool on_worker) {
  OPMUX_RETURN_IF_ERROR(CheckHandle(request.handle));
  job.priority = ClampPriority(request.priority);
  const std::shared_ptr<const PreparedCall> call =
      parts_.prepared.Find(job.client, request.handle, Clock::now());
  if (call == nullptr) return UnknownHandle();
  if (!call->planned()->IsCurrent(*parts_.registry.snapshot())) {
    parts_.prepared.Erase(job.client, request.handle);
    return UnknownHandle();
  }
  if (!on_worker && call->places() > kLargestQuickGraph.words) return Progress::kNeedsWorker;
  // A run has a copy of the bindings, which a long queue of runs would multiply.
  if (call->places() > 64)
    OPMUX_RETURN_IF_ERROR(Charge(job, call->places() * int64_t{sizeof(Buffer)}));
  Admitted& admitted = job.admitted;
  admitted.planned = call->planned();
  OPMUX_ASSIGN_OR_RETURN(admitted.bindings, call->Bind(request, parts_.regions, admitted.regions));
  NotePlanHit(admitted.planned->plan);
  return Reserve(job);
}

// A definition can hold large constants, which take long to copy.
absl::StatusOr<Intake::Progress> Intake::Admit(Job& job, RegisterRequest& request, bool on_worker) {
  if (!on_worker) return Progress::kNeedsWorker;
  OPMUX_RETURN_IF_ERROR(job.cancellation.Check(Clock::now()));
  OPMUX_RETURN_IF_ERROR(parts_.catalog.Register(request.definition));
  return Progress::kDone;
}

absl::StatusOr<Intake::Progress> Intake::Admit(Job& job, LoadRequest& request, bool on_worker) {
  if (!on_worker) return Progress::kNeedsWorker;
  OPMUX_RETURN_IF_ERROR(job.cancellation.Check(Clock::now()));
  std::unique_ptr<ModelUpload>& upload = job.stream->upload;
  if (request.header) {
    upload.reset();
    upload = parts_.open_upload();
    OPMUX_ASSIGN_OR_RETURN(job.progress, upload->Begin(*std::move(request.header)));
  } else if (upload != nullptr) {
    OPMUX_ASSIGN_OR_RETURN(job.progress, upload->Append({request.piece.get(), request.size}));
  } else {
    return absl::AbortedError("no model is being loaded; send a header first");
  }
  if (job.progress->published) upload.reset();
  return Progress::kDone;
}

bool Intake::ReusePlan(Job& job, const BatchRequest& request) {
  std::shared_ptr<const PlannedBatch>& planned = job.admitted.planned;
  if (planned == nullptr && !request.key.empty()) planned = parts_.plans.Find(request.key);
  if (planned != nullptr && !planned->plan.graph.assumed_inputs.empty()) {
    const auto [given, assumed] = AssumedBytes(planned->plan, request);
    if (given != assumed) {
      const PlanCache::Planned other = parts_.plans.Find(KeyWith(request.key, given));
      if (other == nullptr) return false;
      if (const auto both = AssumedBytes(other->plan, request); both.first != both.second)
        return false;
      planned = other;
    }
  }
  if (planned == nullptr || !planned->IsCurrent(*parts_.registry.snapshot())) return false;
  if (job.stream != nullptr && !job.stream->Fits(planned->plan)) return false;
  NotePlanHit(planned->plan);
  return true;
}

void Intake::NotePlanHit(const Plan& plan) {
  parts_.catalog.Refresh(plan.resolved);
  parts_.counters[Event::kPlanHit].Add();
  parts_.counters[Event::kCacheHit].Add(plan.steps.size());
}

absl::StatusOr<bool> Intake::MakePlan(Job& job, BatchRequest& request, bool on_worker) {
  const Batch& batch = *request.batch;
  if (!on_worker && !batch.definitions.empty()) return false;
  OPMUX_RETURN_IF_ERROR(job.cancellation.Check(Clock::now()));
  job.epoch = parts_.plans.epoch();
  auto planned = std::make_shared<PlannedBatch>();
  planned->batch = request.batch;
  planned->reusable = request.reusable;
  OPMUX_ASSIGN_OR_RETURN(const OpScope scope, parts_.catalog.ScopeOf(batch, planned->reusable));

  const ExpandedSize size = ExpandedSizeOf(batch, scope);
  planned->call = ModelCall::Of(batch, scope, parts_.counters);
  if (planned->call != nullptr && size.ops > kMostQuickToProve && !on_worker) return false;
  if (size.words > 0 && size.Check().ok()) {
    const bool large = size.has_models || size.ops > kLargestQuickGraph.ops ||
                       size.words > kLargestQuickGraph.words;
    if (large && !on_worker) return false;
    OPMUX_RETURN_IF_ERROR(
        Charge(job, size.ops * kBytesPerExpandedOp + size.words * kBytesPerExpandedWord));
  }
  const KeptTensors* kept = job.stream == nullptr ? nullptr : &job.stream->kept();
  const ReadInput read_input = [&request](int input) { return ElementsOf(request, input); };
  OPMUX_ASSIGN_OR_RETURN(planned->plan, parts_.planner.MakePlan(batch, scope, kept, read_input));
  const Graph& graph = planned->plan.graph;
  // An imported model can have many more ops than nodes.
  const int64_t unforeseen =
      size.has_models ? std::max<int64_t>(std::ssize(graph.values) - size.ops, 0) : 0;
  if (const int64_t more = graph.literal_bytes + unforeseen * kBytesPerExpandedOp / 4; more > 0)
    OPMUX_RETURN_IF_ERROR(Charge(job, more));
  OPMUX_ASSIGN_OR_RETURN(planned->reply_bytes, job.responder->ReplyBytes(batch, planned->plan));
  if (job.stream != nullptr) planned->lasting_bytes = StreamState::LastingBytes(planned->plan);
  parts_.counters[Event::kPlanMiss].Add();
  // A lone caller's plan is examined after its first run instead.
  if (planned->call != nullptr && (planned->call->counters->unanswered > 0 || batch.explain ||
                                   !parts_.adaptive || parts_.finder.MayRunInSlices(*planned))) {
    parts_.finder.Examine(*planned);
  }

  // Beyond its data, which the pool rounds up by at most an eighth, the job has been charged only
  // for parsing and planning. A batch that was recalled from a stale plan has not been charged
  // again.
  const std::shared_ptr<const PlannedBatch>& stale = job.admitted.planned;
  const int64_t data = DataBytes(request.payload);
  planned->own_bytes = std::max(std::max<int64_t>(job.memory.bytes() - data - data / 8, 0) + 4096,
                                stale == nullptr ? 0 : stale->own_bytes);
  // Caching a definition changes no snapshot of the registry, so such a plan would never go stale.
  planned->reusable &= !NamesAnUnknownOp(graph);
  if (planned->reusable && !request.key.empty()) {
    if (!graph.assumed_inputs.empty()) {
      parts_.plans.Add(KeyWith(request.key, AssumedBytes(planned->plan, request).second), planned,
                       job.epoch);
    }
    parts_.plans.Add(std::move(request.key), planned, job.epoch);
  }
  job.admitted.planned = std::move(planned);
  return true;
}

absl::StatusOr<Intake::Progress> Intake::Reserve(Job& job) {
  Admitted& admitted = job.admitted;
  const PlannedBatch& planned = *admitted.planned;
  const Plan& plan = planned.plan;
  parts_.counters[Event::kOpLookup].Add(planned.batch->ops.size());
  if (job.stream != nullptr) {
    OPMUX_RETURN_IF_ERROR(job.stream->CheckRoom(*planned.batch));
    Reservation& kept = job.kept_memory.emplace(parts_.budget, Reservation::kLasting, job.client);
    if (planned.lasting_bytes > 0) {
      const double bytes = std::min(planned.lasting_bytes, 1e18);
      OPMUX_RETURN_IF_ERROR(
          MakeRoomFor(job, bytes, [&] { return kept.Hold(static_cast<int64_t>(bytes)); }));
      OPMUX_ASSIGN_OR_RETURN(job.kept_on_gpus,
                             StreamState::ChargeGpus(plan, *gpu_shares_, job.client));
    }
  }
  const double answering = plan.result_bytes + planned.reply_bytes;
  const double need = std::max(plan.peak_bytes + admitted.bindings.staged_bytes, answering);
  OPMUX_RETURN_IF_ERROR(MakeRoomFor(job, need, [&] { return job.memory.Need(need); }));
  admitted.bytes_after_run = job.memory.bytes() + static_cast<int64_t>(answering);
  const Time now = Clock::now();
  OPMUX_RETURN_IF_ERROR(job.cancellation.Check(now));
  job.work = {.gpu = plan.main_gpu(),
              .ops = plan.ops,
              .small = plan.small_tensors,
              .flush = planned.batch->flush,
              .seconds = plan.PredictSeconds(admitted.bindings.staged_bytes),
              .gpu_bytes = plan.gpus.empty() ? 0 : plan.gpus.front().peak_bytes,
              .ready = now};
  if (const ModelCall* call = planned.call.get()) {
    ++(job.model = call->counters)->unanswered;
    if (const ModelCall::Verdict* verdict = call->verdict(); verdict != nullptr && verdict->kind) {
      job.work->stackable = {verdict->kind->cost.get(), verdict->rows,
                             ScalarsOf(planned, admitted.bindings), job.cancellation.deadline(),
                             std::ssize(plan.graph.values) <= 2 * kMostQuickToProve};
    }
  }
  return Progress::kReady;
}

absl::Status Intake::Charge(Job& job, int64_t bytes) {
  return MakeRoomFor(job, static_cast<double>(bytes), [&] { return job.memory.Hold(bytes); });
}

absl::Status Intake::MakeRoomFor(Job& job, double bytes,
                                 absl::FunctionRef<absl::Status()> reserve) {
  absl::Status status = reserve();
  if (status.ok()) return status;
  job.priority = ClampPriority(job.flags().priority);
  while (absl::IsUnavailable(status) && parts_.displace(job, static_cast<int64_t>(bytes))) {
    status = reserve();
  }
  if (!status.ok()) parts_.counters[Event::kMemoryRefusal].Add();
  return status;
}

}  // namespace opmux
