// Reductions, each a few folds and a formula on their results.
#include <cmath>

#include "kernels/core/geometry.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/program/reducer.h"

namespace opmux::cpu {
namespace {

using Value = Formula::Value;
using enum Dtype;

struct Reduction {
  Reducer& reducer;
  const Attrs& attrs;
  DimSet dims;
  Dtype dtype;
  Array out;
};

template <Fold kFold>
void Extreme(const Reduction& r) {
  r.reducer.ReduceInto(r.out, kFold, ComputeDtype(r.dtype));
}

void Sum(const Reduction& r) { r.reducer.ReduceInto(r.out, Fold::kSum, ComputeDtype(r.out.dtype)); }

// The maximum of nothing is the lowest i32, which would read as true.
void Any(const Reduction& r) {
  if (r.reducer.terms() > 0) return Extreme<Fold::kMax>(r);
  r.reducer.ReduceInto(r.out, Fold::kSum, kI64);
}

void Prod(const Reduction& r) {
  r.reducer.ReduceInto(r.out, Fold::kProd, kFloats.contains(r.dtype) ? kF64 : kI64);
}

void Mean(const Reduction& r) {
  const Array sum = r.reducer.Reduce(Fold::kSum, ComputeDtype(r.dtype));
  r.reducer.Finish(sum, r.out, [&](Formula& f, Value total) {
    return f("div",
             {f.Cast(total, kF64), f.Constant(static_cast<double>(r.reducer.terms()), kF64)});
  });
}

void LogSumExp(const Reduction& r) {
  const Dtype dtype = ComputeDtype(r.dtype);
  const Array shift = r.reducer.Reduce(Fold::kMax, dtype);
  r.reducer.Finish(shift, shift, [&](Formula& f, Value top) {
    return f("where", {f("isfinite", {top}, dtype, kBool), top, f.Constant(0, dtype)});
  });
  const Array sum = r.reducer.Reduce(Fold::kSum, dtype, [&](Formula& f, Value x) {
    return f("exp", {f("sub", {x, f.Load(shift, dtype)})});
  });
  r.reducer.Finish(sum, r.out, [&](Formula& f, Value total) {
    return f("add", {f("log", {total}), f.Load(shift, dtype)});
  });
}

void Norm(const Reduction& r) {
  const double p = r.attrs.Float("p");
  const auto magnitude = [](Formula& f, Value x) { return f("abs", {x}); };
  if (std::isinf(p) || p == 1) {
    const Fold fold = p == 1 ? Fold::kSum : p > 0 ? Fold::kMax : Fold::kMin;
    return r.reducer.ReduceInto(r.out, fold, ComputeDtype(r.dtype), magnitude);
  }
  if (p == 0) {
    return r.reducer.ReduceInto(r.out, Fold::kSum, kBool,
                                [](Formula& f, Value x) { return f.Cast(x, kI64); });
  }
  // In f64, where the powers of an f32 do not overflow.
  const Array sum = r.reducer.Reduce(Fold::kSum, kF64, [&](Formula& f, Value x) {
    return p == 2 ? f("square", {x}) : f("pow", {magnitude(f, x), f.Constant(p, kF64)});
  });
  r.reducer.Finish(sum, r.out, [&](Formula& f, Value total) {
    return p == 2 ? f("sqrt", {total}) : f("pow", {total, f.Constant(1 / p, kF64)});
  });
}

template <bool kRoot>
void Spread(const Reduction& r) {
  r.reducer.Centre();
  const Array squares = r.reducer.Reduce(Fold::kSum, kF64, [&](Formula& f, Value x) {
    return f("square", {r.reducer.Centred(f, x)});
  });
  const auto terms = static_cast<double>(r.reducer.terms());
  const double freedom = terms == 0 ? 0 : terms - r.attrs.Float("correction");
  r.reducer.Finish(squares, r.out, [&](Formula& f, Value total) {
    const Value variance = f("div", {total, f.Constant(std::max(freedom, 0.0), kF64)});
    return kRoot ? f("sqrt", {variance}) : variance;
  });
}

// The lowest position that holds the extreme, or NaN: then the extreme is NaN too.
template <Fold kFold>
void Search(const Reduction& r) {
  Dtype dtype = ComputeDtype(r.dtype);
  const Array extreme = r.reducer.Reduce(kFold, dtype);
  if (r.reducer.terms() > std::numeric_limits<int32_t>::max()) {
    dtype = kFloats.contains(dtype) ? kF64 : kI64;
  }
  const Dtype index = SizeOf(dtype) == 4 ? kI32 : kI64;
  r.reducer.ReduceInto(r.out, Fold::kMin, dtype, [&](Formula& f, Value x) {
    return f("index_if_found", {x, f.Load(extreme, dtype), f.Position(r.dims, index)}, dtype,
             index);
  });
}

template <void (*kReduce)(const Reduction&), auto kDims = ReducedDims>
KernelFunctions Reducing() {
  return {[](const Loops& loops, const KernelCall& call, RunContext& context) {
            const TensorRef& x = call.inputs[0];
            const DimSet dims = *kDims(*call.attrs, x.shape().size());
            Reducer reducer(loops, Array::Of(x), dims, Scratch(call.scratch), context);
            kReduce({reducer, *call.attrs, dims, x.dtype(), Array::Of(call.outputs[0])});
            return absl::OkStatus();
          },
          [](const KernelCall& call, int /*threads*/) {
            const Shape& shape = call.inputs[0].shape();
            return Reducer::ScratchBytes(shape, *kDims(*call.attrs, shape.size()));
          }};
}

}  // namespace

void AddReductionKernels(KernelTable& table) {
  table["sum"] = Reducing<Sum>();
  table["prod"] = Reducing<Prod>();
  table["amax"] = Reducing<Extreme<Fold::kMax>>();
  table["amin"] = Reducing<Extreme<Fold::kMin>>();
  table["all"] = Reducing<Extreme<Fold::kMin>>();
  table["any"] = Reducing<Any>();
  table["mean"] = Reducing<Mean>();
  table["logsumexp"] = Reducing<LogSumExp>();
  table["norm"] = Reducing<Norm>();
  table["var"] = Reducing<Spread<false>>();
  table["std"] = Reducing<Spread<true>>();
  table["argmax"] = Reducing<Search<Fold::kMax>, SearchedDims>();
  table["argmin"] = Reducing<Search<Fold::kMin>, SearchedDims>();
}

}  // namespace opmux::cpu
