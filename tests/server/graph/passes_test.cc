// Each pass does what it says to a small graph, and changes no bit of a random one.
#include "server/graph/builder.h"
#include "tests/support/expect.h"
#include "tests/support/random_graph.h"

namespace opmux::test {
namespace {

// The graph's ops in order, with "+" between those that are fused.
std::string Outline(const Graph& graph) {
  std::string text;
  for (const Graph::Node& node : graph.nodes) {
    absl::StrAppend(&text, text.empty() ? "" : node.fused ? "+" : " ", node.def().name);
  }
  return text;
}

void ExpectWellFormed(const Graph& graph) {
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Graph::Node& node = graph.nodes[index];
    for (const int id : node.inputs) ASSERT_LT(graph.values[id].producer, index);
    for (const int id : node.outputs) ASSERT_EQ(graph.values[id].producer, index);
    if (!node.fused) continue;
    const Graph::Node& before = graph.nodes.at(index - 1);
    ASSERT_EQ(graph.values[node.outputs[0]].type.shape, graph.values[before.outputs[0]].type.shape);
  }
}

TEST(Passes, RemoveWhatIsUnusedAndThenFuse) {
  Runner runner;
  BatchBuilder builder;
  builder.Input("x", Values::Vector(Dtype::kF32, {1, 2}))
      .Op("exp", {"x"}, {"e"})
      .Op("abs", {"e"}, {"unused"})
      .Op("sum", {"x"}, {"s"})
      .Op("div", {"e", "s"}, {"y"})
      .Outputs({"y"});
  const OpScope scope = runner.registry.snapshot();
  Graph graph = BuildGraph(builder.batch, scope).value();
  std::vector<std::string> outlines = {Outline(graph)};
  for (const Pass& pass : AllPasses()) {
    ASSERT_TRUE(pass.run(graph, runner.evaluator()).ok());
    outlines.push_back(Outline(graph));
  }
  outlines.erase(std::ranges::unique(outlines).begin(), outlines.end());
  EXPECT_THAT(outlines, testing::ElementsAre("exp abs sum div", "exp sum div", "sum exp+div"));
}

TEST(Passes, AProductTakesItsBiasActivationAndResidualAndKeepsTheirBits) {
  Runner runner(cpu::SupportedTargets().back());
  Rng rng(1);
  for (const Dtype dtype : {Dtype::kF32, Dtype::kF64}) {
    for (const auto& [m, k, n] :
         {std::array<int64_t, 3>{1, 5, 3}, {7, 300, 530}, {150, 90, 333}, {3, 0, 20}}) {
      BatchBuilder builder;
      builder.Input("x", Values::Random(dtype, {2, m, k}, rng, -1, 1))
          .Input("w", Values::Random(dtype, {k, n}, rng, -1, 1))
          .Input("bias", Values::Random(dtype, {n}, rng, -1, 1))
          .Input("residual", Values::Random(dtype, {2, m, n}, rng, -1, 1))
          .Input("scale", Values::Random(dtype, {m, 1}, rng, -1, 1))
          .Op("matmul", {"x", "w"}, {"p"})
          .Op("add", {"bias", "p"}, {"a"})
          .Op("gelu", {"a"}, {"g"})
          .Op("mul", {"g", "scale"}, {"s"})
          .Op("add", {"s", "residual"}, {"r"})
          .Op("sub", {"r", "p"}, {"y"})
          .Op("matmul", {"x", "w"}, {"wanted"})
          .Op("relu", {"wanted"}, {"z"})
          .Outputs({"y", "z", "wanted"});
      const Batch& batch = builder.batch;
      const Plan fused = runner.MakePlan(batch, AllPasses()).value();
      EXPECT_EQ(Outline(fused.graph), "matmul+add+gelu+mul+add+sub matmul relu");
      EXPECT_EQ(fused.steps.size(), 3);
      const Tensor got = runner.Run(batch, fused).value().results[0].tensor;
      const Tensor plain =
          runner.Run(batch, runner.MakePlan(batch, {}).value()).value().results[0].tensor;
      EXPECT_EQ(std::memcmp(got.buffer.get(), plain.buffer.get(), got.type.bytes()), 0);
    }
  }
}

TEST(Passes, RandomGraphsGiveTheSameBitsWithAndWithoutEach) {
  Runner runner(cpu::SupportedTargets().back());
  const OpScope scope = runner.registry.snapshot();
  Rng rng(3);
  for (int round = 0; round < 40; ++round) {
    const RandomGraph random = MakeGraph(runner, 1 + static_cast<int>(rng() % 20), 60, rng);
    const Batch& batch = random.builder.batch;
    for (size_t left_out = 0; left_out <= AllPasses().size(); ++left_out) {
      std::vector<Pass> passes(AllPasses().begin(), AllPasses().end());
      if (left_out < passes.size()) passes.erase(passes.begin() + static_cast<int>(left_out));
      SCOPED_TRACE(absl::StrCat("round ", round, " without pass ", left_out));
      Graph graph = BuildGraph(batch, scope).value();
      for (const Pass& pass : passes) {
        SCOPED_TRACE(pass.name);
        ASSERT_TRUE(pass.run(graph, runner.evaluator()).ok());
        ExpectWellFormed(graph);
      }
      ExpectSameBits(runner.Run(batch, runner.MakePlan(batch, passes).value()).value(), random);
    }
  }
}

}  // namespace
}  // namespace opmux::test
