// Seeded random graphs give the same bits fused and unfused, batched and alone, on 1 and 4 threads,
// and wherever their inputs lie in memory.
#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"
#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

using absl::StrCat;

// Built one op at a time, so it also holds what each op gives when it runs by itself.
struct RandomGraph {
  BatchBuilder builder;
  std::map<std::string, Values> values;
};

RawAttrs RandomAttrs(const OpDef& op, Rng& rng) {
  RawAttrs attrs;
  for (const AttrDef& attr : op.attrs) {
    if (attr.type == AttrType::kDtype)
      attrs.push_back({attr.name, std::string(Name(kAllDtypes[rng() % 10]))});
    if (attr.type == AttrType::kBool) attrs.push_back({attr.name, rng() % 2 == 0});
    if (attr.name == "dim") attrs.push_back({attr.name, static_cast<double>(rng() % 2)});
    if (attr.name == "dims") attrs.push_back({attr.name, List({1, 0})});
  }
  return attrs;
}

RandomGraph MakeGraph(Runner& runner, int64_t side, int ops, Rng& rng) {
  RandomGraph graph;
  Names names;
  const auto define = [&](const Values& values) {
    graph.values[names.emplace_back(StrCat(names.size()))] = values;
    return names.back();
  };
  const Dtype dtype = kAllDtypes[rng() % 2 == 0 ? 0 : rng() % 9];
  for (const Shape& shape : {Shape{}, {side}, {side, 1}, {side, side}, {side, side}}) {
    const Values input = Values::Random(dtype, shape, rng);
    graph.builder.Input(define(input), input);
  }
  const std::vector<const RegisteredOp*> all = runner.registry.snapshot()->List();
  for (int trial = 0; trial < 400 && std::ssize(graph.builder.batch.ops) < ops; ++trial) {
    const OpDef& op = rng() % 3 == 0
                          ? runner.Def(std::array{"add", "sub", "mul", "cast"}[rng() % 4])
                          : *all[rng() % all.size()]->def;
    Names in;
    std::vector<Values> inputs;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      in.push_back(names[names.size() - 1 - rng() % (rng() % 2 == 0 ? 2 : names.size())]);
      inputs.push_back(graph.values[in.back()]);
    }
    const RawAttrs attrs = RandomAttrs(op, rng);
    if (op.name == "embedding" || op.name == "stack" || op.name == "unsqueeze" ||
        op.name == "flatten")
      continue;
    const auto result = runner.TryApply(op.name, inputs, attrs);
    if (!result.ok()) continue;
    graph.builder.Op(op.name, in, {define(result->at(0))}, attrs);
    if (rng() % 4 == 0) graph.builder.Outputs({names.back()});
  }
  graph.builder.Outputs({names.back()});
  return graph;
}

// Any NaN counts as the same.
void ExpectSameBits(const Outcome& outcome, const RandomGraph& graph) {
  for (const Outcome::Result& result : outcome.results) {
    ASSERT_TRUE(IsOk(result.fault.status));
    const Values got = Values::Unpack(result.tensor);
    const Values& alone = graph.values.at(std::string(result.name));
    ASSERT_EQ(got.shape, alone.shape);
    ASSERT_TRUE(std::ranges::equal(got.values, alone.values,
                                   [](Real a, Real b) {
                                     return std::isnan(a)
                                                ? std::isnan(b)
                                                : a == b && std::signbit(a) == std::signbit(b);
                                   }))
        << "value " << result.name;
  }
}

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
