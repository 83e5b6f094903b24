// interpolate, as two one-dimensional filters: each output row blends input rows, then neighbours.
#include <cstdlib>
#include <limits>

#include "absl/numeric/int128.h"
#include "kernels/core/status.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/program/convert.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

// Along one dimension: which inputs make each output, and their weights. Lengths count in units of
// 1 / (2 * out) of an input, in which all are whole numbers.
class Filter {
 public:
  struct Window {
    int64_t first;
    int64_t count;   // At most taps(), and none of them has weight 0.
    int64_t offset;  // Of the first from the centre.
  };

  Filter(const KernelCall& call, size_t from_end)
      : in_(call.inputs[0].shape().rbegin()[from_end]),
        out_(call.outputs[0].shape().rbegin()[from_end]),
        nearest_(call.attrs->String("mode") == "nearest"),
        pitch_(2 * out_),
        radius_(call.attrs->Bool("antialias") ? std::max(2 * in_, pitch_) : pitch_) {}

  int64_t in() const { return in_; }
  int64_t out() const { return out_; }
  int64_t taps() const { return nearest_ ? 1 : std::min(in_, CeilDiv(radius_, out_)); }

  // Writes the weights `stride` apart.
  template <class T>
  void Weigh(const Window& window, T* weights, int64_t stride) const {
    const auto weight = [&](int64_t tap) {
      return static_cast<double>(radius_ - std::abs(window.offset + tap * pitch_));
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
      return {std::min(static_cast<int64_t>(static_cast<float>(index) * scale), in_ - 1), 1, 0};
    }
    const absl::int128 centre = absl::int128(2 * index + 1) * in_ - out_;
    const absl::int128 first = centre < radius_ ? 0 : (centre - radius_) / pitch_ + 1;
    const auto offset = static_cast<int64_t>(first * pitch_ - centre);
    const int64_t left = in_ - static_cast<int64_t>(first);
    return {in_ - left, std::min(CeilDiv(radius_ - offset, pitch_), left), offset};
  }

 private:
  int64_t in_;
  int64_t out_;
  bool nearest_;
  int64_t pitch_;  // Between inputs.
  int64_t radius_;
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
    return Bytes(across.in() + FilterLoops::kOverread) + Bytes(across.out());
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
         Scratch::Size(layout.down.out() * int64_t{sizeof(Filter::Window)}) +
         layout.Bytes(layout.down.out() * layout.down.taps()) +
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

  auto* windows =
      reinterpret_cast<Filter::Window*>(scratch.Take(down.out() * int64_t{sizeof(Filter::Window)}));
  T* row_weights = reinterpret_cast<T*>(take(scratch, down.out() * down.taps()));
  for (int64_t i = 0; i < down.out(); ++i) {
    windows[i] = down.At(i);
    down.Weigh(windows[i], row_weights + i * down.taps(), 1);
  }

  std::byte* lanes = scratch.Take(0);
  layout.tiling.Run(context, [&](int64_t begin, int64_t end, Lane lane) {
    Scratch own(lanes + lane.index * layout.LaneBytes());
    std::byte* blended = take(own, across.in() + FilterLoops::kOverread);
    std::byte* staged = take(own, n);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t line = row % down.out();
      const Filter::Window& window = windows[line];
      const T* from = x + (row / down.out() * down.in() + window.first) * across.in();
      loops.filters[dtype].blend_rows(blended, from, across.in(), row_weights + line * down.taps(),
                                      window.count, across.in());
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
