// Reductions, as a fold for each statistic. Floats are summed in f64.
#include <cmath>

#include "absl/strings/str_cat.h"
#include "kernels/core/element.h"
#include "kernels/gpu/ops/fold.h"
#include "kernels/gpu/ops/kernel_table.h"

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
}

}  // namespace opmux::gpu
