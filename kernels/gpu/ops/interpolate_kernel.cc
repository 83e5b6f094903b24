// interpolate: a thread for each output element.
#include "absl/strings/str_cat.h"
#include "kernels/gpu/ops/kernel_table.h"

namespace opmux::gpu {
namespace {

// Distances count in halves of 1 / out input steps, in which every weight is a whole number.
constexpr absl::string_view kFilter = R"(
typedef struct { i64 first, end, centre, radius, out; } Window;
FUNCTION Window window_of(i64 index, Words filter, bool nearest) {
  const i64 in = filter[0], out = filter[1], radius = filter[2];
  if (nearest) {  // In f32, because that is where PyTorch's choices fall.
    const i64 at = min((i64)((float)index * ((float)in / (float)out)), in - 1);
    const Window one = {at, at + 1, 0, 1, 0};
    return one;
  }
  const i64 centre = (2 * index + 1) * in;
  const Window window = {quotient(max(centre - radius + out, (i64)0), 2 * out),
                         min(quotient(centre + radius + out - 1, 2 * out), in), centre, radius, out};
  return window;
}
FUNCTION double weight_of(Window w, i64 tap) {
  const i64 distance = (2 * tap + 1) * w.out - w.centre;
  return (double)(w.radius - max(distance, -distance));
}
)";

constexpr absl::string_view kInterpolateBody = R"(
  const i64 at = group * LANES + lane;
  if (at >= arg[0]) return;
  const Words down = arg + 2, across = arg + 5;
  const i64 line = quotient(at, across[1]), plane = quotient(line, down[1]);
  const Window rows = window_of(line - plane * down[1], down, arg[1]);
  const Window columns = window_of(at - line * across[1], across, arg[1]);
  double total = 0, y = -0.0;
  for (i64 row = rows.first; row < rows.end; ++row) total += weight_of(rows, row);
  double width = 0;
  for (i64 column = columns.first; column < columns.end; ++column) width += weight_of(columns, column);
  for (i64 row = rows.first; row < rows.end; ++row) {
    double blended = -0.0;
    for (i64 column = columns.first; column < columns.end; ++column) {
      blended += weight_of(columns, column) / width *
                 load_X(b0, (plane * down[0] + row) * across[0] + column);
    }
    y += weight_of(rows, row) / total * blended;
  }
  store_X(b1, at, CAST_Y);
)";

void Interpolate(const KernelCall& call, Commands& commands) {
  const TensorRef& x = call.inputs[0];
  const TensorRef& y = call.outputs[0];
  Words arguments = {y.elements(), call.attrs->String("mode") == "nearest"};
  for (const int from_end : {1, 0}) {
    const int64_t in = x.shape().rbegin()[from_end];
    const int64_t out = y.shape().rbegin()[from_end];
    const int64_t radius = 2 * (call.attrs->Bool("antialias") ? std::max(in, out) : out);
    arguments.insert(arguments.end(), {in, out, radius});
  }
  const KernelSource source = {
      2,
      absl::StrCat(DefineAccess("X", x.dtype()), kFilter, "#define CAST_Y ",
                   Cast(Dtype::kF64, y.dtype(), "y"), "\n"),
      std::string(kInterpolateBody)};
  commands.Run(
      {source, {AddressOf(x.data), AddressOf(y.data)}, CeilDiv(y.elements(), kLanes), arguments});
}

}  // namespace

void AddInterpolateKernel(KernelTable& table) { table["interpolate"] = Interpolate; }

}  // namespace opmux::gpu
