// Ops that rearrange elements.
#include "kernels/core/element.h"
#include "kernels/gpu/ops/copy.h"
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

}  // namespace

void AddShapeKernels(KernelTable& table) {
  table["permute"] = Rearrange<Permuted>;
  table["flip"] = Rearrange<Flipped>;
  table["expand"] = Rearrange<Expanded>;
  table["slice"] = Rearrange<Sliced>;
  table["pad"] = Pad;
  table["cat"] = table["stack"] = Join;
}

}  // namespace opmux::gpu
