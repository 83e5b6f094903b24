// The load generator, against a stand-in for the daemon.
#include "client/cli/load.h"

#include <future>
#include <thread>

#include "tests/support/expect.h"

namespace opmux::test {
namespace {

TEST(Histogram, GivesPercentilesWithinItsBound) {
  cli::Histogram histogram;
  EXPECT_EQ(histogram.Quantile(0.5), 0);
  for (int microseconds = 1000; microseconds > 0; --microseconds)
    histogram.Add(microseconds * 1e-6);
  for (const double share : {0.001, 0.5, 0.99, 1.0}) {
    EXPECT_NEAR(histogram.Quantile(share), share * 1e-3, share * 1e-3 * 0.0025);
  }
  EXPECT_NEAR(histogram.mean(), 500.5e-6, 1e-12);
  histogram.Add(0);
  histogram.Add(1e9);
  EXPECT_EQ(histogram.min(), 0);
  EXPECT_EQ(histogram.max(), 1e9);
}

TEST(LoadGenerator, BoundsTheCallsInFlightAndCountsThoseHeldUp) {
  constexpr std::chrono::milliseconds kDuration(100);
  std::vector<std::future<void>> calls;
  const auto stall = [&](const std::function<void(const absl::Status&)>& ended) {
    calls.push_back(std::async(std::launch::async, [=] {
      std::this_thread::sleep_for(kDuration);  // So no call ends before the run does.
      ended(absl::ResourceExhaustedError("full"));
    }));
  };
  const cli::LoadTally tally = cli::RunLoad({.duration = kDuration, .in_flight = 3, .rate = 1000},
                                            stall, [](const cli::LoadTally&) {});
  EXPECT_LE(calls.size(), 3);
  EXPECT_EQ(tally.failed(), calls.size());
  EXPECT_EQ(tally.failed() + tally.unsent, 100);
  EXPECT_EQ(tally.latency.count(), 0);
}

}  // namespace
}  // namespace opmux::test
