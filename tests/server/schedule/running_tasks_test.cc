#include "server/schedule/running_tasks.h"

#include <gtest/gtest.h>

namespace opmux::test {
namespace {

using namespace std::chrono_literals;

// On one thread, and a clock of the test's own.
class Pauses : public testing::Test {
 protected:
  Task Waiting(const char* client, int priority, double seconds) {
    return {.client = clients_.Named(client).get(),
            .priority = priority,
            .seconds = seconds,
            .rank = Rank::Of(now_, priority, seconds, ++sequence_)};
  }

  Rank Start(const Task& task) {
    running_.Start(task, now_);
    return task.rank;
  }

  metrics::Clients clients_;
  RunningTasks running_{1};
  Time now_ = Time() + 1h;
  uint64_t sequence_ = 0;
};

TEST_F(Pauses, TheLowerOfTwoLongTasksPausesUntilTheOtherEnds) {
  const Rank low = Start(Waiting("a", 0, 10));
  const Task urgent = Waiting("a", 1, 10);
  ASSERT_TRUE(running_.IsUrgent(urgent, now_));
  const Rank high = Start(urgent);
  EXPECT_FALSE(running_.Pause(high, now_ += 2ms));
  EXPECT_TRUE(running_.Pause(low, now_));
  EXPECT_FALSE(running_.ResumeNext(now_ += 1s));
  running_.End(high);
  EXPECT_TRUE(running_.ResumeNext(now_));
  EXPECT_FALSE(running_.IsPaused(low));
}

TEST_F(Pauses, NothingPausesForABriefTaskUnlessItRunsOn) {
  const Rank low = Start(Waiting("a", 0, 10));
  Start(Waiting("b", 5, 1e-3));
  EXPECT_FALSE(running_.Pause(low, now_ += 2ms));
  EXPECT_TRUE(running_.Pause(low, now_ += 20ms));
}

TEST_F(Pauses, OnlyAnotherClientsFarShorterTaskGoesFirstAtOnePriority) {
  Start(Waiting("a", 0, 10));
  const Task shorter = Waiting("b", 0, 0.16);
  const Task own = Waiting("a", 0, 0.16);
  const Task alike = Waiting("b", 0, 5);
  now_ += 60ms;
  EXPECT_TRUE(running_.IsUrgent(shorter, now_));
  EXPECT_FALSE(running_.IsUrgent(own, now_));
  EXPECT_FALSE(running_.IsUrgent(alike, now_));
  EXPECT_TRUE(running_.IsUrgent(alike, now_ + 30s));  // The prediction was far too low.
}

TEST_F(Pauses, AShortTaskOfALowerPriorityGetsTurnsByWaiting) {
  const Rank high = Start(Waiting("a", 2, 100));
  const Task task = Waiting("b", 0, 0.16);
  EXPECT_FALSE(running_.IsUrgent(task, now_ += 100ms));
  ASSERT_TRUE(running_.IsUrgent(task, now_ += 200ms));
  const Rank low = Start(task);
  EXPECT_FALSE(running_.Pause(high, now_ += 2ms));
  ASSERT_TRUE(running_.Pause(low, now_));
  ASSERT_TRUE(running_.ResumeNext(now_ += 300ms));
  EXPECT_TRUE(running_.Pause(high, now_ += 2ms));
  EXPECT_FALSE(running_.ResumeNext(now_ += 2ms));
  EXPECT_TRUE(running_.ResumeNext(now_ += 20ms));
}

TEST_F(Pauses, APausedTaskGetsAFreeThreadBeforeOneOfItsOwnLength) {
  const Task alike = Waiting("b", 0, 10);
  const Task shorter = Waiting("b", 0, 0.1);
  const Rank low = Start(Waiting("a", 0, 10));
  const Rank high = Start(Waiting("c", 1, 10));
  ASSERT_TRUE(running_.Pause(low, now_ += 100ms));
  running_.End(high);
  EXPECT_FALSE(running_.Overtakes(alike, now_));
  EXPECT_TRUE(running_.Overtakes(shorter, now_));
  now_ += 1s;
  EXPECT_FALSE(running_.Overtakes(Waiting("b", 1, 0.1), now_));
}

TEST_F(Pauses, ATaskThatNeverOffersToPauseIsNotWaitedFor) {
  Start(Waiting("plugin", 0, 10));
  const Rank high = Start(Waiting("a", 1, 10));
  EXPECT_FALSE(running_.Pause(high, now_ += 2ms));
  EXPECT_TRUE(running_.Pause(high, now_ += 100ms));
  EXPECT_FALSE(running_.SeemStuck(now_));
  EXPECT_TRUE(running_.SeemStuck(now_ + 1s));
}

}  // namespace
}  // namespace opmux::test
