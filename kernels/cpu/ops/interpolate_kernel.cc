// interpolate, as two one-dimensional filters: each output row blends input rows, then neighbours.
#include <cmath>
#include <limits>

#include "kernels/core/status.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/program/convert.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

// Along one dimension: which inputs make each output, and their weights.
class Filter {
 public:
  struct Window {
    int64_t first;
    int64_t count;       // At most taps(), and none of them has weight 0.
    long double centre;  // An index takes up some of its digits.
  };

  Filter(const KernelCall& call, size_t from_end)
      : in_(call.inputs[0].shape().rbegin()[from_end]),
        out_(call.outputs[0].shape().rbegin()[from_end]),
        nearest_(call.attrs->String("mode") == "nearest"),
        radius_(call.attrs->Bool("antialias") && in_ > out_
                    ? static_cast<double>(in_) / static_cast<double>(out_)
                    : 1) {}

  int64_t in() const { return in_; }
  int64_t out() const { return out_; }
  int64_t taps() const {
    return nearest_ ? 1 : std::min(in_, static_cast<int64_t>(std::ceil(2 * radius_)));
  }

  // Writes the weights `stride` apart.
  template <class T>
  void Weigh(const Window& window, T* weights, int64_t stride) const {
    const auto weight = [&](int64_t tap) {
      return 1 - std::abs(static_cast<double>(window.first + tap - window.centre)) / radius_;
    };
    double total = 0;
    for (int64_t tap = 0; tap < window.count; ++tap) total += weight(tap);
    for (int64_t tap = 0; tap < window.count; ++tap) {
      weights[tap * stride] = static_cast<T>(weight(tap) / total);
    }
  }

  Window At(int64_t index) const {
    if (nearest_) {  // In f32, because that is where PyTorch's choices fall.
      const float scale = static_cast<float>(in_) / static_cast<float>(out_);
      const int64_t at = std::min(static_cast<int64_t>(static_cast<float>(index) * scale), in_ - 1);
      return {at, 1, static_cast<long double>(at)};
    }
    const long double centre = (index + 0.5L) * in_ / out_ - 0.5L;
    const auto first = std::max<int64_t>(static_cast<int64_t>(std::floor(centre - radius_)) + 1, 0);
    const int64_t end = std::min(static_cast<int64_t>(std::ceil(centre + radius_)), in_);
    return {first, std::min(end - first, taps()), centre};
  }

 private:
  int64_t in_;
  int64_t out_;
  bool nearest_;
  double radius_;
};

struct Layout {
  explicit Layout(const KernelCall& call)
      : down(call, 1),
        across(call, 0),
        width(SizeOf(ComputeDtype(call.inputs[0].dtype()))),
        tiling(call.outputs[0].elements() / across.out(),
               down.taps() * across.in() + 4 * across.taps() * across.out()) {}

  int64_t Bytes(int64_t elements) const { return Scratch::Size(elements * width); }
  int64_t LaneBytes() const {
    return Bytes(down.taps()) + Bytes(across.in()) + Bytes(across.out());
  }

  Filter down;
  Filter across;
  int64_t width;
  Tiling tiling;
};

int64_t ScratchBytes(const KernelCall& call, int threads) {
  const Layout layout(call);
  return WidenedBytes(call.inputs[0]) + layout.Bytes(layout.across.out()) +
         layout.Bytes(layout.across.out() * layout.across.taps()) +
         layout.tiling.lanes(threads) * layout.LaneBytes();
}

template <class T, class Index>
void Resize(const Loops& loops, const KernelCall& call, RunContext& context) {
  const Layout layout(call);
  const Filter& down = layout.down;
  const Filter& across = layout.across;
  const TensorRef& y = call.outputs[0];
  const Dtype dtype = ComputeDtype(y.dtype());
  const auto take = [&](Scratch& from, int64_t count) { return from.Take(count * layout.width); };
  Scratch scratch(call.scratch);
  const T* x = reinterpret_cast<const T*>(Widened(loops, call.inputs[0], scratch, context));

  // Every window is given all the taps, inside the row, with weights of 0 where it has fewer.
  const int64_t n = across.out();
  auto* first = reinterpret_cast<Index*>(take(scratch, n));
  T* weights = reinterpret_cast<T*>(take(scratch, n * across.taps()));
  std::fill_n(weights, n * across.taps(), 0);
  for (int64_t i = 0; i < n; ++i) {
    const Filter::Window window = across.At(i);
    first[i] = static_cast<Index>(std::min(window.first, across.in() - across.taps()));
    across.Weigh(window, weights + (window.first - first[i]) * n + i, n);
  }

  std::byte* lanes = scratch.Take(0);
  layout.tiling.Run(context, [&](int64_t begin, int64_t end, Lane lane) {
    Scratch own(lanes + lane.index * layout.LaneBytes());
    T* row_weights = reinterpret_cast<T*>(take(own, down.taps()));
    std::byte* blended = take(own, across.in());
    std::byte* staged = take(own, n);
    for (int64_t row = begin; row < end; ++row) {
      const Filter::Window window = down.At(row % down.out());
      down.Weigh(window, row_weights, 1);
      const T* from = x + (row / down.out() * down.in() + window.first) * across.in();
      loops.filters[dtype].blend_rows(blended, from, across.in(), row_weights, window.count,
                                      across.in());
      std::byte* to = y.data + row * n * SizeOf(y.dtype());
      loops.filters[dtype].blend_neighbours(dtype == y.dtype() ? to : staged, blended, first,
                                            weights, across.taps(), n);
      if (dtype != y.dtype()) Convert(loops, y.dtype(), to, dtype, staged, n);
    }
  });
}

absl::Status Interpolate(const Loops& loops, const KernelCall& call, RunContext& context) {
  const TensorRef& x = call.inputs[0];
  if (x.dtype() == Dtype::kF64) {
    Resize<double, int64_t>(loops, call, context);
  } else if (x.shape().back() <= std::numeric_limits<int32_t>::max()) {
    Resize<float, int32_t>(loops, call, context);
  } else {
    return Invalid("a width of ", x.shape().back(), " is above 2^31 - 1; cast to f64");
  }
  return absl::OkStatus();
}

}  // namespace

void AddInterpolateKernel(KernelTable& table) {
  table["interpolate"] = {Interpolate, ScratchBytes};
}

}  // namespace opmux::cpu
