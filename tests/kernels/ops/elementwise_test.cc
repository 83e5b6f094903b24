#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/core/element.h"
#include "tests/kernels/ops/elementwise_reference.h"
#include "tests/kernels/ops/kernel_test.h"

namespace opmux::test {
namespace {

// Every combination of special values, then ordinary ones, then ones of any magnitude.
std::vector<Values> Operands(const OpDef& op, Dtype dtype, Rng& rng) {
  std::vector<Values> operands;
  const size_t arity = op.inputs.size();
  std::vector<Real> special = SpecialValues(dtype);
  if (arity == 3) special.resize(24);
  if (op.name == "lerp") special.resize(12);  // What inf - inf gives is left open.
  const auto combinations = static_cast<size_t>(std::pow(special.size(), arity));
  for (size_t period = 1; const ArgDef& arg : op.inputs) {
    const Dtype own = arg.own_dtypes.empty() ? dtype : Dtype::kBool;
    std::vector<Real> values;
    values.reserve(combinations);
    for (size_t i = 0; i < combinations; ++i)
      values.push_back(special[i / period % special.size()]);
    period *= special.size();
    for (const Real reach : {1.0L, 12.0L, 120.0L, kFloats.contains(own) ? 1e4L : 1e19L}) {
      const Values random = Values::Random(own, {1000}, rng, -reach, reach);
      values.insert(values.end(), random.values.begin(), random.values.end());
    }
    for (int i = 0; i < 2000 && kFloats.contains(dtype) && op.name != "lerp"; ++i) {
      const uint64_t bits = rng();
      values.push_back(LoadDouble(own, reinterpret_cast<const std::byte*>(&bits)));
    }
    operands.push_back(Values::Vector(own, values));
  }
  if (op.fallible_dtypes.contains(dtype)) {
    for (Real& b : operands[1].values) b = (op.name == "pow" ? b < 0 : b == 0) ? 5 : b;
  }
  return operands;
}

struct Expectation {
  Values exact;
  std::vector<Real> allowed;
};

Expectation Expect(const Reference& reference, const std::vector<Values>& operands, Dtype dtype,
                   Dtype result, const Shape& shape, bool gpu = false) {
  Expectation expectation = {{result, shape}};
  ForEachIndex(shape, [&](const Shape& index) {
    std::array<Real, 3> in = {};
    for (size_t i = 0; i < operands.size(); ++i) in[i] = operands[i].At(index);
    Real exact = 0;
    if (reference.integer != nullptr && !kFloats.contains(dtype)) {
      exact = static_cast<Real>(
          reference.integer(static_cast<int64_t>(in[0]), static_cast<int64_t>(in[1])));
    } else if (reference.op == "trunc_divide") {  // As in PyTorch, the quotient is rounded first.
      exact = std::trunc(RoundTo(ComputeDtype(dtype), in[0] / in[1]));
    } else {
      exact = reference.exact(in[0], in[1], in[2]);
    }
    if (!kFloats.contains(result)) exact = RoundTo(result, exact);
    expectation.exact.values.push_back(exact);
    expectation.allowed.push_back(
        reference.Allowed(result, exact, std::max(std::abs(in[0]), std::abs(in[1])), gpu));
  });
  return expectation;
}

std::vector<Values> Window(const std::vector<Values>& tensors, int64_t start, int64_t length) {
  std::vector<Values> windows;
  for (const Values& each : tensors) {
    const auto first = each.values.begin() + start;
    windows.push_back({each.dtype, {length}, {first, first + length}});
  }
  return windows;
}

class ElementwiseBase : public KernelTest {
 protected:
  Values Check(const Reference& reference, const std::vector<Values>& operands, Dtype dtype) {
    Values got = runner().Apply(reference.op, operands, reference.attrs);
    const Expectation expected = Expect(reference, operands, dtype, got.dtype, got.shape, on_gpu());
    if (got.values.empty()) return got;
    size_t last = 0;
    const auto allowed = [&](size_t i) { return expected.allowed[last = i]; };
    EXPECT_TRUE(Near(got, expected.exact, allowed))
        << reference.op << " " << Describe(operands) << "near the operands "
        << operands.front().values[last % operands.front().values.size()] << ", "
        << operands.back().values[last % operands.back().values.size()];
    return got;
  }

