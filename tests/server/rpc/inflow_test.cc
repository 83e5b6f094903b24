#include "server/rpc/inflow.h"

#include <gtest/gtest.h>

#include <array>

namespace opmux::test {
namespace {

using rpc::Inflow;

constexpr Inflow::Heard kSilent = {Inflow::Whose::kOwn, 0};
constexpr Inflow::Heard kReceiving = {Inflow::Whose::kOwn, 1 << 20};

class InflowTest : public testing::Test {
 protected:
  static constexpr int64_t kBudget = 256;
  static constexpr int64_t kCeiling = kBudget + 96;

  struct Reader final : Inflow::Reader {
    void Refuse(const absl::Status& why) override { status = why; }
    Inflow::Heard Listen() override { return heard; }
    const void* connection() const override { return link; }

    absl::Status status;
    Inflow::Heard heard = kSilent;
    const void* link = this;
  };

  void Look(int times, int64_t resident_mib) {
    resident_mib_ = resident_mib;
    for (int i = 0; i < times; ++i) inflow_.Look(now_ += inflow_.interval());
  }

  int64_t resident_mib_ = 0;
  int64_t idle_mib_ = 0;
  Time now_ = Time() + std::chrono::hours(1);
  std::array<Reader, 3> readers_;
  rpc::Crowding crowding_{{.budget = kBudget << 20, .max_message = 256 << 20},
                          [this] { return resident_mib_ << 20; },
                          [this] { resident_mib_ -= std::exchange(idle_mib_, 0); }};
  Inflow inflow_{crowding_};
};

TEST_F(InflowTest, OnlyTheOldestGoesOnAboveTheCeiling) {
  for (Reader& reader : readers_) inflow_.Begin(reader, Inflow::Size::kAny);
  Look(10, 20);
  idle_mib_ = 100;
  Look(1, kCeiling + 100);
  EXPECT_TRUE(readers_[2].status.ok());
  Look(1, kCeiling + 1);
  EXPECT_TRUE(readers_[0].status.ok());
  EXPECT_TRUE(absl::IsUnavailable(readers_[1].status) && absl::IsUnavailable(readers_[2].status));
  readers_[0].heard = {Inflow::Whose::kOwn, 600 << 20};
  Look(1, kCeiling + 256);
  EXPECT_TRUE(absl::IsResourceExhausted(readers_[0].status));
  EXPECT_TRUE(inflow_.idle());
}

TEST_F(InflowTest, TheOldestIsNotCalledTooLargeForWhatOthersHaveSent) {
  inflow_.Begin(readers_[0], Inflow::Size::kAny);
  readers_[0].heard = kReceiving;
  Look(100, 20);
  Look(1, kCeiling + 256);
  EXPECT_TRUE(absl::IsUnavailable(readers_[0].status));
}

TEST_F(InflowTest, OneRequestGoesOnAmongAllThreadsAndALateOneDoesNotRaiseTheCeiling) {
  auto& [leader, beside, after] = readers_;
  Inflow other(crowding_);
  const auto arrive = [&](Reader& reader) {
    other.Begin(reader, Inflow::Size::kAny);
    for (int i = 0; i < 10; ++i) other.Look(now_ += other.interval());
  };
  const Inflow::Handle leading = inflow_.Begin(leader, Inflow::Size::kAny);
  Look(10, 20);
  Look(1, kCeiling + 1);
  arrive(beside);
  inflow_.End(leading);
  arrive(after);
  EXPECT_TRUE(leader.status.ok() && absl::IsUnavailable(beside.status) && after.status.ok());
}

TEST_F(InflowTest, StreamsOfOneConnectionGoOnTogetherOrAreRefusedLast) {
  std::array<Reader, 4> pairs;
  for (size_t i = 0; i < pairs.size(); ++i) {
    pairs[i].link = &pairs[i / 2 * 2];
    pairs[i].heard = {Inflow::Whose::kAnyStream, 1 << 20};
    inflow_.Begin(pairs[i], Inflow::Size::kStream);
  }
  Look(10, 20);
  Look(10, kCeiling + 96);
  EXPECT_TRUE(pairs[2].status.ok() && pairs[3].status.ok());
  Look(1, kCeiling + 97);
  EXPECT_TRUE(pairs[0].status.ok() && pairs[1].status.ok());
  EXPECT_TRUE(absl::IsUnavailable(pairs[2].status) && absl::IsUnavailable(pairs[3].status));
  Look(1, kCeiling + 256);
  EXPECT_TRUE(absl::IsUnavailable(pairs[0].status) && absl::IsUnavailable(pairs[1].status));
}

TEST_F(InflowTest, SmallRequestsOnItsConnectionDoNotEndAnIdleStream) {
  inflow_.Begin(readers_[0], Inflow::Size::kStream);
  for (int i = 0; i < 1000; ++i) {
    readers_[0].heard = {Inflow::Whose::kAnyStream, i % 3 == 2 ? -120'000 : 60'000};
    Look(1, 20 + i);
  }
  EXPECT_TRUE(readers_[0].status.ok());
}

TEST_F(InflowTest, ARequestThatComesAtOnceIsNeverRefused) {
  inflow_.Begin(readers_[0], Inflow::Size::kAny);
  Look(10, 20);
  const Inflow::Handle quick = inflow_.Begin(readers_[1], Inflow::Size::kAny);
  Look(2, kCeiling + 50);
  inflow_.End(quick);
  Look(10, kCeiling + 50);
  EXPECT_TRUE(readers_[1].status.ok());
}

TEST_F(InflowTest, MemoryThatWasThereBeforeIsNotHeldAgainstRequests) {
  for (Reader& reader : readers_) inflow_.Begin(reader, Inflow::Size::kAny);
  Look(10, 2000);
  Look(10, 2090);
  EXPECT_TRUE(readers_[2].status.ok());
}

TEST_F(InflowTest, AStreamCountsOnlyWhileItsBytesAreSeenToCome) {
  Reader oldest;
  inflow_.Begin(oldest, Inflow::Size::kAny);
  for (Reader& reader : readers_) inflow_.Begin(reader, Inflow::Size::kStream);
  auto& [idle, stalled, beside_others] = readers_;
  Look(10, 20);
  stalled.heard = beside_others.heard = kReceiving;
  Look(10, 40);
  stalled.heard = kSilent;
  beside_others.heard = {Inflow::Whose::kUnknown, 0};
  Look(10, kCeiling + 1);
  EXPECT_TRUE(absl::IsUnavailable(stalled.status));
  EXPECT_TRUE(oldest.status.ok() && idle.status.ok() && beside_others.status.ok());
}

TEST_F(InflowTest, AStreamThatWasHeardOnlyOnceIsNeitherRefusedNorTheOldest) {
  auto& [stream, sender, later] = readers_;
  inflow_.Begin(stream, Inflow::Size::kStream);
  stream.heard = kReceiving;
  Look(1, 20);
  stream.heard = kSilent;
  inflow_.Begin(sender, Inflow::Size::kAny);
  inflow_.Begin(later, Inflow::Size::kAny);
  Look(10, 20);
  Look(10, kCeiling + 1);
  EXPECT_TRUE(stream.status.ok() && sender.status.ok() && !later.status.ok());
}

TEST_F(InflowTest, ASilentStreamGoesBackToWaiting) {
  inflow_.Begin(readers_[0], Inflow::Size::kStream);
  const Duration while_waiting = inflow_.interval();
  readers_[0].heard = kReceiving;
  Look(10, 20);
  EXPECT_LT(inflow_.interval(), while_waiting);
  readers_[0].heard = kSilent;
  Look(300, 20);
  EXPECT_EQ(inflow_.interval(), while_waiting);
}

TEST_F(InflowTest, AMethodWithSmallRequestsMayNotGrowMemory) {
  inflow_.Begin(readers_[0], Inflow::Size::kSmall);
  Look(1000, 20);
  EXPECT_TRUE(readers_[0].status.ok());
  Look(1, 40);
  EXPECT_TRUE(absl::IsUnavailable(readers_[0].status));
}

}  // namespace
}  // namespace opmux::test
