// Ops that rearrange elements, or pick them by an index tensor.
#include "absl/strings/str_cat.h"
#include "kernels/core/element.h"
#include "kernels/gpu/ops/copy.h"
#include "kernels/gpu/ops/fold.h"
#include "kernels/gpu/ops/kernel_table.h"

namespace opmux::gpu {
namespace {

template <Strided (*kSource)(const KernelCall&)>
void Rearrange(const KernelCall& call, Commands& commands) {
  const TensorRef& y = call.outputs[0];
  RunCopy(commands, {SizeOf(y.dtype()), y.elements(), AddressOf(y.data), Dense(y.elements()),
                     AddressOf(call.inputs[0].data), kSource(call)});
}

void Pad(const KernelCall& call, Commands& commands) {
  const Array y = Array::Of(call.outputs[0]);
  int64_t element = 0;
  StoreDouble(y.dtype, call.attrs->Float("value"), reinterpret_cast<std::byte*>(&element));
  RunFill(commands, y, element);
  const Padding padding = Padding::Of(call);
  RunCopy(commands, {SizeOf(y.dtype), padding.kept, y.address, padding.to,
                     AddressOf(call.inputs[0].data), padding.from});
}

void Join(const KernelCall& call, Commands& commands) {
  int64_t before = 0;
  for (const TensorRef& x : call.inputs) {
    RunCopy(commands, {SizeOf(x.dtype()), x.elements(), AddressOf(call.outputs[0].data),
                       Joined(call, x, before), AddressOf(x.data), Dense(x.elements()),
                       /*independent=*/true});
    before += x.elements();
  }
}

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

}  // namespace

void AddShapeKernels(KernelTable& table) {
  table["permute"] = Rearrange<Permuted>;
  table["flip"] = Rearrange<Flipped>;
  table["expand"] = Rearrange<Expanded>;
  table["slice"] = Rearrange<Sliced>;
  table["pad"] = Pad;
  table["cat"] = table["stack"] = Join;
  table["gather"] = Gather;
  table["index_select"] = [](const KernelCall& call, Commands& commands) {
    Select(commands, call.outputs[0], call.inputs[0], DimOf(call), call.inputs[1]);
  };
  table["embedding"] = [](const KernelCall& call, Commands& commands) {
    Select(commands, call.outputs[0], call.inputs[1], 0, call.inputs[0]);
  };
}

}  // namespace opmux::gpu
