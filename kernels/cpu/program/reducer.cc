#include "kernels/cpu/program/reducer.h"

namespace opmux::cpu {

int64_t Reducer::ScratchBytes(ShapeView shape, DimSet dims) {
  int64_t results = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) results *= dims[dim] ? 1 : shape[dim];
  return 3 * Scratch::Size(results * 8) + FoldScratchBytes(Elements(shape));
}

Reducer::Reducer(const Loops& loops, const Array& x, DimSet dims, Scratch scratch,
                 RunContext& context)
    : loops_(loops),
      x_(x),
      dims_(dims),
      kept_(x.shape.begin(), x.shape.end()),
      scratch_(scratch),
      context_(context) {
  for (size_t dim = 0; dim < kept_.size(); ++dim) {
    if (dims[dim]) terms_ *= std::exchange(kept_[dim], 1);
  }
}

Array Reducer::Run(const Array* out, Fold fold, Dtype as, Map map) {
  Formula f(loops_, x_.shape);
  const Value value = map(f, f.Load(x_, as));
  const Dtype dtype = ComputeDtype(value.dtype);
  const bool direct = out != nullptr && out->dtype == dtype;
  const Array result = {dtype, kept_,
                        direct ? out->data : scratch_.Take(Elements(kept_) * SizeOf(dtype))};
  std::move(f).Reduce(value, fold, dims_, result.data, scratch_, context_);
  return result;
}

Array Reducer::Reduce(Fold fold, Dtype as, Map map) { return Run(nullptr, fold, as, map); }

void Reducer::ReduceInto(const Array& out, Fold fold, Dtype as, Map map) {
  const Array result = Run(&out, fold, as, map);
  if (result.data != out.data) Finish(result, out, Identity);
}

void Reducer::Finish(const Array& result, const Array& out, Map map) {
  Formula f(loops_, kept_);
  const Value value = map(f, f.Load(result, result.dtype));
  std::move(f).Store(value, out, context_);
}

void Reducer::Centre() {
  // The mean of f64 values has no spare digits, so a second pass finds what it lost in rounding.
  for (int pass = 0; pass < (x_.dtype == Dtype::kF64 ? 2 : 1); ++pass) {
    const Array mean =
        Reduce(Fold::kSum, Dtype::kF64, [this](Formula& f, Value x) { return Centred(f, x); });
    Finish(mean, mean, [this](Formula& f, Value sum) {
      return f("div", {sum, f.Constant(static_cast<double>(terms_), Dtype::kF64)});
    });
    means_.push_back(mean);
  }
}

Reducer::Value Reducer::Centred(Formula& f, Value x) const {
  for (const Array& mean : means_) x = f("sub", {x, f.Load(mean, Dtype::kF64)});
  return x;
}

}  // namespace opmux::cpu
