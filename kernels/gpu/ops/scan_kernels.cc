// cumsum and cumprod. Rows are cut into stretches, a thread for each. The stretches' totals are
// scanned in the same way, and give each its start.
#include "absl/strings/str_cat.h"
#include "kernels/gpu/ops/kernel_table.h"

namespace opmux::gpu {
namespace {

constexpr int64_t kStretch = 32;

// With `totals`, b1 takes each stretch's sum. Otherwise it takes the running sums, and b2 holds the
// running sums of the stretches.
constexpr absl::string_view kScanBody = R"(
  const i64 size = arg[1], inner = arg[2], stretches = arg[3], at = group * LANES + lane;
  const bool totals = arg[4];
  if (at >= arg[0]) return;
  const i64 line = quotient(at, inner), outer = quotient(line, stretches);
  const i64 first = (line - outer * stretches) * STRETCH;
  Sum sum = totals || first == 0 ? START : load_Sum(b2, at - inner), lost = 0, y = sum;
  for (i64 i = first; i < min(size, first + STRETCH); ++i) {
    const i64 place = (outer * size + i - line) * inner + at;
    const Sum x = load_X(b0, place), next = ADD(sum, x);
    if (COMPENSATED) lost += (sum - (next - (next - sum))) + (x - (next - sum));
    sum = next;
    y = COMPENSATED && lost == lost ? sum + lost : sum;
    if (!totals) store_Y(b1, place, CAST_Y);
  }
  if (totals) store_Sum(b1, at, y);
)";

void Scan(Commands& commands, const Array& x, const Axis& axis, const Array& y, bool product) {
  const bool floats = kFloats.contains(x.dtype);
  const Dtype sum = floats ? Dtype::kF64 : Dtype::kI64;
  const KernelSource source = {
      3,
      absl::StrCat(DefineAccess("X", x.dtype), DefineAccess("Y", y.dtype), DefineAccess("Sum", sum),
                   "#define STRETCH ", kStretch, "\n#define CAST_Y ", Cast(sum, y.dtype, "y"),
                   "\n#define COMPENSATED ", x.dtype == Dtype::kF64 && !product ? 1 : 0,
                   "\n#define START ", product ? 1 : 0, "\n#define ADD(a, b) ",
                   floats ? "a" : "(u64)a", product ? " * b\n" : " + b\n"),
      std::string(kScanBody)};
  const Shape stretches = {axis.outer, CeilDiv(axis.size, kStretch), axis.inner};
  const int64_t threads = Elements(stretches);
  const auto run = [&](Address to, Address starts, bool totals) {
    commands.Run({source,
                  {x.address, to, starts},
                  CeilDiv(threads, kLanes),
                  {threads, axis.size, axis.inner, stretches[1], totals}});
  };
  if (stretches[1] == 1) return run(y.address, {}, /*totals=*/false);
  const Array totals = commands.Scratch(sum, stretches);
  const Array starts = commands.Scratch(sum, stretches);
  run(totals.address, {}, /*totals=*/true);
  Scan(commands, totals, Axis(stretches, 1), starts, product);
  run(y.address, starts.address, /*totals=*/false);
}

template <bool kProduct>
void ScanAlongDim(const KernelCall& call, Commands& commands) {
  const Array x = Array::Of(call.inputs[0]);
  Scan(commands, x, Axis(x.shape, DimOf(call)), Array::Of(call.outputs[0]), kProduct);
}

}  // namespace

void AddScanKernels(KernelTable& table) {
  table["cumsum"] = ScanAlongDim<false>;
  table["cumprod"] = ScanAlongDim<true>;
}

}  // namespace opmux::gpu
