#include "server/engine/engine.h"

#include <new>

#include "kernels/core/status.h"

namespace opmux {
namespace {

using metrics::Event;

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

Engine::Engine(Registry& registry, Devices devices, metrics::Counters& counters,
               const EngineOptions& options)
    : registry_(registry),
      devices_(std::move(devices)),
      counters_(counters),
      pool_(*devices_.cpu),
      budget_(options.memory_budget, pool_, [this] { scheduler_.OnMemoryReleased(); }),
      executor_(*devices_.cpu, pool_, counters, options.batching.parallel),
      preparer_(std::in_place,
                Preparer::Parts{registry, devices_, regions_, pool_, budget_, counters,
                                std::bind_front(&Engine::Displace, this)},
                PlanOptions{options.batching.small_elements, options.batching.enabled}),
      scheduler_(*this, devices_, options.batching, options.threads, options.max_queued, counters) {
}

Engine::~Engine() {
  Drain(Time::max());
  preparer_.reset();  // Its composites give memory back, which the scheduler hears of.
}

void Engine::Submit(std::shared_ptr<Job> job, Caller caller) {
  ++unanswered_;  // Before the check, so that Drain either sees this job or refuses it.
  if (job->client == nullptr) job->client = clients_.Named("");
  job->client->requests.Add();
  ++job->client->unanswered;
  if (draining_) {
    return Finish(*job,
                  absl::UnavailableError("the daemon is shutting down; nothing ran, so try again"));
  }
  if (absl::Status status = preparer_->Accept(*job); !status.ok())
    return Finish(*job, std::move(status));
  PrepareAndSchedule(job, caller);
}

void Engine::PrepareAndSchedule(const std::shared_ptr<Job>& job, Caller caller) {
  bool prepared = false;
  absl::Status status = Guarded([&]() -> absl::Status {
    OPMUX_ASSIGN_OR_RETURN(prepared,
                           preparer_->Prepare(*job, /*quickly=*/caller != Caller::kWorker));
    return absl::OkStatus();
  });
  if (!status.ok()) return Finish(*job, std::move(status));
  do {
    status = prepared ? scheduler_.Schedule(job, caller) : scheduler_.PrepareLater(job);
    if (status.ok()) return;
  } while (Displace(*job, std::nullopt));
  counters_[Event::kQueueRefusal].Add();
  Finish(*job, std::move(status));
}

bool Engine::Displace(Job& newcomer, std::optional<int64_t> bytes) {
  const std::shared_ptr<Job> displaced = scheduler_.Displace(newcomer, bytes);
  if (displaced == nullptr) return false;
  counters_[Event::kDisplaced].Add();
  displaced->bindings_ = {};
  displaced->memory_->Shrink(0);
  if (displaced->lasting_) displaced->lasting_->Shrink(0);
  Finish(*displaced,
         absl::UnavailableError("the daemon is full, and gave this batch's place to a more urgent "
                                "one or a lighter client; nothing ran, so try again"));
  return true;
}

void Engine::Run(const Task& task) {
  const Time start = Clock::now();
  std::vector<Execution> executions;
  const absl::Status status = Guarded([&] {
    executions.reserve(task.jobs.size());
    for (const std::shared_ptr<Job>& job : task.jobs) {
      const Plan& plan = job->planned_->plan;
      const Duration queued = start - job->ready_;
      executions
          .emplace_back(plan, job->planned_->batch, job->cancellation_, std::move(job->bindings_))
          .SetWait(queued, task.group_size);
      counters_.queue_seconds.Observe(ToSeconds(queued));
      counters_[Event::kQueueNanosecond].Add(queued);
      counters_[task.group_size > 0 ? Event::kBatchedOp : Event::kUnbatchedOp].Add(plan.ops);
    }
    counters_[Event::kBatchRun].Add(task.jobs.size());
    executor_.Run(absl::MakeSpan(executions));
    return absl::OkStatus();
  });
  const Duration each = (Clock::now() - start) / std::ssize(task.jobs);
  for (size_t i = 0; i < task.jobs.size(); ++i) {
    Job& job = *task.jobs[i];
    job.client->nanoseconds.Add(each);
    absl::StatusOr<Outcome> outcome = status.ok() ? executions[i].TakeOutcome() : status;
    if (outcome.ok()) job.memory_->Shrink(job.bytes_after_run_);
    Finish(job, std::move(outcome));
  }
}

void Engine::Finish(Job& job, absl::StatusOr<Outcome> outcome) {
  // Now, so that a client that waits for its region does not wait for an unread reply too.
  job.bindings_ = {};
  job.regions_.clear();
  if (outcome.ok()) {
    for (const Outcome::Result& result : outcome->results) {
      const absl::Status& status = result.fault.status;
      if (!status.ok()) counters_.result_errors[static_cast<size_t>(status.code())].Add();
    }
  }
  --job.client->unanswered;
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
  preparer_->ClearCaches();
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
