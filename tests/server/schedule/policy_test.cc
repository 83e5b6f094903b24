// The engine's decisions that take the time as an argument: batching, queue order and prediction.
#include "server/plan/cost_model.h"
#include "server/schedule/batcher.h"
#include "server/schedule/fair_queue.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

using namespace std::chrono_literals;
using metrics::Flush;

constexpr Time kStart = Time() + 1h;
constexpr Batcher::Surroundings kIdle = {};
constexpr Batcher::Surroundings kMoreReady = {.more_ready = true};

TEST(Batcher, Presets) {
  const auto row = [](const char* name) {
    const BatcherOptions o = *BatcherOptions::Preset(name);
    return std::tuple(o.min_size, o.max_size, o.window / 1us, o.small_elements, o.parallel,
                      o.enabled);
  };
  EXPECT_EQ(row("default"), std::tuple(4, 32, 100, 1000, true, true));
  EXPECT_EQ(row("small_ops"), std::tuple(8, 64, 50, 500, true, true));
  EXPECT_EQ(row("large_ops"), std::tuple(2, 8, 20, 10000, false, false));
  EXPECT_EQ(row("disabled"), std::tuple(4, 32, 100, 1000, true, false));
  EXPECT_TRUE(IsInvalid(BatcherOptions::Preset("fast"), "small_ops"));
}

TEST(Batcher, ClosesWhenItsOldestMemberHasWaitedHoweverFewItHolds) {
  Batcher batcher({.adaptive = false});
  EXPECT_EQ(batcher.Due(kStart, kIdle), std::nullopt);
  batcher.Add(kStart, {});
  batcher.Add(kStart + 90us, {});
  EXPECT_EQ(batcher.deadline(), kStart + 100us);
  EXPECT_EQ(batcher.Due(kStart + 100us - 1ns, kIdle), std::nullopt);
  EXPECT_EQ(batcher.Due(kStart + 100us, kIdle), Flush::kWindow);
  EXPECT_EQ(batcher.Close(), 2);
  EXPECT_EQ(batcher.deadline(), Time::max());
}

TEST(Batcher, ClosesWhenFullOrAskedTo) {
  Batcher batcher({});
  batcher.Add(kStart, {.ops = 31});
  EXPECT_EQ(batcher.Due(kStart, kMoreReady), std::nullopt);
  EXPECT_FALSE(batcher.HasRoomFor(2));
  batcher.Add(kStart, {});
  EXPECT_EQ(batcher.Due(kStart, kMoreReady), Flush::kFull);
  batcher.Close();
  batcher.Add(kStart, {.flush = true});
  EXPECT_EQ(batcher.Due(kStart, kMoreReady), Flush::kRequested);
}

TEST(Batcher, ALoneClientNeverWaitsHoweverFast) {
  Batcher batcher({});
  for (int i = 0; i < 100; ++i) {
    batcher.Add(kStart + i * 1us, {});
    ASSERT_EQ(batcher.Due(kStart + i * 1us, kIdle), Flush::kIdle);
    batcher.Close();
  }
}

TEST(Batcher, FillsWhileCallsAreReadyOrTheDeviceIsBusyUntilItsCostFillsAWindow) {
  Batcher batcher({});
  batcher.Add(kStart, {.predicted_seconds = 60e-6});
  EXPECT_EQ(batcher.Due(kStart, kMoreReady), std::nullopt);
  EXPECT_EQ(batcher.Due(kStart, {.device_busy = true}), std::nullopt);
  batcher.Add(kStart, {.predicted_seconds = 41e-6});
  EXPECT_EQ(batcher.Due(kStart, kMoreReady), Flush::kCost);
}

TEST(Batcher, OnAnIdleDeviceItWaitsOnlyIfArrivalsPromiseMinSize) {
  for (const auto& [gap, waits] : {std::pair{10us, true}, {60us, false}}) {
    Batcher batcher({});
    Time now = kStart;
    for (int i = 0; i < 30; ++i) {
      batcher.Close();
      batcher.Add(now += gap, {.overlaps = true});
    }
    EXPECT_EQ(batcher.Due(now, kIdle) == std::nullopt, waits);
    EXPECT_EQ(batcher.Due(now, {.on_cpu = true}), Flush::kIdle);
    EXPECT_EQ(batcher.Due(now + 90us, kIdle), Flush::kIdle);
    batcher.Add(now, {.ops = 3, .overlaps = true});
    EXPECT_EQ(batcher.Due(now, kIdle), Flush::kIdle);
  }
}

