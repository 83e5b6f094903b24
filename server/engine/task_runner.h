// Runs the jobs of a task: alone, side by side as a group, as one stack, or in slices. It measures
// them, and hands each outcome on. Thread-safe.
#pragma once

#include "server/engine/job.h"
#include "server/schedule/batcher.h"
#include "server/stack/stack_finder.h"
#include "server/stack/stack_runner.h"

namespace opmux {

class TaskRunner {
 public:
  using Answer = std::function<void(Job&, absl::StatusOr<Outcome>)>;

  // All that the references refer to outlives it.
  TaskRunner(const Executor& executor, StackRunner& stacks, StackFinder& finder,
             metrics::Counters& counters, const BatcherOptions& batching, Answer answer)
      : executor_(executor),
        stacks_(stacks),
        finder_(finder),
        counters_(counters),
        batching_(batching),
        answer_(std::move(answer)) {}

  // The task's memory has been claimed. Each of its jobs is answered.
  void Run(const Task& task) const;

 private:
  using Tickets = absl::Span<const std::shared_ptr<Ticket>>;

  // What the jobs of one run have in common.
  struct Shared {
    Time start;
    Duration time;
    int group_size;
    int64_t jobs;
    Outcome::Stack stack;
  };

  bool RunAsStack(const Task& task) const;
  bool RunInSlices(Job& job, int group_size) const;
  void RunSideBySide(Tickets tickets, int group_size) const;
  void Finish(Job& job, absl::StatusOr<Outcome> outcome, const Shared& run) const;
  void Explain(const Job& job, const Shared& run, Outcome& outcome) const;

  const Executor& executor_;
  StackRunner& stacks_;
  StackFinder& finder_;
  metrics::Counters& counters_;
  const BatcherOptions batching_;
  const Answer answer_;
};

}  // namespace opmux
