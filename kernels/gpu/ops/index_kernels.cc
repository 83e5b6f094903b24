// Ops that pick or put elements by an index tensor.
#include "absl/strings/str_cat.h"
#include "kernels/core/element.h"
#include "kernels/gpu/ops/copy.h"
#include "kernels/gpu/ops/fold.h"
#include "kernels/gpu/ops/kernel_table.h"

namespace opmux::gpu {
namespace {

// a is 1 more than the first position whose index is out of range, or 0; b is that index.
void CheckIndices(Commands& commands, const Array& index, int64_t size) {
  const Fold first_bad = {.a = Dtype::kI64,
                          .take = "s.a = x < 0 || x >= p ? t + 1 : 0; s.b = x;",
                          .join = "if (o.a != 0 && (s.a == 0 || o.a < s.a)) s = o;",
                          .p = static_cast<double>(size),
                          .check = [size](int64_t found, int64_t value) {
                            return found == 0 ? absl::OkStatus()
                                              : IndexOutOfRange(value, found - 1, size);
                          }};
  RunFold(commands, first_bad, index, DimSet().set(), {Dtype::kI64});
}

// For each element of y, the walks give where its index is, and where x would be read for index 0.
void Pick(Commands& commands, const TensorRef& y, const TensorRef& x, int dim, const Walk& in_x,
          const TensorRef& index, const Walk& in_index) {
  const Axis axis(x.shape(), dim);
  CheckIndices(commands, Array::Of(index), axis.size);
  const KernelSource source = {3,
                               absl::StrCat("typedef u", 8 * SizeOf(y.dtype()), " Element;",
                                            DefineAccess("Index", index.dtype())),
                               R"(
  const i64 at = group * LANES + lane;
  if (at >= arg[0]) return;
  const Words in_x = arg + 3, in_index = after(in_x);
  const i64 index = load_Index(b2, offset_of(in_index, at));
  ((GLOBAL Element*)b0)[at] = index < 0 || index >= arg[1]
      ? 0 : ((GLOBAL const Element*)b1)[offset_of(in_x, at) + index * arg[2]];
)"};
  commands.Run({source,
                {AddressOf(y.data), AddressOf(x.data), AddressOf(index.data)},
                CeilDiv(y.elements(), kLanes),
                Words{y.elements(), axis.size, axis.inner}.Add(in_x).Add(in_index)});
}

void Select(Commands& commands, const TensorRef& y, const TensorRef& x, int dim,
            const TensorRef& index) {
  const Axis axis(x.shape(), dim);
  const Shape shape = {axis.outer, index.elements(), axis.inner};
  Pick(commands, y, x, dim, Walk(shape, {axis.size * axis.inner, 0, 1}), index,
       Walk(shape, {0, 1, 0}));
}

void Gather(const KernelCall& call, Commands& commands) {
  const TensorRef& y = call.outputs[0];
  Shape strides = RowMajorStrides(call.inputs[0].shape());
  if (!strides.empty()) strides[DimOf(call)] = 0;
  Pick(commands, y, call.inputs[0], DimOf(call), Walk(y.shape(), strides), call.inputs[1],
       Walk(y.elements(), 1));
}

// A thread takes the elements of one line in order.
constexpr absl::string_view kScatterBody = R"(
  const i64 line = group * LANES + lane;
  if (line >= arg[0]) return;
  const Words in_index = after(arg + 6), in_src = after(in_index);
  const i64 y = offset_of(arg + 6, line), index = offset_of(in_index, line);
  const i64 src = offset_of(in_src, line);
  for (i64 along = 0; along < arg[1]; ++along) {
    const i64 at = load_Index(b1, index + along * arg[4]);
    if (at < 0 || at >= arg[2]) continue;
    const i64 to = y + at * arg[3], from = src + along * arg[5];
    PUT;
  }
)";

std::string PutStatement(Scattering::Reduce reduce, Dtype dtype) {
  if (reduce == Scattering::kReplace) {
    return "((GLOBAL X_stored*)b0)[to] = ((GLOBAL const X_stored*)b2)[from]";
  }
  const bool floats = kFloats.contains(dtype);
  const std::array joined = {"", floats ? "a + b" : "(u64)a + b", floats ? "a * b" : "(u64)a * b",
                             "MAXIMUM(a, b)", "MINIMUM(a, b)"};
  return absl::StrCat("const X a = load_X(b0, to), b = load_X(b2, from); store_X(b0, to, (X)(",
                      joined[reduce], dtype == Dtype::kBool ? ") != 0)" : "))");
}

void Scatter(const KernelCall& call, Commands& commands) {
  const TensorRef& y = call.outputs[0];
  RunCopy(commands, {SizeOf(y.dtype()), y.elements(), AddressOf(y.data), Dense(y.elements()),
                     AddressOf(call.inputs[0].data), Dense(y.elements())});
  if (call.inputs[2].elements() == 0) return;
  const Scattering layout = Scattering::Of(call);
  const Array index = Array::Of(call.inputs[1]);
  CheckIndices(commands, index, layout.size);
  const KernelSource source = {
      3,
      absl::StrCat(DefineAccess("X", y.dtype()), DefineAccess("Index", index.dtype), "#define PUT ",
                   PutStatement(layout.reduce, y.dtype()), "\n"),
      std::string(kScatterBody)};
  commands.Run({source,
                {AddressOf(y.data), index.address, AddressOf(call.inputs[2].data)},
                CeilDiv(layout.lines, kLanes),
                Words{layout.lines, layout.length, layout.size, layout.y.stride,
                      layout.index.stride, layout.src.stride}
                    .Add(layout.y.starts)
                    .Add(layout.index.starts)
                    .Add(layout.src.starts)});
}

}  // namespace

void AddIndexKernels(KernelTable& table) {
  table["scatter"] = Scatter;
  table["gather"] = Gather;
  table["index_select"] = [](const KernelCall& call, Commands& commands) {
    Select(commands, call.outputs[0], call.inputs[0], DimOf(call), call.inputs[1]);
  };
  table["embedding"] = [](const KernelCall& call, Commands& commands) {
    Select(commands, call.outputs[0], call.inputs[1], 0, call.inputs[0]);
  };
}

}  // namespace opmux::gpu
