#include "server/metrics/stats.h"

#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

using metrics::Event;
using metrics::Flush;
using metrics::Stats;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Stats, AFusedStepIsCountedUnderEachOfItsOpsUntilAReset) {
  Runner runner;
  BatchBuilder builder;
  builder.Input("x", Values::Vector(Dtype::kF32, {1, 2, 3}))
      .Op("exp", {"x"}, {"e"})
      .Op("cast", {"e"}, {"y"}, {{"dtype", "u8"}});
  for (const bool fast : {false, true}) {
    builder.batch.fast = fast;
    EXPECT_EQ(runner.Run(builder.batch)->steps.at(0).approximate, fast);
  }
  const Stats stats = Stats::Read(runner.counters, {});
  ASSERT_EQ(stats.ops.size(), 2);
  const auto summary = [](const metrics::OpUse& use) {
    return std::tuple(use.op, use.executions, use.elements, use.bytes, use.approximations);
  };
  EXPECT_EQ(summary(stats.ops[0]), std::tuple("exp", 2, 6, 24, 1));
  EXPECT_EQ(summary(stats.ops[1]), std::tuple("cast", 2, 6, 6, 0));
  EXPECT_GT(stats.ops[1].seconds, 0);
  EXPECT_GT(stats.ops[1].predicted_seconds_per_element, 0);

  runner.counters.Reset();
  EXPECT_TRUE(Stats::Read(runner.counters, {}).ops.empty());
  EXPECT_EQ(runner.counters.Op("exp", "cpu").elements.total(), 6);
}

TEST(Stats, EachStrategyShowsWhereItWasUsed) {
  Rng rng(1);
  for (const cpu::Target target : cpu::SupportedTargets()) {
    Runner runner(target, 4, /*guarded=*/false);
    for (const int64_t length : {10, 300000})
      runner.Apply("tan", {Values::Random(Dtype::kF32, {length}, rng)});
    runner.Apply("tan", {Values::Random(Dtype::kBF16, {300000}, rng)});
    const int scalar = target == cpu::Target::kScalar ? 1 : 0;
    EXPECT_THAT(Stats::Read(runner.counters, {}).ops.at(0).strategies,
                ElementsAre(scalar, 1 - scalar, scalar, 1 - scalar, 1, 0));
  }
}

std::vector<std::string> AdviceFor(const std::function<void(metrics::Counters&)>& count,
                                   double utilization = 0) {
  metrics::Counters counters;
  count(counters);
  return Recommend(Stats::Read(counters, {{{.name = "cpu", .utilization = utilization}}}));
}

TEST(Recommendations, EachFollowsFromItsMeasurementAlone) {
  using Counters = metrics::Counters;
  const auto only = [](const char* text) { return ElementsAre(HasSubstr(text)); };
  EXPECT_THAT(AdviceFor([](Counters&) {}), ElementsAre());
  EXPECT_THAT(AdviceFor([](Counters& c) { c[Event::kMemoryRefusal].Add(); }),
              only("--memory_budget"));
  EXPECT_THAT(AdviceFor([](Counters& c) { c[Event::kQueueRefusal].Add(); }), only("--max_queued"));
  EXPECT_THAT(AdviceFor([](Counters& c) { c[Event::kQueueNanosecond].Add(1000); }, 0.9),
              only("--threads"));
  EXPECT_THAT(AdviceFor([](Counters& c) { c[Flush::kWindow].Add(100); }), only("--batch_window"));
  EXPECT_THAT(AdviceFor([](Counters& c) { c[Flush::kWindow].Add(99); }), ElementsAre());
  EXPECT_THAT(AdviceFor([](Counters& c) { c[Flush::kFull].Add(100); }), only("--batch_max_size"));
  EXPECT_THAT(AdviceFor([](Counters& c) { c[Event::kBatchRun].Add(100); }),
              only("more ops in each"));
  EXPECT_THAT(AdviceFor([](Counters& c) { c[Event::kCacheMiss].Add(100); }), only("same chains"));
  EXPECT_THAT(AdviceFor([](Counters& c) {
                c[Event::kBatchRun].Add();
                c[Event::kReadableElement].Add(20000);
              }),
              only("readable"));
  EXPECT_THAT(AdviceFor([](Counters& c) { c.Op("exp", "cpu").executions[0].Add(100); }),
              only("--cpu_target"));
  EXPECT_THAT(AdviceFor([](Counters& c) {
                metrics::OpCounters& exp = c.Op("exp", "cpu");
                exp.executions[1].Add();
                exp.nanoseconds.Add(std::chrono::seconds(1));
                exp.approximable_nanoseconds.Add(std::chrono::seconds(1));
              }),
              only("Exact exp takes 100% of kernel time: set ACCURACY_FAST"));
}

}  // namespace
}  // namespace opmux::test
