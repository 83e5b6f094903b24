#include "server/engine/engine.h"

#include "kernels/core/status.h"
#include "server/engine/guarded.h"

namespace opmux {

using metrics::Event;

Engine::Engine(Registry& registry, Devices devices, metrics::Counters& counters,
               const EngineOptions& options)
    : registry_(registry),
      devices_(std::move(devices)),
      counters_(counters),
      scheduler_(devices_, options.batching, options.threads, options.max_queued, counters),
      pool_(*devices_.cpu),
      budget_(options.memory_budget, pool_,
              {.on_release = [this] { scheduler_.OnMemoryReleased(); },
               .evict = std::bind_front(&Engine::Evict, this)}),
      constants_(*devices_.cpu, budget_),
      executor_(*devices_.cpu, pool_, constants_, counters, options.batching.parallel),
      planner_(devices_, {options.batching.small_elements, options.batching.enabled}, budget_,
               counters),
      catalog_(registry, *devices_.cpu, budget_, {registry, planner_, constants_, budget_},
               [this](Catalog::RemovedFrom from) {
                 // Planning again also marks the definitions that are still in use.
                 DropPlans([from, now = registry_.snapshot()](const Plan& plan) {
                   return from == Catalog::RemovedFrom::kRegistry ? !plan.resolved.AreCurrent(*now)
                                                                  : plan.resolved.has_extras();
                 });
               }),
      plans_(std::clamp<int64_t>(options.memory_budget / 16, 8 << 20, 128 << 20)),
      prepared_(budget_, plans_),
      finder_(registry, planner_.evaluator(), options.threads),
      stacks_({registry, planner_, executor_, pool_, budget_, counters},
              std::clamp<int64_t>(options.memory_budget / 64, 4 << 20, 32 << 20)),
      intake_({registry, catalog_, planner_, plans_, prepared_, finder_, regions_, pool_, budget_,
               counters, options.batching.adaptive, std::bind_front(&Engine::Displace, this),
               std::bind_front(&Engine::OpenUpload, this)}),
      runner_(executor_, stacks_, finder_, counters, options.batching,
              std::bind_front(&Engine::Answer, this)),
      workers_(scheduler_, *this, devices_, options.threads) {}

Engine::~Engine() { Drain(Time::max()); }

Engine::JobHandle Engine::Submit(Request request, Caller caller, Submitter submitter) {
  JobHandle job = NewJob(std::move(caller));
  job->request = std::move(request);
  Start(job, submitter);
  return job;
}

Engine::JobHandle Engine::Submit(Decoder& decoder, Caller caller, Submitter submitter) {
  JobHandle job = NewJob(std::move(caller));
  job->decoder = &decoder;
  Start(job, submitter);
  return job;
}

Engine::JobHandle Engine::NewJob(Caller caller) {
  if (caller.client == nullptr) caller.client = clients_.Named("");
  return std::make_shared<Job>(budget_, std::move(caller));
}

void Engine::Start(const JobHandle& job, Submitter submitter) {
  ++unanswered_;  // Before the check, so that Drain either sees this job or refuses it.
  job->client->requests.Add();
  ++job->client->unanswered;
  if (job->stream != nullptr && job->stream->aborted) {
    if (!job->flags().resumes) {
      return Answer(*job, absl::AbortedError("an earlier batch that keeps, releases or writes "
                                             "shared memory failed; set resume"));
    }
    job->stream->aborted = false;
  }
  if (draining_) return Answer(*job, RefusedForNow("the daemon is shutting down"));
  if (absl::Status status = intake_.Accept(*job); !status.ok()) return Answer(*job, status);
  Advance(job, submitter);
}

void Engine::PlanAndSchedule(const std::shared_ptr<Ticket>& ticket) {
  Advance(std::static_pointer_cast<Job>(ticket), Submitter::kWorker);
}

void Engine::Advance(const JobHandle& job, Submitter submitter) {
  using enum Intake::Progress;
  const absl::StatusOr<Intake::Progress> progress =
      Guarded([&] { return intake_.Advance(*job, submitter == Submitter::kWorker); });
  if (!progress.ok()) return Answer(*job, job->memory.Settle(progress.status()));
  if (*progress == kDone) return Answer(*job, Outcome());
  if (*progress == kNeedsWorker) job->priority = ClampPriority(job->flags().priority);
  Tasks run_here;
  const auto queue = [&] {
    return *progress == kReady ? scheduler_.Schedule(job, submitter, run_here)
                               : scheduler_.QueueForPlanning(job);
  };
  absl::Status status = queue();
  while (!status.ok() && Displace(*job, std::nullopt)) status = queue();
  if (!status.ok()) {
    counters_[Event::kQueueRefusal].Add();
    return Answer(*job, std::move(status));
  }
  for (const Task& task : run_here) Run(task);
}

bool Engine::Poll(bool more_ready) {
  Tasks run_here;
  const bool again = scheduler_.Poll(more_ready, run_here);
  for (const Task& task : run_here) Run(task);
  return again;
}

bool Engine::Displace(Job& newcomer, std::optional<int64_t> bytes) {
  const std::shared_ptr<Ticket> ticket = scheduler_.Displace(newcomer, bytes);
  if (ticket == nullptr) return false;
  counters_[Event::kDisplaced].Add();
  Job& displaced = JobOf(*ticket);
  displaced.admitted = {};
  displaced.memory.Shrink(0);
  displaced.kept_memory.reset();
  Answer(displaced, RefusedForNow("the daemon is full, and gave this batch's place to a more "
                                  "urgent one or a lighter client"));
  return true;
}

// Makes the reply before it changes the stream, since making the reply can fail too.
absl::Status Engine::Conclude(Job& job, Outcome& outcome) {
  if (job.progress) {
    job.responder->EncodeProgress(*job.progress);
    return absl::OkStatus();
  }
  const bool sound = outcome.FirstFailure() == nullptr;
  for (size_t i = 0; !sound && i < outcome.results.size(); ++i) {
    const absl::Status& status = outcome.results[i].fault.status;
    if (!status.ok()) counters_.result_errors[static_cast<size_t>(status.code())].Add();
  }
  if (auto* request = std::get_if<BatchRequest>(&*job.request);
      request != nullptr && !request->handle.empty()) {
    outcome.prepared =
        sound && job.admitted.planned->reusable &&
        job.admitted.planned->plan.graph.assumed_inputs.empty() &&
        prepared_.Add(job.client, request->handle,
                      std::make_shared<PreparedCall>(job.admitted.planned,
                                                     std::move(request->payload), regions_),
                      job.epoch, Clock::now());
  }
  if (job.stream != nullptr) StreamState::FailKeepsAfterFault(outcome);
  OPMUX_RETURN_IF_ERROR(job.responder->Encode(outcome));
  if (job.stream != nullptr && sound) {
    job.stream->Commit(*job.admitted.planned, outcome, *job.kept_memory,
                       std::move(job.kept_on_gpus));
  }
  return absl::OkStatus();
}

void Engine::Answer(Job& job, absl::StatusOr<Outcome> outcome) {
  const absl::Status status =
      outcome.ok() ? Guarded([&] { return Conclude(job, *outcome); }) : outcome.status();
  if (job.stream != nullptr && (!status.ok() || outcome->FirstFailure() != nullptr)) {
    job.stream->aborted |= job.flags().mutates;
    job.stream->upload.reset();
  }
  // A handle that this batch did not get must not go on meaning an older one.
  if (const auto* request = job.request ? std::get_if<BatchRequest>(&*job.request) : nullptr;
      request != nullptr && !request->handle.empty() && !(status.ok() && outcome->prepared)) {
    prepared_.Erase(job.client, request->handle);
  }
  // These go now, so that a client that waits for its region does not wait for an unread reply too.
  job.admitted = {};
  job.kept_on_gpus.clear();
  job.request.reset();
  job.decoder = nullptr;
  --job.client->unanswered;
  if (job.model != nullptr) --job.model->unanswered;
  std::exchange(job.responder, nullptr)->Send(status);
  if (--unanswered_ == 0 && draining_) {
    const std::lock_guard lock(drain_mutex_);
    drained_.notify_all();
  }
}

void Engine::Cancel(Job& job) {
  job.cancellation.Cancel();
  if (const std::shared_ptr<Ticket> withdrawn = scheduler_.Withdraw(job)) {
    Answer(job, job.cancellation.Check(Clock::now()));
  }
}

bool Engine::Drain(Time deadline) {
  draining_ = true;
  scheduler_.Drain();
  std::unique_lock lock(drain_mutex_);
  return drained_.wait_until(lock, deadline, [this] { return unanswered_ == 0; });
}

void Engine::Tidy(bool idle) {
  prepared_.DropIdle(Clock::now());
  if (idle) pool_.Clear();
}

// A cached definition is lasting memory, which shrinks the largest request that the budget takes,
// so dropping one can cure RESOURCE_EXHAUSTED. Dropping the others can cure only UNAVAILABLE.
bool Engine::Evict(const absl::Status& refusal) {
  if (absl::IsResourceExhausted(refusal)) return catalog_.EvictOldest();
  return constants_.Evict(*devices_.cpu) || prepared_.EvictOne();
}

void Engine::DropPlans(absl::FunctionRef<bool(const Plan&)> which) {
  plans_.Drop(which);
  prepared_.Drop(which);
  stacks_.DropPlans(which);
}

void Engine::ClearCaches() {
  catalog_.ClearCache();
  DropPlans([](const Plan&) { return true; });
  planner_.ClearKernels();
  constants_.Evict(*devices_.cpu);
  pool_.Clear();
  for (Accelerator* gpu : devices_.gpus) {
    gpu->DropCompiledKernels();
    gpu->Trim(Time::max());
  }
}

metrics::Gauges Engine::ReadGauges() const {
  metrics::Gauges gauges = {.clients = clients_.Heaviest(),
                            .queued_requests = scheduler_.queued(),
                            .registered_ops = std::ssize(registry_.snapshot()->List()),
                            .open_streams = open_streams_,
                            .shared_regions = regions_.count()};
  const auto add = [&](Accelerator* gpu, int64_t used, int64_t limit) {
    const Device& device = devices_[gpu];
    gauges.devices.push_back({device.name(), device.description(), device.healthy(),
                              device.Utilization(Clock::now()), used, limit,
                              scheduler_.queued(gpu)});
  };
  add(nullptr, budget_.used(), budget_.limit());
  for (Accelerator* gpu : devices_.gpus) add(gpu, gpu->memory_used(), gpu->memory_limit());
  return gauges;
}

}  // namespace opmux
