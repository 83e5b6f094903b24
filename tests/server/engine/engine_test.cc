// The engine with its threads. Tests hold workers at a gate instead of sleeping.
#include "server/engine/engine.h"

#include <semaphore>

#include "absl/strings/str_cat.h"
#include "tests/server/engine/test_job.h"
#include "tests/support/expect.h"
#include "tests/support/runner.h"
#include "tests/support/test_ops.h"

namespace opmux::test {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;
using metrics::Event;
using metrics::Flush;
using testing::ElementsAre;

class EngineTest : public testing::Test {
 protected:
  static constexpr int64_t kLarge = 1 << 20;  // Too costly to run on the caller's thread.

  void SetUp() override {
    Add("gate", [this](float x, RunContext&) {
      entered_.release();
      gate_.acquire();
      return x;
    });
    Add("note", [this](float x, RunContext&) {
      const std::lock_guard lock(noting_);
      return noted_.emplace_back(x);
    });
    Add("throw", [](float, RunContext&) -> float { throw std::runtime_error("boom"); });
    Add("endless", [this](float x, RunContext& context) {
      entered_.release();
      context.ForEachTile(int64_t{1} << 50, [](int64_t, Lane) {});
      return x;
    });
  }

  void Add(const std::string& name, std::function<float(float, RunContext&)> body) {
    OpDef op = TestOp(name);
    op.complexity = Complexity::kAdvanced;
    ASSERT_TRUE(IsOk(registry_.Register({op}, {TestKernel(op, std::move(body))})));
  }

  void Start(const EngineOptions& options) {
    engine_.emplace(registry_, Devices{cpu_.get()}, counters_, options);
  }

  static BatchBuilder One(const std::string& op, float x, int64_t elements = 1, int priority = 0) {
    const auto data = std::make_shared<std::vector<float>>(elements, x);
    BatchBuilder builder;
    builder.Input("x", Tensor{{Dtype::kF32, {elements}}, Buffer(data, Borrow(data->data()).get())})
        .Op(op, {"x"}, {"y"})
        .batch.priority = priority;
    return builder;
  }

  JobPtr Submit(BatchBuilder builder, Submitter submitter = Submitter::kWaiting,
                Time deadline = Time::max()) {
    auto job = std::make_shared<TestJob>(std::move(builder));
    job->encoded_size = size_;
    job->job = engine_->Submit(*job, {job, engine_->clients().Named(client_), deadline}, submitter);
    return job;
  }

  JobPtr OccupyWorker(int priority = 0) {
    JobPtr job = Submit(One("gate", 0, kLarge, priority));
    entered_.acquire();
    return job;
  }

  static constexpr BatcherOptions kPatient = {.window = 1min, .adaptive = false};

