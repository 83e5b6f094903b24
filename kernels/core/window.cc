#include "kernels/core/window.h"

#include <algorithm>

#include "kernels/core/status.h"

namespace opmux {
namespace {

// An attribute with one number for each of `count` places, or fewer numbers that repeat.
absl::StatusOr<Shape> PerDim(const Attrs& attrs, const char* name, size_t dims, size_t count,
                             int64_t least, int64_t absent) {
  if (!attrs.Has(name)) return Shape(count, absent);
  const std::vector<int64_t>& given = attrs.Ints(name);
  if (given.size() != 1 && given.size() != dims && given.size() != count) {
    return Invalid(name, " has ", given.size(), " numbers, but the window has ", dims,
                   " dimensions");
  }
  Shape numbers(count);
  for (size_t i = 0; i < count; ++i) {
    numbers[i] = given[i % given.size()];
    if (numbers[i] < least)
      return Invalid(name, " ", ToString(given), " must be ", least, " or more");
    if (numbers[i] > kMaxElements) return Invalid(name, " ", ToString(given), " is too large");
  }
  return numbers;
}

absl::Status CountOutputs(Window::Dim& dim, bool ceil_mode) {
  if (dim.in == 0) return Invalid("a window cannot lie on a dimension of size 0");
  if (dim.in > kMaxElements / dim.spread || dim.taps > kMaxElements / dim.dilation) {
    return Invalid("the dilation is too large");
  }
  const int64_t length = (dim.in - 1) * dim.spread + 1;
  const int64_t reach = (dim.taps - 1) * dim.dilation + 1;
  const int64_t room = length + dim.before + dim.after - reach + (ceil_mode ? dim.stride - 1 : 0);
  if (room < 0) {
    return Invalid("the window spans ", reach, " elements, but the padded input has only ",
                   length + dim.before + dim.after);
  }
  dim.out = room / dim.stride + 1;
  // The last window must not begin in the padding.
  if (ceil_mode && (dim.out - 1) * dim.stride >= length + dim.before) --dim.out;
  return absl::OkStatus();
}

// `shape` has the window's `taps.size()` dimensions last.
absl::StatusOr<Window> Slide(ShapeView shape, const Shape& taps, const Attrs& attrs, bool pooling) {
  const size_t n = taps.size();
  OPMUX_ASSIGN_OR_RETURN(const Shape stride, PerDim(attrs, "stride", n, n, 1, 0));
  OPMUX_ASSIGN_OR_RETURN(const Shape dilation, PerDim(attrs, "dilation", n, n, 1, 1));
  OPMUX_ASSIGN_OR_RETURN(const Shape padding,
                         PerDim(attrs, "padding", n, 2 * n, pooling ? 0 : -kMaxElements, 0));
  OPMUX_ASSIGN_OR_RETURN(const Shape spread,
                         pooling ? Shape(n, 1) : PerDim(attrs, "input_dilation", n, n, 1, 1));
  OPMUX_RETURN_IF_ERROR(CheckShape(taps));
  Window window = {.result = {shape.begin(), shape.end()}};
  for (size_t i = 0; i < n; ++i) {
    int64_t& size = window.result[shape.size() - n + i];
    Window::Dim& dim = window.dims[3 - n + i];
    const int64_t usual_stride = pooling ? taps[i] : 1;
    dim = {.in = size,
           .taps = taps[i],
           .stride = stride[i] > 0 ? stride[i] : usual_stride,
           .dilation = dilation[i],
           .before = padding[i],
           .after = padding[n + i],
           .spread = spread[i]};
    OPMUX_RETURN_IF_ERROR(CountOutputs(dim, pooling && attrs.Bool("ceil_mode")));
    size = dim.out;
  }
  return window;
}

absl::StatusOr<Window> Adapt(ShapeView shape, const Shape& sizes) {
  Window window = {.result = {shape.begin(), shape.end()}, .adaptive = true};
  for (size_t i = 0; i < sizes.size(); ++i) {
    int64_t& size = window.result[shape.size() - sizes.size() + i];
    if (size == 0) return Invalid("a window cannot lie on a dimension of size 0");
    if (sizes[i] > kMaxElements / size) return Invalid("output_size is too large");
    const int64_t most_taps = std::min(size, size / std::max<int64_t>(sizes[i], 1) + 2);
    window.dims[3 - sizes.size() + i] = {.in = size, .out = sizes[i], .taps = most_taps};
    size = sizes[i];
  }
  return window;
}

}  // namespace

absl::StatusOr<Window> Window::OfConvolution(ShapeView x, ShapeView weight, const Attrs& attrs) {
  const bool last = attrs.Bool("channels_last");
  if (x.size() < 3 || x.size() > 5 || weight.size() != x.size()) {
    return Invalid("x ", ToString(x), " must be ",
                   last ? "[batch, ..., channels]" : "[batch, channels, ...]", " and weight ",
                   ToString(weight), " [out, channels / groups, ...], with 1 to 3 more dimensions");
  }
  const int64_t groups = attrs.Int("groups");
  Shape planar(x.begin(), x.end());
  if (last) std::rotate(planar.begin() + 1, planar.end() - 1, planar.end());
  const int64_t channels = planar[1];
  if (groups < 1 || channels % groups != 0 || channels / groups != weight[1] ||
      weight[0] % groups != 0) {
    return Invalid("x ", ToString(x), " has ", channels, " channels, which do not fit weight ",
                   ToString(weight), " in ", groups, groups == 1 ? " group" : " groups");
  }
  const Shape taps(weight.begin() + 2, weight.end());
  if (Elements(taps) == 0) return Invalid("weight ", ToString(weight), " has an empty window");
  OPMUX_ASSIGN_OR_RETURN(Window window, Slide(planar, taps, attrs, /*pooling=*/false));
  Shape& result = window.result;
  result[1] = weight[0];
  if (last) std::rotate(result.begin() + 1, result.begin() + 2, result.end());
  return window;
}

bool Window::IsPointwise() const {
  return std::ranges::all_of(dims, [](const Dim& dim) {
    return dim.taps == 1 && dim.stride == 1 && dim.spread == 1 && dim.before == 0 && dim.after == 0;
  });
}

bool Window::SuitsWinograd() const {
  const auto dense = [](const Dim& dim, int64_t taps) {
    return dim.taps == taps && dim.stride == 1 && dim.dilation == 1 && dim.spread == 1;
  };
  return result.size() == 4 && dense(dims[1], 3) && dense(dims[2], 3);
}

absl::StatusOr<Window> Window::OfPooling(ShapeView x, const Attrs& attrs) {
  const bool adaptive = attrs.Has("output_size");
  if (adaptive == attrs.Has("kernel_size")) return Invalid("give kernel_size or output_size");
  const char* name = adaptive ? "output_size" : "kernel_size";
  const size_t n = attrs.Ints(name).size();
  if (n < 1 || n > std::min<size_t>(x.size(), 3)) {
    return Invalid(name, " must have a number for each of the last 1 to 3 dimensions of ",
                   ToString(x));
  }
  OPMUX_ASSIGN_OR_RETURN(const Shape sizes, PerDim(attrs, name, n, n, adaptive ? 0 : 1, 0));
  if (!adaptive) return Slide(x, sizes, attrs, /*pooling=*/true);
  if (attrs.Has("stride") || attrs.Has("padding") || attrs.Has("dilation")) {
    return Invalid("output_size takes no stride, padding or dilation");
  }
  return Adapt(x, sizes);
}

}  // namespace opmux
