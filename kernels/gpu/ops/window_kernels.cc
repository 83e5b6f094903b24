// Convolution and pooling: a thread for each output element.
#include "absl/strings/str_cat.h"
#include "kernels/core/element.h"
#include "kernels/core/window.h"
#include "kernels/gpu/ops/kernel_table.h"

namespace opmux::gpu {
namespace {

// A dimension's words are those of Window::Dim.
constexpr absl::string_view kWindow = R"(
enum { SIZE_IN, SIZE_OUT, TAPS, STRIDE, DILATION, BEFORE, AFTER, SPREAD, DIM_WORDS };

// Takes a dimension's index out of `at`.
FUNCTION i64 peel(i64* at, i64 size) {
  const i64 rest = quotient(*at, size), index = *at - rest * size;
  *at = rest;
  return index;
}

// The input that an output's tap reads, or -1 for padding.
FUNCTION i64 input_of(Words dim, i64 output, i64 tap) {
  i64 position = output * dim[STRIDE] + tap * dim[DILATION] - dim[BEFORE];
  if (position >= 0 && dim[SPREAD] > 1 && peel(&position, dim[SPREAD]) != 0) return -1;
  return position >= 0 && position < dim[SIZE_IN] ? position : -1;
}

typedef struct { i64 first, step, count, with_padding; } Coverage;

FUNCTION i64 taps_below(Words dim, i64 distance) {
  return min(quotient(max(distance, (i64)0) + dim[DILATION] - 1, dim[DILATION]), dim[TAPS]);
}

FUNCTION Coverage coverage_of(Words dim, i64 output, bool adaptive) {
  Coverage c;
  c.step = dim[DILATION];
  if (adaptive) {
    c.first = quotient(output * dim[SIZE_IN], dim[SIZE_OUT]);
    c.count = quotient((output + 1) * dim[SIZE_IN] + dim[SIZE_OUT] - 1, dim[SIZE_OUT]) - c.first;
    c.with_padding = c.count;
    return c;
  }
  const i64 start = output * dim[STRIDE] - dim[BEFORE], skipped = taps_below(dim, -start);
  c.first = start + skipped * c.step;
  c.count = taps_below(dim, dim[SIZE_IN] - start) - skipped;
  c.with_padding = taps_below(dim, dim[SIZE_IN] + dim[AFTER] - start);
  return c;
}
)";

// Leaves in `plane` the number of the output's plane.
constexpr absl::string_view kLocateOutput = R"(
  const i64 at = group * LANES + lane;
  if (at >= arg[0]) return;
  const Words deep = arg + 1, down = deep + DIM_WORDS, across = down + DIM_WORDS;
  const Words more = across + DIM_WORDS;
  const i64 plane_size = deep[SIZE_IN] * down[SIZE_IN] * across[SIZE_IN];
  i64 plane = at;
  const i64 inner = peel(&plane, INNER);  // The channel, if channels are last.
  const i64 column = peel(&plane, across[SIZE_OUT]), line = peel(&plane, down[SIZE_OUT]);
  const i64 layer = peel(&plane, deep[SIZE_OUT]);
)";

// Runs of 32 products are summed in X, and those sums in f64.
constexpr absl::string_view kConvolutionBody = R"(
  const i64 groups = more[0], channels = more[1], filters = more[2];
  const i64 taps = deep[TAPS] * down[TAPS] * across[TAPS];
  const bool last = more[4];
  const i64 filter = last ? inner : peel(&plane, groups * filters);
  const i64 channel_step = last ? 1 : plane_size, pixel_step = last ? groups * channels : 1;
  const i64 slab = plane * groups * channels * plane_size + quotient(filter, filters) * channels * channel_step;
  double y = more[3] ? load_X(b2, filter) : 0;
  for (i64 tap = 0; tap < taps; ++tap) {
    i64 rest = tap;
    const i64 x = input_of(across, column, peel(&rest, across[TAPS]));
    const i64 v = input_of(down, line, peel(&rest, down[TAPS])), z = input_of(deep, layer, rest);
    const bool inside = (x | v | z) >= 0;
    const i64 first = slab + ((z * down[SIZE_IN] + v) * across[SIZE_IN] + x) * pixel_step;
    for (i64 start = 0; start < channels; start += 32) {
      X part = 0;
      for (i64 c = start; c < min(channels, start + 32); ++c) {
        part = fma(load_X(b1, (filter * channels + c) * taps + tap),
                   inside ? load_X(b0, first + c * channel_step) : (X)0, part);
      }
      y += part;
    }
  }
  store_X(b3, at, (X)y);
)";

