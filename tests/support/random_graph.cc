#include "tests/support/random_graph.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

using absl::StrCat;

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

}  // namespace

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

}  // namespace opmux::test