  static const Reference& Find(const std::string& op) {
    return *std::ranges::find(References(), op, &Reference::op);
  }
};

OPMUX_ON_EVERY_TARGET(Elementwise, ElementwiseBase);
OPMUX_ON_TARGETS(CpuElementwise, ElementwiseBase, kCpuTargets);

TEST_P(Elementwise, EveryOpHasKernelsAndEveryElementwiseOneAReference) {
  for (const RegisteredOp* op : runner().registry.snapshot()->List()) {
    const OpDef& def = *op->def;
    if (def.kind == OpKind::kPlanning) continue;
    for (const Dtype dtype : Members(def.dtypes)) {
      const Backend backend = GetParam().gpu.value_or(
          GetParam().cpu == cpu::Target::kScalar ? Backend::kScalar : Backend::kSimd);
      const KernelDef* kernel = op->FindKernel(KindOf(backend), dtype);
      ASSERT_NE(kernel, nullptr) << def.name << " has no code for " << Name(dtype);
      EXPECT_EQ(kernel->backend, backend) << def.name;
    }
    if (def.kind == OpKind::kElementwise && def.name != "cast") {
      EXPECT_GT(std::ranges::count(References(), def.name, &Reference::op), 0)
          << def.name << " has no reference";
    }
  }
}

TEST_P(Elementwise, MeetsItsBoundWithTheSameBitsAtEveryLengthAndPosition) {
  Rng rng(1);
  for (const Reference& reference : References()) {
    const OpDef& op = runner().Def(reference.op);
    for (const Dtype dtype : Members(op.dtypes)) {
      const std::vector<Values> operands = Operands(op, dtype, rng);
      const std::vector<Values> whole = {Check(reference, operands, dtype)};
      for (int64_t length = 0; length <= 70; ++length) {
        // Half of the windows lie among the special values.
        const auto start =
            static_cast<int64_t>(rng() % (length % 2 == 0 ? 40 : whole[0].values.size() - length));
        ASSERT_TRUE(Same(runner().Apply(op.name, Window(operands, start, length), reference.attrs),
                         Window(whole, start, length)[0]))
            << op.name << " " << Name(dtype) << " from " << start << ", length " << length;
      }
    }
  }
}

TEST_P(Elementwise, KeepsTheSignOfZero) {
  for (const char* op : {"neg", "floor", "ceil", "round", "trunc", "sqrt", "sin", "tanh", "erf"}) {
    for (const Dtype dtype : Members(kFloats)) {
      const Values x = Values::Vector(dtype, {0.0, -0.0, 0.25, op[0] == 's' ? 1 : -0.25});
      const Values y = runner().Apply(op, {x});
      for (size_t i = 0; i < x.values.size(); ++i) {
        EXPECT_EQ(std::signbit(y.values[i]), std::signbit(Find(op).exact(x.values[i], 0, 0)))
            << op << " " << Name(dtype) << " " << x.values[i];
      }
    }
  }
}

TEST_P(Elementwise, CastsBetweenAllDtypes) {
  Rng rng(2);
  for (const Dtype from : kAllDtypes) {
    std::vector<Real> values = Operands(runner().Def("abs"), from, rng)[0].values;
    for (const Dtype narrow : Members(kFloats)) {  // Ties, and their nearest neighbours.
      for (const Real base : {0.0L, 1.0L, 3 + Ulp(narrow, 3), 0x1p14L, 0x1p30L, 0x1p62L}) {
        const Real tie = base + Ulp(narrow, base) / 2;
        const Real step = kFloats.contains(from) ? Ulp(from, tie) : 1;
        values.insert(values.end(), {tie, tie - step, tie + step, -tie, -tie - step});
      }
    }
    const Values x = Values::Vector(from, values);
    for (const Dtype to : kAllDtypes) {
      Values exact = {to, x.shape, x.values};
      for (Real& value : exact.values) value = ReferenceCast(value, from, to);
      const RawAttrs attrs = {{"dtype", std::string(Name(to))}};
      EXPECT_TRUE(Same(runner().Apply("cast", {x}, attrs), exact)) << Name(from) << " " << Name(to);
      for (int64_t length = 0; length <= 70; ++length) {
        ASSERT_TRUE(Same(runner().Apply("cast", Window({x}, 9, length), attrs),
                         Window({exact}, 9, length)[0]));
      }
    }
  }
}

TEST_P(Elementwise, AnyByteButZeroIsTrue) {
  Tensor flags = Values::Vector(Dtype::kU8, {0, 1, 2, 128, 255}).Pack();
  flags.type.dtype = Dtype::kBool;
  BatchBuilder builder;
  builder.Input("b", flags)
      .Op("cast", {"b"}, {"i"}, {{"dtype", "i32"}})
      .Op("logical_not", {"b"}, {"n"})
      .Op("sum", {"b"}, {"s"});
  const Outcome outcome = *runner().Run(builder.batch);
  EXPECT_THAT(Values::Unpack(outcome.results[0].tensor).values,
              testing::ElementsAre(0, 1, 1, 1, 1));
  EXPECT_THAT(Values::Unpack(outcome.results[1].tensor).values,
              testing::ElementsAre(1, 0, 0, 0, 0));
  EXPECT_THAT(Values::Unpack(outcome.results[2].tensor).values, testing::ElementsAre(4));
}

TEST_P(Elementwise, Broadcasts) {
  const std::vector<std::pair<Shape, Shape>> cases = {
      {{}, {}},
      {{5}, {}},
      {{1}, {1, 1}},
      {{0, 3}, {3}},
      {{2, 0}, {2, 1}},
      {{700, 3}, {3}},
      {{700, 3}, {700, 1}},
      {{3, 40, 50}, {3, 1, 1}},
      {{67, 1}, {1, 71}},
      {{9, 1023}, {1023}},
      {{5, 1025}, {1, 1025}},
      {{3, 20000}, {3, 1}},
      {{32767}, {}},
      {{32768}, {32768}},
      {{32769}, {32769}},
      {{4, 1, 5, 1}, {3, 1, 2}},
      {{2, 1, 2, 1, 2, 1, 2, 1}, {1, 3, 1, 3, 1, 3, 1, 3}}};
  Rng rng(3);
  for (const auto& [a, b] : cases) {
    for (const Dtype dtype : {Dtype::kF32, Dtype::kF64, Dtype::kBF16, Dtype::kI8}) {
      const Values x = Values::Random(dtype, a, rng, -99, 99);
      const Values y = Values::Random(dtype, b, rng, 1, 99);
      EXPECT_EQ(Check(Find("sub"), {x, y}, dtype).shape, *Broadcast(a, b));
      if (dtype == Dtype::kI8) Check(Find("floor_divide"), {x, y}, dtype);
      Check(Find("where"), {Values::Random(Dtype::kBool, b, rng), y, x}, dtype);
    }
  }
}

TEST_P(Elementwise, AScalarF32KeepsItsPrecisionBesideHalves) {
  const Values x = Values::Vector(Dtype::kBF16, {1, 255});
  const Values y = runner().Apply("sub", {x, Values::Scalar(Dtype::kF32, 0.999)});
  EXPECT_TRUE(Same(y, Values::Vector(Dtype::kBF16, {1 - 0.999F, 254})));
}

TEST_P(Elementwise, IntegerFaultsFailAtEveryPosition) {
  for (const char* op : {"floor_divide", "trunc_divide", "remainder", "fmod", "pow"}) {
    for (const Dtype dtype : Members(kIntegers)) {
      if (op[0] == 'p' && dtype == Dtype::kU8) continue;
      for (size_t at = 0; at < 35; ++at) {
        Values b = Values::Vector(dtype, std::vector<Real>(35, 2));
        b.values[at] = op[0] == 'p' ? -1 : 0;
        EXPECT_TRUE(IsInvalid(runner().TryApply(op, {Values::Scalar(dtype, 7), b}),
                              op[0] == 'p' ? "negative power" : "divided by zero"));
      }
    }
  }
}

TEST_P(CpuElementwise, ApproximationsKeepTheirBoundAndSpecialValues) {
  Rng rng(4);
  runner().fast = true;
  for (const Reference& reference : References()) {
    const OpDef& op = runner().Def(reference.op);
    if (op.inputs.size() > 1 || !op.dtypes.contains(Dtype::kF32)) continue;
    const std::vector<Values> x = Operands(op, Dtype::kF32, rng);
    const Values got = runner().Apply(op.name, x, reference.attrs);
    const Values exact = Expect(reference, x, Dtype::kF32, got.dtype, got.shape).exact;
    const auto allowed = [&](size_t i) {
      const bool limit =
          std::isinf(x[0].values[i]) && exact.values[i] == std::rint(exact.values[i]);
      return limit ? 0 : AllowedWhenFast(exact.values[i]);
    };
    EXPECT_TRUE(Near(got, exact, allowed)) << op.name;
  }
}

TEST_P(CpuElementwise, ALookupTableGivesTheBitsOfComputing) {
  Rng rng(5);
  for (const auto& [dtype, threshold] : {std::pair{Dtype::kU8, 1024},
                                         {Dtype::kI8, 1024},
                                         {Dtype::kBF16, 262144},
                                         {Dtype::kF16, 262144}}) {
    Tensor keys = Values::Random(Dtype::kI64, {threshold}, rng, -1e19, 1e19).Pack();
    std::vector<Outcome> outcomes;
    for (const int64_t length : {threshold - 1, threshold}) {
      keys.type = {dtype, {length}};
      BatchBuilder builder;
      builder.Input("x", keys)
          .Input("s", Values::Scalar(Dtype::kF32, 0.03))
          .Op("cast", {"x"}, {"f"}, {{"dtype", "f32"}})
          .Op("mul", {"f", "s"}, {"m"})
          .Op("atan", {"m"}, {"y"});
      outcomes.push_back(*runner().Run(builder.batch));
      EXPECT_EQ(outcomes.back().steps.at(0).strategy == Strategy::kLookupTable,
                length == threshold);
    }
    EXPECT_EQ(0, std::memcmp(outcomes[0].results[0].tensor.buffer.get(),
                             outcomes[1].results[0].tensor.buffer.get(),
                             (threshold - 1) * sizeof(float)));
  }
}

// Unguarded, because streaming stores need the alignment that real buffers have.
TEST_P(Elementwise, OutputsOnBothSidesOfTheStreamingThresholdAreWhole) {
  Runner plain(GetParam(), 4, /*guarded=*/false);
  for (const int64_t length : {(4 << 20) - 1, 4 << 20, (4 << 20) + 37}) {
    std::vector<int32_t> x(length);
    std::iota(x.begin(), x.end(), 0);
    BatchBuilder builder;
    builder.Input("x", Tensor{{Dtype::kI32, {length}}, Borrow(x.data())})
        .Op("neg", {"x"}, {"y"})
        .Op("cast", {"y"}, {"z"}, {{"dtype", "u8"}})
        .Outputs({"y", "z"});
    const Outcome outcome = *plain.Run(builder.batch);
    const auto* y = reinterpret_cast<const int32_t*>(outcome.results[0].tensor.buffer.get());
    const auto* z = reinterpret_cast<const uint8_t*>(outcome.results[1].tensor.buffer.get());
    EXPECT_TRUE(std::ranges::all_of(
        x, [&](int32_t i) { return y[i] == -i && z[i] == static_cast<uint8_t>(-i); }));
  }
}

}  // namespace
}  // namespace opmux::test
