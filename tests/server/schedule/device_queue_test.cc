#include "server/schedule/device_queue.h"

#include <gtest/gtest.h>

#include "tests/support/runner.h"

namespace opmux::test {
namespace {

TEST(DeviceQueue, ACallIsUrgentOnlyIfTheStackThatItWouldStartIsShort) {
  Runner runner;
  BufferPool pool(runner.cpu());
  MemoryBudget budget(1 << 20, pool, {});
  metrics::Clients clients;
  const StackCost kind;
  DeviceQueue queue(nullptr, 1, {.adaptive = false, .max_rows = 8});
  const Time start = Time() + std::chrono::hours(1);
  const Time now = start + std::chrono::milliseconds(60);
  uint64_t sequence = 0;
  const auto add_call = [&] {
    auto ticket = std::make_shared<Ticket>(budget, clients.Named("b"));
    ticket->work = {.stackable = Ticket::Stackable{&kind, 1}};
    queue.waiting.Push({.tickets = {ticket},
                        .client = ticket->client.get(),
                        .seconds = 0.05,
                        .rank = Rank::Of(start, 0, 0.05, ++sequence),
                        .stack = metrics::Flush::kFull});
  };

  queue.running.Start({.client = clients.Named("a").get(), .seconds = 0.4}, start);
  add_call();
  EXPECT_TRUE(queue.HasUrgent(now));
  for (int i = 0; i < 100; ++i) add_call();
  EXPECT_FALSE(queue.HasUrgent(now));

  // However many wait, the stack has only 8 rows.
  queue.running.Start({.client = clients.Named("a").get(), .seconds = 2}, start);
  EXPECT_TRUE(queue.HasUrgent(now));
}

}  // namespace
}  // namespace opmux::test
