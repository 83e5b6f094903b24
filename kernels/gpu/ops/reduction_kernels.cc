// Reductions, softmax and the norms: a fold for each statistic, and a map to apply them. Floats are
// summed in f64.
#include <cmath>

#include "absl/strings/str_cat.h"
#include "kernels/core/element.h"
#include "kernels/gpu/ops/fold.h"
#include "kernels/gpu/ops/kernel_table.h"
#include "kernels/gpu/ops/map.h"

namespace opmux::gpu {
namespace {

using absl::StrCat;
using enum Dtype;

struct Reduction {
  Array Statistic(const Fold& fold) const { return FoldToScratch(commands, fold, x, dims); }

  Commands& commands;
  const Attrs& attrs;
  Array x;
  DimSet dims;
};

Fold SumOf(absl::string_view term, std::string finish = "s.a") {
  return {.a = kF64,
          .take = StrCat("s.a = ", term, ";"),
          .join = "s.a += o.a;",
          .finish = std::move(finish)};
}

Fold Shifted(Fold fold, Array shift) {
  fold.shift = std::move(shift);
  return fold;
}

template <bool kMax>
Fold ExtremeOf(Dtype dtype, absl::string_view term = "x") {
  std::string empty = kMax ? "-INFINITY" : "INFINITY";
  if (!kFloats.contains(dtype)) {
    empty = kMax ? StrCat(RangeOf(dtype).lowest + 1, " - 1") : StrCat(RangeOf(dtype).highest);
  }
  return {.a = ComputeDtype(dtype),
          .empty = std::move(empty),
          .take = StrCat("s.a = ", term, ";"),
          .join = kMax ? "s.a = MAXIMUM(s.a, o.a);" : "s.a = MINIMUM(s.a, o.a);"};
}

template <bool kMax>
Fold Extreme(const Reduction& r) {
  return ExtremeOf<kMax>(r.x.dtype);
}

Fold Sum(const Reduction& r) {
  if (kFloats.contains(r.x.dtype)) return SumOf("x");
  return {.a = kI64, .take = "s.a = x;", .join = "s.a = (u64)s.a + o.a;"};
}

Fold Prod(const Reduction& r) {
  const bool floats = kFloats.contains(r.x.dtype);
  return {.a = floats ? kF64 : kI64,
          .empty = "1",
          .take = "s.a = x;",
          .join = floats ? "s.a *= o.a;" : "s.a = (u64)s.a * o.a;"};
}

Fold Mean(const Reduction& /*r*/) { return SumOf("x", "s.a / n"); }

Fold LogSumExp(const Reduction& r) {
  Fold top = Extreme<true>(r);
  top.finish = "fabs(s.a) < INFINITY ? s.a : 0";
  return Shifted(SumOf("exp(x - shift)", "log(s.a) + shift"), r.Statistic(top));
}

Fold Norm(const Reduction& r) {
  const double p = r.attrs.Float("p");
  if (std::isinf(p)) return (p > 0 ? ExtremeOf<true> : ExtremeOf<false>)(r.x.dtype, "fabs(x)");
  if (p == 0) return SumOf("x != 0");
  if (p == 1) return SumOf("fabs(x)");
  if (p == 2) return SumOf("(double)x * x", "sqrt(s.a)");
  Fold fold = SumOf("pow((double)fabs(x), p)", "pow(s.a, 1 / p)");
  fold.p = p;
  return fold;
}

// The squared deviations from the mean. Their plain sum shows what the mean lost in rounding.
constexpr const char* kDeviations =
    "(s.b == INFINITY ? s.b : s.b < s.a * (s.a / n) ? 0 : s.b - s.a * (s.a / n))";

Fold Moments(const Array& mean, std::string finish, double p) {
  return {.a = kF64,
          .b = kF64,
          .take = "s.a = x - shift; s.b = s.a * s.a;",
          .join = "s.a += o.a; s.b += o.b;",
          .finish = std::move(finish),
          .p = p,
          .shift = mean};
}

template <bool kRoot>
Fold Spread(const Reduction& r) {
  return Moments(r.Statistic(Mean(r)),
                 StrCat(kRoot ? "sqrt(" : "(", kDeviations, " / (n > p ? n - p : 0))"),
                 r.attrs.Float("correction"));
}

// b is 1 more than the position, so that 0 means no term yet.
template <bool kMax>
Fold Search(const Reduction& r) {
  return {.a = ComputeDtype(r.x.dtype),
          .take = "s.a = x; s.b = t + 1;",
          .join = StrCat("const bool tie = o.a == s.a || (o.a != o.a && s.a != s.a);"
                         "const bool better = tie ? o.b < s.b : o.a != o.a || o.a ",
                         kMax ? ">" : "<", " s.a; if (o.b != 0 && (s.b == 0 || better)) s = o;"),
          .finish = "s.b - 1",
          .result = kI64};
}

template <Fold (*kFold)(const Reduction&), auto kDims = ReducedDims>
void Reduce(const KernelCall& call, Commands& commands) {
  const TensorRef& x = call.inputs[0];
  const Reduction r = {commands, *call.attrs, Array::Of(x), *kDims(*call.attrs, x.shape().size())};
  RunFold(commands, kFold(r), r.x, r.dims, Array::Of(call.outputs[0]));
}

template <bool kLog>
void Softmax(const KernelCall& call, Commands& commands) {
  const Reduction r = {commands, *call.attrs, Array::Of(call.inputs[0]), DimSet().set(DimOf(call))};
  const Array top = r.Statistic(Extreme<true>(r));
  Fold sum = Shifted(SumOf("exp(x - shift)", kLog ? "log(s.a)" : "s.a"), top);
  sum.result = top.dtype;
  RunMap(commands, Array::Of(call.outputs[0]), top.dtype,
         kLog ? "v0 - v1 - v2" : "exp(v0 - v1) / v2", {r.x, top, r.Statistic(sum)});
}

// 1 / sqrt(squares / n + p), but NaN where the squares overflowed: zeros would pass for an answer.
std::string Scale(absl::string_view squares) {
  return StrCat(squares, " == INFINITY ? NAN : 1 / sqrt(", squares, " / n + p)");
}

template <bool kCentre>
void Normalize(const KernelCall& call, Commands& commands) {
  const Array x = Array::Of(call.inputs[0]);
  const Reduction r = {commands, *call.attrs, x, DimSet().set(x.shape.size() - 1)};
  std::vector<Array> inputs = {x};
  std::string expression = "v0";
  const auto apply = [&](const char* sign, Array operand) {
    expression = StrCat("(", expression, sign, "v", inputs.size(), ")");
    inputs.push_back(std::move(operand));
  };
  Fold scale = SumOf("(double)x * x", Scale("s.a"));
  if (kCentre) {
    const Array mean = r.Statistic(Mean(r));
    apply(" - ", mean);
    // The mean of f64 values has no spare digits.
    if (x.dtype == kF64) apply(" - ", r.Statistic(Shifted(SumOf("x - shift", "s.a / n"), mean)));
    scale = Moments(mean, Scale(kDeviations), 0);
  }
  scale.p = call.attrs->Float("eps");
  apply(" * ", r.Statistic(scale));
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    apply(i == 1 ? " * " : " + ", Array::Of(call.inputs[i]));
  }
  RunMap(commands, Array::Of(call.outputs[0]), kF64, expression, inputs);
}

}  // namespace

void AddReductionKernels(KernelTable& table) {
  table["sum"] = Reduce<Sum>;
  table["prod"] = Reduce<Prod>;
  table["amax"] = table["any"] = Reduce<Extreme<true>>;
  table["amin"] = table["all"] = Reduce<Extreme<false>>;
  table["mean"] = Reduce<Mean>;
  table["logsumexp"] = Reduce<LogSumExp>;
  table["norm"] = Reduce<Norm>;
  table["var"] = Reduce<Spread<false>>;
  table["std"] = Reduce<Spread<true>>;
  table["argmax"] = Reduce<Search<true>, SearchedDims>;
  table["argmin"] = Reduce<Search<false>, SearchedDims>;
  table["softmax"] = Softmax<false>;
  table["log_softmax"] = Softmax<true>;
  table["layer_norm"] = Normalize<true>;
  table["rms_norm"] = Normalize<false>;
}

}  // namespace opmux::gpu