constexpr absl::string_view kPoolingBody = R"(
  const Coverage z = coverage_of(deep, layer, more[0]), v = coverage_of(down, line, more[0]);
  const Coverage x = coverage_of(across, column, more[0]);
  double sum = 0;
  X best = LOWEST;
  i64 index = -1;
  for (i64 i = 0; i < z.count; ++i) {
    for (i64 j = 0; j < v.count; ++j) {
      i64 place = ((z.first + i * z.step) * down[SIZE_IN] + v.first + j * v.step) * across[SIZE_IN] +
                  x.first;
      for (i64 k = 0; k < x.count; ++k, place += x.step) {
        const X value = load_X(b0, plane * plane_size + place);
        sum += value;
        if (index < 0 || value > best || value != value) best = value, index = place;
      }
    }
  }
  const i64 divisor = more[1] ? z.with_padding * v.with_padding * x.with_padding
                              : z.count * v.count * x.count;
  store_Y(b1, at, RESULT);
)";

Words WordsOf(const TensorRef& y, const Window& window, std::initializer_list<int64_t> more) {
  Words words = {y.elements()};
  for (const auto& [in, out, taps, stride, dilation, before, after, spread] : window.dims) {
    words.insert(words.end(), {in, out, taps, stride, dilation, before, after, spread});
  }
  words.insert(words.end(), more);
  return words;
}

void Convolve(const KernelCall& call, Commands& commands) {
  const TensorRef& x = call.inputs[0];
  const TensorRef& weight = call.inputs[1];
  const TensorRef& y = call.outputs[0];
  const bool biased = call.inputs.size() == 3;
  const int64_t groups = call.attrs->Int("groups");
  const KernelSource source = {4,
                               absl::StrCat(DefineAccess("X", x.dtype()), kWindow,
                                            "#define INNER (more[4] ? more[0] * more[2] : 1)\n"),
                               absl::StrCat(kLocateOutput, kConvolutionBody)};
  commands.Run({source,
                {AddressOf(x.data), AddressOf(weight.data),
                 biased ? AddressOf(call.inputs[2].data) : Address(), AddressOf(y.data)},
                CeilDiv(y.elements(), kLanes),
                WordsOf(y, *Window::OfConvolution(x.shape(), weight.shape(), *call.attrs),
                        {groups, weight.shape()[1], weight.shape()[0] / groups, biased,
                         call.attrs->Bool("channels_last")})});
}

void Pool(const KernelCall& call, Commands& commands, const char* result, bool counts_padding) {
  const TensorRef& x = call.inputs[0];
  const TensorRef& y = call.outputs[0];
  const std::string lowest = kFloats.contains(x.dtype())
                                 ? "-INFINITY"
                                 : absl::StrCat("(", RangeOf(x.dtype()).lowest + 1, " - 1)");
  const KernelSource source = {
      2,
      absl::StrCat(DefineAccess("X", x.dtype()), DefineAccess("Y", y.dtype()), kWindow,
                   "#define INNER 1\n#define LOWEST ", lowest, "\n#define RESULT ", result, "\n"),
      absl::StrCat(kLocateOutput, kPoolingBody)};
  const Window window = *Window::OfPooling(x.shape(), *call.attrs);
  commands.Run({source,
                {AddressOf(x.data), AddressOf(y.data)},
                CeilDiv(y.elements(), kLanes),
                WordsOf(y, window, {window.adaptive, counts_padding})});
}

}  // namespace

void AddWindowKernels(KernelTable& table) {
  table["convolution"] = Convolve;
  table["max_pool"] = [](const KernelCall& call, Commands& commands) {
    Pool(call, commands, "best", false);
  };
  table["max_pool_indices"] = [](const KernelCall& call, Commands& commands) {
    Pool(call, commands, "index", false);
  };
  table["avg_pool"] = [](const KernelCall& call, Commands& commands) {
    Pool(call, commands, "(Y)(sum / divisor)", call.attrs->Bool("count_include_pad"));
  };
}

}  // namespace opmux::gpu
