#include "server/engine/engine.h"

#include <new>

#include "kernels/core/status.h"

namespace opmux {
namespace {

using metrics::Event;

// A larger request is decoded and planned on a worker, so that it holds up no network thread.
constexpr int64_t kMostBytesInline = 32 << 10;

// Turns an exception into a status, so that no request can end the process.
absl::Status Guarded(absl::FunctionRef<absl::Status()> action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the system is out of memory; lower --memory_budget");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace

Engine::Engine(const Registry& registry, Devices devices, metrics::Counters& counters,
               const EngineOptions& options)
    : registry_(registry),
      devices_(std::move(devices)),
      counters_(counters),
      plan_options_{options.batching.small_elements, options.batching.enabled},
      cache_(counters),
      pool_(*devices_.cpu),
      budget_(options.memory_budget, pool_, [this] { scheduler_.OnMemoryReleased(); }),
      executor_(*devices_.cpu, pool_, counters, options.batching.parallel),
      scheduler_(*this, devices_, options.batching, options.threads, options.max_queued, counters) {
}

Engine::~Engine() { Drain(Time::max()); }

void Engine::Submit(std::shared_ptr<Job> job, Caller caller) {
  ++unanswered_;  // Before the check, so that Drain either sees this job or refuses it.
  if (draining_) {
    return Finish(*job,
                  absl::UnavailableError("the daemon is shutting down; nothing ran, so try again"));
  }
  absl::Status status = CountRefusal(job->memory_.emplace(budget_).Hold(job->wire_bytes()));
  if (status.ok() && job->wire_bytes() <= kMostBytesInline) return PrepareAndSchedule(job, caller);
  if (status.ok()) status = scheduler_.PrepareLater(job);
  if (!status.ok()) Finish(*job, std::move(status));
}

void Engine::PrepareAndSchedule(const std::shared_ptr<Job>& job, Caller caller) {
  absl::Status status = Guarded([&] { return FindPlan(*job); });
  if (status.ok()) status = Reserve(*job);
  if (status.ok()) status = scheduler_.Schedule(job, caller);
  if (!status.ok()) Finish(*job, std::move(status));
}

absl::Status Engine::FindPlan(Job& job) {
  std::shared_ptr<const RegistrySnapshot> registry = registry_.snapshot();
  thread_local std::string signature;
  signature.clear();
  InputData data;
  const bool cacheable = job.wire_bytes() <= kMostBytesInline && job.Split(signature, data);
  if (cacheable) job.planned_ = plans_.Find(signature, *registry);
  if (job.planned_ != nullptr) {
    job.data_ = std::move(data);
    counters_[Event::kCacheHit].Add(job.planned_->plan.steps.size());
    return absl::OkStatus();
  }
  OPMUX_RETURN_IF_ERROR(DecodeAndPlan(job, std::move(registry)));
  if (cacheable) {
    plans_.Add(signature, job.planned_, job.memory_->bytes() + std::ssize(signature) + 1024);
  }
  return absl::OkStatus();
}

absl::Status Engine::DecodeAndPlan(Job& job, std::shared_ptr<const RegistrySnapshot> registry) {
  OPMUX_RETURN_IF_ERROR(job.cancellation_.Check(Clock::now()));
  auto planned = std::make_shared<PlannedBatch>();
  OPMUX_RETURN_IF_ERROR(CountRefusal(job.Decode(planned->batch, *job.memory_)));
  OPMUX_ASSIGN_OR_RETURN(planned->plan, Plan::Make(planned->batch, std::move(registry), devices_,
                                                   cache_, plan_options_));
  OPMUX_ASSIGN_OR_RETURN(planned->reply_bytes, job.ReplyBytes(planned->batch, planned->plan));
  job.planned_ = std::move(planned);
  return absl::OkStatus();
}

absl::Status Engine::Reserve(Job& job) {
  const Plan& plan = job.planned_->plan;
  counters_[Event::kOpLookup].Add(job.batch().ops.size());
  const double answering = plan.result_bytes + job.planned_->reply_bytes;
  OPMUX_RETURN_IF_ERROR(CountRefusal(job.memory_->Need(std::max(plan.peak_bytes, answering))));
  job.bytes_after_run_ = job.memory_->bytes() + static_cast<int64_t>(answering);
  job.predicted_seconds_ = plan.PredictSeconds();
  job.ready_ = Clock::now();
  return job.cancellation_.Check(job.ready_);
}

absl::Status Engine::CountRefusal(absl::Status status) {
  if (absl::IsResourceExhausted(status) || absl::IsUnavailable(status)) {
    counters_[Event::kMemoryRefusal].Add();
  }
  return status;
}

void Engine::Run(const Task& task) {
  const Time start = Clock::now();
  std::vector<Execution> executions;
  const absl::Status status = Guarded([&] {
    executions.reserve(task.jobs.size());
    for (const std::shared_ptr<Job>& job : task.jobs) {
      const Plan& plan = job->planned_->plan;
      const Duration queued = start - job->ready_;
      executions.emplace_back(plan, job->batch(), job->cancellation_, std::move(job->data_))
          .SetWait(queued, task.group_size);
      counters_.queue_seconds.Observe(ToSeconds(queued));
      counters_[Event::kQueueNanosecond].Add(queued);
      counters_[task.group_size > 0 ? Event::kBatchedOp : Event::kUnbatchedOp].Add(plan.ops);
    }
    counters_[Event::kBatchRun].Add(task.jobs.size());
    executor_.Run(absl::MakeSpan(executions));
    return absl::OkStatus();
  });
  for (size_t i = 0; i < task.jobs.size(); ++i) {
    Job& job = *task.jobs[i];
    absl::StatusOr<Outcome> outcome = status.ok() ? executions[i].TakeOutcome() : status;
    if (outcome.ok()) job.memory_->Shrink(job.bytes_after_run_);
    Finish(job, std::move(outcome));
  }
}

void Engine::Finish(Job& job, absl::StatusOr<Outcome> outcome) {
  if (outcome.ok()) {
    for (const Outcome::Result& result : outcome->results) {
      const absl::Status& status = result.fault.status;
      if (!status.ok()) counters_.result_errors[static_cast<size_t>(status.code())].Add();
    }
  }
  job.Reply(std::move(outcome));
  if (--unanswered_ == 0 && draining_) {
    const std::lock_guard lock(drain_mutex_);
    drained_.notify_all();
  }
}

void Engine::Cancel(Job& job) {
  job.cancellation_.Cancel();
  if (const std::shared_ptr<Job> withdrawn = scheduler_.Withdraw(job)) {
    Finish(job, job.cancellation_.Check(Clock::now()));
  }
}

bool Engine::Drain(Time deadline) {
  draining_ = true;
  scheduler_.Drain();
  std::unique_lock lock(drain_mutex_);
  return drained_.wait_until(lock, deadline, [this] { return unanswered_ == 0; });
}

void Engine::ClearCaches() {
  plans_.Clear();
  cache_.Clear();
  pool_.Clear();
  for (Accelerator* gpu : devices_.gpus) {
    gpu->DropCompiledKernels();
    gpu->Trim(Time::max());
  }
}

metrics::Gauges Engine::ReadGauges() const {
  metrics::Gauges gauges = {.queued_requests = scheduler_.queued(),
                            .registered_ops = std::ssize(registry_.snapshot()->List())};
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
