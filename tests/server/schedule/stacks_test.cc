// Which waiting calls a device's queue joins, and how large a stack gets.
#include "server/schedule/device_queue.h"
#include "server/schedule/scheduler.h"
#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

using namespace std::chrono_literals;

class Stacks : public testing::Test {
 protected:
  static constexpr Time kNow = Time() + 1h;

  struct Call {
    int priority = 0;
    int64_t rows = 1;
    Time deadline = Time::max();
    double bytes = 0;
    int kind = 0;
  };

  // Each call would take a millisecond alone.
  void Push(const char* client, const Call& call) {
    const auto ticket = std::make_shared<Ticket>(budget_, clients_.Named(client));
    ASSERT_TRUE(ticket->memory.Need(call.bytes).ok());
    ticket->work = {.ops = 1, .stackable = {{&kinds_.at(call.kind), call.rows, "", call.deadline}}};
    queue_.waiting.Push({.tickets = {ticket},
                         .client = ticket->client.get(),
                         .priority = call.priority,
                         .seconds = 1e-3,
                         .rank = Rank::Of(kNow - 1ms, call.priority, 0, ++sequence_),
                         .stack = metrics::Flush::kIdle});
  }

  // The clients of the next task.
  std::string Take() {
    const std::optional<Task> task = queue_.TakeRunnable(kNow);
    std::string names;
    for (size_t i = 0; task && i < task->tickets.size(); ++i)
      names += task->tickets[i]->client->name;
    return names;
  }

  Runner runner_;
  BufferPool pool_{runner_.cpu()};
  MemoryBudget budget_{1000, pool_, {}};
  metrics::Clients clients_;
  std::array<StackCost, 2> kinds_;
  DeviceQueue queue_{nullptr, 1, {.adaptive = false, .max_rows = 5}};
  uint64_t sequence_ = 0;
};

TEST_F(Stacks, ClientsTakeTurnsWithinOneUpToItsRows) {
  for (int i = 0; i < 6; ++i) Push("f", {});
  Push("a", {.rows = 2});
  Push("x", {.kind = 1});
  Push("b", {});
  EXPECT_EQ(Take(), "fabf");
  EXPECT_EQ(Take(), "x");
  EXPECT_EQ(Take(), "ffff");
}

TEST_F(Stacks, AnUrgentCallCarriesNoLowerOne) {
  Push("a", {});
  Push("u", {.priority = 1});
  Push("b", {});
  Push("v", {.priority = 1});
  EXPECT_EQ(Take(), "uv");
  EXPECT_EQ(Take(), "ab");
}

TEST_F(Stacks, NoCallJoinsIfADeadlineCouldBeMissed) {
  Push("a", {.deadline = kNow + 5ms});
  for (const char* client : {"b", "c", "d"}) Push(client, {});
  Push("e", {.deadline = kNow + 5ms});
  EXPECT_EQ(Take(), "ab");
  EXPECT_EQ(Take(), "cd");
  EXPECT_EQ(Take(), "e");
}

TEST_F(Stacks, EachMemberClaimsItsMemory) {
  for (const char* client : {"a", "b", "c"}) Push(client, {.bytes = 400});
  EXPECT_EQ(Take(), "ab");
  EXPECT_EQ(Take(), "c");
}

TEST_F(Stacks, ALoneCallersShortCallRunsOnTheThreadThatBringsIt) {
  const auto runs_at_once = [this](Submitter submitter, double seconds) {
    Scheduler scheduler(Devices{&runner_.cpu()}, {}, 2, 10, runner_.counters);
    const auto ticket = std::make_shared<Ticket>(budget_, clients_.Named("a"));
    ticket->work = {
        .ops = 1, .seconds = seconds, .stackable = {{kinds_.data(), 1, "", Time::max()}}};
    Tasks here;
    EXPECT_TRUE(IsOk(scheduler.Schedule(ticket, submitter, here)));
    return here.size() == 1;
  };
  EXPECT_TRUE(runs_at_once(Submitter::kAlone, 1e-3));
  EXPECT_FALSE(runs_at_once(Submitter::kAlone, 10e-3));
  EXPECT_FALSE(runs_at_once(Submitter::kWaiting, 1e-3));
}

// Runs stacks of the size that it asks for, and gives the size that it settles on.
int64_t SettledRows(double fixed_seconds, double seconds_per_row) {
  StackCost cost;
  for (int run = 0; run < 204; ++run) {
    const int64_t rows = run == 0 ? 1 : cost.WorthwhileRows();
    cost.Observe(
        rows, (fixed_seconds + seconds_per_row * static_cast<double>(rows)) * (run == 3 ? 9 : 1));
  }
  return cost.WorthwhileRows();
}

TEST(StackCost, AStackGrowsWhileThatMakesRowsCheaper) {
  EXPECT_EQ(SettledRows(0, 30e-3), 1);
  EXPECT_EQ(SettledRows(1.5e-3, 4e-3), 16);
  EXPECT_GE(SettledRows(100e-3, 10e-3), 128);
  EXPECT_GE(SettledRows(0, 10e-6), 190);
}

}  // namespace
}  // namespace opmux::test