  Registry registry_;
  std::unique_ptr<HostDevice> cpu_ = SetUpCpu(registry_, cpu::SupportedTargets().back(), 2);
  metrics::Counters counters_;
  std::counting_semaphore<> entered_{0};
  std::counting_semaphore<> gate_{0};
  std::mutex noting_;
  std::vector<float> noted_;
  std::string client_;  // Of the next jobs.
  int64_t size_ = 100;
  std::optional<Engine> engine_;
};

TEST_F(EngineTest, ALoneSmallRequestIsAnsweredBeforeSubmitReturns) {
  Start({.batching = {.window = 1min}});
  const JobPtr job = Submit(One("neg", 3));
  ASSERT_TRUE(job->answered());
  EXPECT_EQ(job->value(), -3);
  EXPECT_EQ(job->group_size(), 1);
  EXPECT_EQ(Submit(One("neg", 3, 1000))->group_size(), 0);
  EXPECT_EQ(Submit(One("neg", 3, 999))->group_size(), 1);
}

TEST_F(EngineTest, EndlessWorkOnEveryThreadPausesForMoreUrgentWorkAndCanBeCancelledThere) {
  Start({.threads = 2});
  std::vector<JobPtr> endless;
  for (const int priority : {0, 0, 1, 2, 3, 4}) {
    endless.push_back(Submit(One("endless", 0, kLarge, priority)));
    entered_.acquire();
  }
  EXPECT_EQ(Submit(One("neg", 3, kLarge, 100))->value(), -3);
  for (const JobPtr& job : endless) {
    EXPECT_FALSE(job->answered());
    engine_->Cancel(*job->job);
    EXPECT_TRUE(Fails(job->outcome(), StatusCode::kCancelled));
  }
}

TEST_F(EngineTest, AGroupFillsWhileTheCallerHasMoreReady) {
  Start({.batching = {.min_size = 1, .window = 1min}});
  const JobPtr first = Submit(One("neg", 1), Submitter::kPolling);
  const JobPtr second = Submit(One("neg", 2, 7), Submitter::kPolling);
  engine_->Poll(/*more_ready=*/false);
  EXPECT_EQ(first->value(), -1);
  EXPECT_EQ(second->value(), -2);
  EXPECT_FALSE(engine_->Poll(true));
}

TEST_F(EngineTest, OnlyTheBadMembersOfAGroupFail) {
  Start({.batching = kPatient});
  const JobPtr good = Submit(One("neg", 1, 5));
  const JobPtr throwing = Submit(One("throw", 1));
  const JobPtr cancelled = Submit(One("neg", 2));
  const JobPtr wide =
      Submit(BatchBuilder().Input("x", Values::Scalar(Dtype::kF64, 3)).Op("neg", {"x"}, {"y"}));
  EXPECT_TRUE(
      Fails(Submit(One("nope", 1))->outcome()->results[0].fault.status, StatusCode::kNotFound));
  engine_->Cancel(*cancelled->job);
  EXPECT_FALSE(good->answered());
  BatchBuilder last = One("neg", 4);
  last.batch.flush = true;
  EXPECT_EQ(Submit(last)->value(), -4);
  EXPECT_EQ(good->value(), -1);
  EXPECT_EQ(good->group_size(), 5);
  EXPECT_EQ(wide->value(), -3);
  EXPECT_TRUE(Fails(throwing->outcome()->results[0].fault.status, StatusCode::kInternal, "boom"));
  EXPECT_TRUE(Fails(cancelled->outcome(), StatusCode::kCancelled));
  EXPECT_EQ(counters_[Event::kLaunchSaved].total(), 1);
  EXPECT_EQ(counters_[Flush::kRequested].total(), 1);
}

TEST_F(EngineTest, OneMoreThanAGroupHoldsIsAnsweredByTheWindowEvenWhileAllWorkersAreBusy) {
  Start({.batching = {.max_size = 4, .window = 200ms, .adaptive = false}});
  const JobPtr busy = OccupyWorker();
  std::vector<JobPtr> jobs;
  jobs.reserve(5);
  for (int i = 0; i < 5; ++i) jobs.push_back(Submit(One("neg", static_cast<float>(i))));
  for (int i = 0; i < 5; ++i) EXPECT_EQ(jobs[i]->value(), -i);
  gate_.release();
  EXPECT_GE(counters_[Flush::kWindow].total(), 1);
  EXPECT_EQ(counters_[Event::kBatchedOp].total(), 5);
}

TEST_F(EngineTest, HigherPriorityRunsFirstAndCheapUrgentWorkDoesNotQueue) {
  Start({.batching = {.enabled = false}});
  const JobPtr busy = OccupyWorker(100);
  const JobPtr low = Submit(One("note", 1, kLarge, -100));
  const JobPtr middle = Submit(One("note", 2, kLarge, 0));
  const JobPtr high = Submit(One("note", 3, kLarge, 50));
  EXPECT_EQ(engine_->ReadGauges().queued_requests, 3);
  EXPECT_EQ(engine_->ReadGauges().devices[0].queued, 3);
  EXPECT_TRUE(Submit(One("neg", 1, 1, 100))->answered());
  gate_.release();
  EXPECT_TRUE(IsOk(low->outcome()));
  EXPECT_THAT(noted_, ElementsAre(3, 2, 1));
}

TEST_F(EngineTest, DeadWorkNeverRunsAndItsMemoryReturns) {
  Start({});
  const JobPtr busy = OccupyWorker();
  const int64_t used = engine_->ReadGauges().devices[0].memory_used_bytes;
  for (int i = 0; i < 100; ++i) {
    const JobPtr job = Submit(One("note", 1, kLarge / 16));
    engine_->Cancel(*job->job);
    ASSERT_TRUE(job->answered());
    ASSERT_TRUE(Fails(job->outcome(), StatusCode::kCancelled));
  }
  EXPECT_EQ(engine_->ReadGauges().devices[0].memory_used_bytes, used);
  const Time deadline = Clock::now() + 10ms;
  const JobPtr late = Submit(One("note", 1, kLarge), Submitter::kWaiting, deadline);
  std::this_thread::sleep_until(deadline);
  gate_.release();
  EXPECT_TRUE(Fails(late->outcome(), StatusCode::kDeadlineExceeded));
  EXPECT_THAT(noted_, ElementsAre());
}

TEST_F(EngineTest, RunningWorkStopsBetweenTiles) {
  Start({});
  const JobPtr job = Submit(One("endless", 1, kLarge));
  entered_.acquire();
  engine_->Cancel(*job->job);
  EXPECT_TRUE(Fails(job->outcome(), StatusCode::kCancelled));
  EXPECT_TRUE(
      Fails(Submit(One("endless", 1, kLarge), Submitter::kWaiting, Clock::now() + 50ms)->outcome(),
            StatusCode::kDeadlineExceeded));
}

TEST_F(EngineTest, AFullQueueRefuses) {
  Start({.max_queued = 1});
  const JobPtr busy = OccupyWorker();
  const JobPtr queued = Submit(One("note", 1, kLarge));
  EXPECT_TRUE(
      Fails(Submit(One("note", 2, kLarge))->outcome(), StatusCode::kUnavailable, "--max_queued"));
  gate_.release();
  EXPECT_EQ(queued->value(), 1);
}

TEST_F(EngineTest, WorkWaitsForMemoryWithoutStallingWhatFits) {
  Start({.threads = 2, .memory_budget = 6 << 20});
  JobPtr unsent = Submit(One("note", 1, kLarge));  // Its reply holds 4 MiB until it is destroyed.
  EXPECT_EQ(unsent->value(), 1);
  const JobPtr waiting = Submit(One("note", 2, kLarge, 10));
  EXPECT_EQ(Submit(One("note", 3, kLarge / 4))->value(), 3);
  EXPECT_FALSE(waiting->answered());
  EXPECT_TRUE(Fails(Submit(One("note", 4, 2 * kLarge))->outcome(), StatusCode::kResourceExhausted));
  unsent.reset();
  EXPECT_EQ(waiting->value(), 2);
}

TEST_F(EngineTest, ALargeMessageIsDecodedOnAWorker) {
  Start({});
  const JobPtr busy = OccupyWorker();
  size_ = 1 << 20;
  const JobPtr job = Submit(One("neg", 1, 1, /*priority=*/1));
  EXPECT_EQ(job->value(), -1);
  EXPECT_NE(job->decoder, std::this_thread::get_id());
  gate_.release();
}

TEST_F(EngineTest, ALargeMessageThatIsCancelledGivesUpItsPlaceAtOnce) {
  Start({.max_queued = 1});
  const JobPtr busy = OccupyWorker();
  const JobPtr spare = OccupyWorker(1);
  size_ = 1 << 20;
  for (int i = 0; i < 3; ++i) {
    const JobPtr job = Submit(One("neg", 1));
    EXPECT_EQ(engine_->ReadGauges().devices[0].queued, 1);
    engine_->Cancel(*job->job);
    EXPECT_TRUE(job->answered() && Fails(job->outcome(), StatusCode::kCancelled));
  }
  gate_.release(2);
}

TEST_F(EngineTest, UrgentWorkAndAnotherClientsBriefWorkDoNotWaitForARunningBatch) {
  Start({});
  const JobPtr busy = OccupyWorker();
  const JobPtr own = Submit(One("note", 1, kLarge / 8));
  EXPECT_EQ(Submit(One("note", 2, 4 * kLarge, /*priority=*/1))->value(), 2);
  client_ = "other";
  EXPECT_EQ(Submit(One("note", 3, kLarge / 8))->value(), 3);
  EXPECT_FALSE(own->answered());
  gate_.release();
  EXPECT_EQ(own->value(), 1);
}

TEST_F(EngineTest, AFloodGivesUpPlacesToOtherClientsAndToUrgentWork) {
  Start({.max_queued = 6});
  const JobPtr busy = OccupyWorker(100);
  const auto submit = [this](const char* client, int count, int priority = 0) {
    client_ = client;
    std::vector<JobPtr> jobs;
    while (count-- > 0) jobs.push_back(Submit(One("note", 1, kLarge, priority)));
    return jobs;
  };
  const auto waiting = [](const std::vector<JobPtr>& jobs) {
    return std::ranges::count(jobs, false, &TestJob::answered);
  };
  const auto flood = submit("flood", 10);
  EXPECT_EQ(waiting(flood), 6);
  const auto other = submit("other", 10);
  EXPECT_EQ(waiting(flood), 3);
  EXPECT_EQ(waiting(other), 3);
  EXPECT_TRUE(Fails(flood[5]->outcome(), StatusCode::kUnavailable, "nothing ran"));
  EXPECT_TRUE(IsRefusedForNow(flood[5]->outcome().status()));
  EXPECT_EQ(waiting(submit("low", 1, -1)), 0);
  EXPECT_EQ(waiting(submit("flood", 1, 1)), 1);
  EXPECT_EQ(counters_[Event::kDisplaced].total(), 4);
  gate_.release();
}

TEST_F(EngineTest, PrioritiesAndTurnsHoldBeforePlanningToo) {
  Start({.max_queued = 4});
  const JobPtr busy = OccupyWorker();
  const JobPtr spare = OccupyWorker(1);
  size_ = 1 << 20;
  client_ = "flood";
  std::vector<JobPtr> flood(4);
  std::ranges::generate(flood, [&] { return Submit(One("note", 1, kLarge, 5)); });
  client_ = "other";
  const JobPtr low = Submit(One("note", 0, kLarge, -100));
  ASSERT_TRUE(low->answered());
  EXPECT_TRUE(Fails(low->outcome(), StatusCode::kUnavailable, "--max_queued"));
  const JobPtr urgent = Submit(One("gate", 2, kLarge, 100));
  ASSERT_TRUE(flood[3]->answered());
  EXPECT_TRUE(Fails(flood[3]->outcome(), StatusCode::kUnavailable, "gave this batch's place"));
  gate_.release();
  entered_.acquire();  // The one free worker has planned it and started it, and nothing else.
  EXPECT_EQ(flood[0]->decoder, std::thread::id());
  gate_.release(2);
  EXPECT_EQ(urgent->value(), 2);
  EXPECT_EQ(flood[2]->value(), 1);
}

TEST_F(EngineTest, AFloodGivesUpMemoryToAnotherClient) {
  Start({.memory_budget = 32 << 20});
  client_ = "flood";  // Another client's long task would give way to the flood in the end.
  JobPtr busy = OccupyWorker(100);
  const std::atomic<int64_t>& held = engine_->clients().Named("flood")->held_bytes;
  const int64_t running = held;
  size_ = 32 << 10;
  while (!Submit(One("note", 1, kLarge / 4))->answered()) continue;
  EXPECT_GT(held - running, 24 << 20);
  client_ = "other";
  const JobPtr other = Submit(One("note", 2, 2 * kLarge));
  EXPECT_FALSE(other->answered());
  EXPECT_LT(held - running, 24 << 20);
  busy.reset();
  gate_.release();
  EXPECT_EQ(other->value(), 2);
}

TEST_F(EngineTest, DrainingAnswersAcceptedWorkAndRefusesTheRest) {
  Start({.batching = kPatient});
  const JobPtr busy = OccupyWorker();
  const JobPtr gathered = Submit(One("neg", 1));
  EXPECT_FALSE(engine_->Drain(Clock::now()));
  EXPECT_TRUE(Fails(Submit(One("neg", 1))->outcome(), StatusCode::kUnavailable, "shutting down"));
  gate_.release();
  EXPECT_TRUE(engine_->Drain(Time::max()));
  EXPECT_EQ(gathered->value(), -1);
}

TEST_F(EngineTest, ARequestKeepsItsVersionWhileVersionsComeAndGo) {
  Start({.threads = 2});
  Add("f", [](float, RunContext&) { return 1; });
  std::jthread churn([this](const std::stop_token& stop) {
    for (uint32_t major = 2; !stop.stop_requested(); ++major) {
      const OpDef op = TestOp("f", {major, 0, 0});
      const auto value = static_cast<float>(major);
      EXPECT_TRUE(IsOk(registry_.Register(
          {op}, {TestKernel(op, [value](float, RunContext&) { return value; })})));
      std::this_thread::yield();
      EXPECT_TRUE(IsOk(registry_.Unregister("f", op.version)));
    }
  });
  for (int i = 0; i < 3000; ++i) {
    const JobPtr job = Submit(One("f", 0, i % 8 == 0 ? 50000 : 1));
    ASSERT_EQ(job->outcome()->steps.at(0).ops.at(0),
              absl::StrCat("f@", static_cast<int>(job->value()), ".0.0"));
  }
}

}  // namespace
}  // namespace opmux::test
