// Softmax and the norms. Contiguous rows that fit in cache are read from memory once; any other
// shape takes a reduction for each statistic and a last pass to apply them.
#include <algorithm>

#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/program/convert.h"
#include "kernels/cpu/program/reducer.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

using Value = Formula::Value;

class Rows {
 public:
  Rows(const KernelCall& call, int dim)
      : x_(call.inputs[0]),
        y_(call.outputs[0]),
        axis_(x_.shape(), dim),
        last_(dim + 1 >= std::ssize(x_.shape())) {}

  // Later dimensions of size 1 would do too, but a row would then round otherwise when it is alone.
  bool fit_in_cache() const { return last_ && axis_.size >= kGranule && axis_.size <= kLongest; }
  int64_t count() const { return axis_.outer; }
  int64_t length() const { return axis_.size; }
  Dtype compute_dtype() const { return ComputeDtype(x_.dtype()); }
  int64_t ScratchBytes(int threads) const { return tiling().lanes(threads) * 2 * StagingBytes(); }

  // Calls transform(out, in, row) on each row, in the compute dtype.
  template <class Transform>
  void Map(const Loops& loops, std::byte* staging, RunContext& context, Transform transform) const {
    const int64_t row_bytes = length() * SizeOf(x_.dtype());
    tiling().Run(context, [&](int64_t begin, int64_t end, Lane lane) {
      for (int64_t row = begin; row < end; ++row) {
        const std::byte* from = x_.data + row * row_bytes;
        std::byte* to = y_.data + row * row_bytes;
        if (StagingBytes() == 0) {
          transform(to, from, row);
          continue;
        }
        std::byte* in = staging + StagingBytes() * 2 * lane.index;
        std::byte* out = in + StagingBytes();
        Convert(loops, compute_dtype(), in, x_.dtype(), from, length());
        transform(out, in, row);
        Convert(loops, y_.dtype(), to, compute_dtype(), out, length());
      }
    });
  }

 private:
  static constexpr int64_t kLongest = 65536;

  Tiling tiling() const { return {count(), 2 * length()}; }
  int64_t StagingBytes() const {
    return compute_dtype() == x_.dtype() ? 0 : Scratch::Size(length() * SizeOf(compute_dtype()));
  }

  TensorRef x_;
  TensorRef y_;
  Axis axis_;
  bool last_;
};

DimSet Only(int dim) { return DimSet().set(dim); }

int64_t SoftmaxScratch(const KernelCall& call, int threads) {
  const Rows rows(call, DimOf(call));
  return rows.fit_in_cache() ? rows.ScratchBytes(threads)
                             : Reducer::ScratchBytes(call.inputs[0].shape(), Only(DimOf(call)));
}

template <bool kLog>
absl::Status Softmax(const Loops& loops, const KernelCall& call, RunContext& context) {
  const Rows rows(call, DimOf(call));
  const Dtype dtype = rows.compute_dtype();
  if (rows.fit_in_cache()) {
    const RowLoops::Softmax loop = kLog ? loops.rows[dtype].log_softmax : loops.rows[dtype].softmax;
    rows.Map(loops, call.scratch, context,
             [&](void* out, const void* in, int64_t) { loop(out, in, rows.length()); });
    return absl::OkStatus();
  }
  const Array x = Array::Of(call.inputs[0]);
  Reducer reducer(loops, x, Only(DimOf(call)), Scratch(call.scratch), context);
  const Array top = reducer.Reduce(Fold::kMax, dtype);
  const auto shifted = [&](Formula& f, Value v) { return f("sub", {v, f.Load(top, dtype)}); };
  const Array sum = reducer.Reduce(Fold::kSum, dtype,
                                   [&](Formula& f, Value v) { return f("exp", {shifted(f, v)}); });
  if (kLog) reducer.Finish(sum, sum, [](Formula& f, Value v) { return f("log", {v}); });
  Formula f(loops, x.shape);
  const Value v = shifted(f, f.Load(x, dtype));
  const Value y =
      kLog ? f("sub", {v, f.Load(sum, dtype)}) : f("div", {f("exp", {v}), f.Load(sum, dtype)});
  std::move(f).Store(y, Array::Of(call.outputs[0]), context);
  return absl::OkStatus();
}