TEST(Rank, PriorityThenCostThenArrivalWithAgeing) {
  EXPECT_LT(Rank::Of(kStart, 1, 1000, 2), Rank::Of(kStart, 0, 0, 1));
  EXPECT_LT(Rank::Of(kStart, 0, 1e-3, 2), Rank::Of(kStart, 0, 2e-3, 1));
  EXPECT_LT(Rank::Of(kStart, 0, 1, 2), Rank::Of(kStart, 0, 2, 1));
  EXPECT_LT(Rank::Of(kStart, 0, 1, 1), Rank::Of(kStart, 0, 1, 2));
  EXPECT_EQ(Rank::Of(kStart, 5000, 0, 1), Rank::Of(kStart, 100, 0, 1));
  EXPECT_GT(Rank::Of(kStart, -100, 0, 1), Rank::Of(kStart + 20s - 1ns, 100, 0, 2));
  EXPECT_LT(Rank::Of(kStart, -100, 0, 1), Rank::Of(kStart + 20s, 100, 0, 2));
}

TEST(FairQueue, ClientsTakeTurnsHoweverLongOneHasFlooded) {
  const std::array<metrics::Client, 2> clients = {{{"flood"}, {"other"}}};
  FairQueue queue;
  uint64_t sequence = 0;
  const auto push = [&](int client, Time now, int priority = 0) {
    queue.Push({.tickets = {nullptr},
                .client = &clients[client],
                .priority = priority,
                .rank = Rank::Of(now, priority, 0, ++sequence)});
  };
  for (int i = 0; i < 100; ++i) push(0, kStart);
  Time now = kStart + 1h;
  queue.Take(queue.front(), now);
  for (int i = 0; i < 3; ++i) push(1, now + 1ms);
  push(0, now + 2ms, /*priority=*/1);
  std::string order;
  for (int i = 0; i < 9; ++i) {
    const Task task = queue.Take(queue.front(), now += 10ms);
    order += task.priority > 0 ? '!' : task.client->name[0];
  }
  EXPECT_EQ(order, "!fofofoff");
  EXPECT_EQ(queue.requests(), 94);
}

TEST(Clients, AreBoundedAndKeepTheBusyAndTheHeavy) {
  metrics::Clients clients;
  const auto busy = clients.Named("busy\n");
  busy->held_bytes = 5;
  clients.Named("heavy")->nanoseconds.Add(2s);
  clients.Named("heavy")->requests.Add();
  const std::weak_ptr<metrics::Client> idle = clients.Named("idle");
  for (size_t i = 0; i < 3 * metrics::Clients::kRemembered; ++i) {
    const auto passing = clients.Named(std::to_string(i));
    passing->requests.Add();
    passing->nanoseconds.Add(1ms);
  }
  EXPECT_TRUE(idle.expired());
  const std::vector<metrics::Gauges::Client> heaviest = clients.Heaviest();
  ASSERT_EQ(heaviest.size(), 12);
  EXPECT_EQ(heaviest[0].name, "heavy");
  EXPECT_EQ(heaviest[0].seconds, 2);
  EXPECT_EQ(heaviest[8].name, "busy\\n");
}

TEST(CostModel, MovesThreeTenthsTowardsEachMeasurementAndScalesWithSize) {
  CostModel model(1e-9);
  const double prior = model.Predict(1e6);
  EXPECT_NEAR(prior, 1e-3, 1e-5);
  model.Observe(1e6, 11 * prior);
  EXPECT_DOUBLE_EQ(model.Predict(1e6), 4 * prior);
  EXPECT_NEAR(model.Predict(1.5e6), 6 * prior, 0.01 * prior);
  model.Observe(1, 1);  // A tiny run that was interrupted says nothing about large ones.
  EXPECT_DOUBLE_EQ(model.Predict(1e6), 4 * prior);
}

}  // namespace
}  // namespace opmux::test
