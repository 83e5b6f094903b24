// Seeded random graphs give the same bits fused and unfused, batched and alone, on 1 and 4 threads,
// and wherever their inputs lie in memory.
#include "absl/strings/str_cat.h"
#include "tests/support/expect.h"
#include "tests/support/random_graph.h"

namespace opmux::test {
namespace {

using absl::StrCat;

TEST(SameBits, RandomGraphs) {
  for (const cpu::Target target : cpu::SupportedTargets()) {
    Runner one(target, 1, /*guarded=*/false);
    Runner four(target, 4);
    Rng rng(7);
    size_t fused = 0;
    for (int round = 0; round < 40; ++round) {
      SCOPED_TRACE(StrCat(Name(target), " round ", round));
      const bool large = round % 10 == 0;
      std::vector<RandomGraph> graphs;
      graphs.reserve(3);
      for (int i = 0; i < (large ? 1 : 3); ++i) {
        graphs.push_back(
            MakeGraph(one, large ? 261 : 1 + static_cast<int>(rng() % 30), large ? 20 : 90, rng));
      }
      std::vector<const Batch*> group;
      for (const RandomGraph& graph : graphs) {
        const Outcome outcome = one.Run(graph.builder.batch).value();
        ExpectSameBits(outcome, graph);
        for (const Outcome::Step& step : outcome.steps) fused += step.ops.size() - 1;
        ExpectSameBits(four.Run(graph.builder.batch).value(), graph);
        group.insert(group.end(), 2, &graph.builder.batch);
      }
      const std::vector<Outcome> together = four.RunTogether(group);
      for (size_t i = 0; i < together.size(); ++i) ExpectSameBits(together[i], graphs[i / 2]);
    }
    EXPECT_GT(fused, 1000);
    EXPECT_GT(four.counters[metrics::Event::kLaunchSaved].total(), 1000);
  }
}

TEST(SameBits, EveryHeavyOpOnOneAndFourThreads) {
  Runner one(cpu::SupportedTargets().back(), 1, /*guarded=*/false);
  Runner four(cpu::SupportedTargets().back(), 4);
  Rng rng(8);
  for (const Dtype dtype : {Dtype::kF32, Dtype::kF64}) {
    const Values x = Values::Random(dtype, {301, 301}, rng);
    const Values v = Values::Random(dtype, {301}, rng);
    for (const std::vector<Values>& in : {std::vector{x, x}, {x, v}, {v, x}, {v, v}}) {
      EXPECT_EQ(one.Apply("matmul", in).values, four.Apply("matmul", in).values);
    }
    for (const char* op : {"sum", "var", "norm", "logsumexp", "softmax", "cumsum"}) {
      for (const RawAttrs& attrs : {RawAttrs{}, RawAttrs{{"dim", 0.0}}, RawAttrs{{"dim", 1.0}}}) {
        EXPECT_EQ(one.Apply(op, {x}, attrs).values, four.Apply(op, {x}, attrs).values) << op;
      }
    }
  }
}

}  // namespace
}  // namespace opmux::test