int LastDim(ShapeView shape) { return static_cast<int>(shape.size()) - 1; }

void NormalizeInF64(const Loops& loops, const KernelCall& call, bool centre, const Array& x,
                    const Array& y, Scratch scratch, RunContext& context) {
  constexpr Dtype kF64 = Dtype::kF64;
  Reducer reducer(loops, x, Only(LastDim(x.shape)), scratch, context);
  if (centre) reducer.Centre();
  const Array scale = reducer.Reduce(
      Fold::kSum, kF64, [&](Formula& f, Value v) { return f("square", {reducer.Centred(f, v)}); });
  reducer.Finish(scale, scale, [&](Formula& f, Value squares) {
    const Value mean = f("div", {squares, f.Constant(static_cast<double>(reducer.terms()), kF64)});
    const Value root = f("sqrt", {f("add", {mean, f.Constant(call.attrs->Float("eps"), kF64)})});
    // root / root is 1, but NaN where the squares overflowed: zeros would pass for an answer.
    return f("div", {f("div", {root, root}), root});
  });
  Formula f(loops, x.shape);
  Value v = f("mul", {reducer.Centred(f, f.Load(x, kF64)), f.Load(scale, kF64)});
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    v = f(i == 1 ? "mul" : "add", {v, f.Load(Array::Of(call.inputs[i]), kF64)});
  }
  std::move(f).Store(v, y, context);
}

int64_t NormalizeScratch(const KernelCall& call, int threads) {
  const Shape& shape = call.inputs[0].shape();
  const Rows rows(call, LastDim(shape));
  if (!rows.fit_in_cache()) return Reducer::ScratchBytes(shape, Only(LastDim(shape)));
  int64_t bytes = Scratch::Size(rows.count());
  for (const TensorRef& affine : call.inputs.subspan(1)) bytes += WidenedBytes(affine);
  return bytes + rows.ScratchBytes(threads) + Reducer::ScratchBytes({rows.length()}, Only(0));
}

template <bool kCentre>
absl::Status Normalize(const Loops& loops, const KernelCall& call, RunContext& context) {
  const Array x = Array::Of(call.inputs[0]);
  const Array y = Array::Of(call.outputs[0]);
  const Rows rows(call, LastDim(x.shape));
  Scratch scratch(call.scratch);
  if (!rows.fit_in_cache()) {
    NormalizeInF64(loops, call, kCentre, x, y, scratch, context);
    return absl::OkStatus();
  }
  const auto widened = [&](size_t input) {
    return input < call.inputs.size() ? Widened(loops, call.inputs[input], scratch, context)
                                      : nullptr;
  };
  const RowLoops::Affine affine = {widened(1), widened(2), call.attrs->Float("eps")};
  const RowLoops& row_loops = loops.rows[rows.compute_dtype()];
  const RowLoops::Normalize loop = kCentre ? row_loops.layer_norm : row_loops.rms_norm;
  auto* done = reinterpret_cast<bool*>(scratch.Take(rows.count()));
  rows.Map(loops, scratch.Take(0), context, [&](void* out, const void* in, int64_t row) {
    done[row] = loop(out, in, rows.length(), affine);
  });

  const ShapeView one_row = x.shape.last(1);
  for (int64_t row = 0; row < rows.count(); ++row) {
    if (done[row]) continue;
    const int64_t offset = row * rows.length() * SizeOf(x.dtype);
    NormalizeInF64(loops, call, kCentre, {x.dtype, one_row, x.data + offset},
                   {y.dtype, one_row, y.data + offset}, scratch, context);
  }
  return absl::OkStatus();
}

}  // namespace

void AddRowKernels(KernelTable& table) {
  table["softmax"] = {Softmax<false>, SoftmaxScratch};
  table["log_softmax"] = {Softmax<true>, SoftmaxScratch};
  table["layer_norm"] = {Normalize<true>, NormalizeScratch};
  table["rms_norm"] = {Normalize<false>, NormalizeScratch};
}

}  // namespace opmux::cpu
