// Ops that pick elements by an index tensor.
#include <cstring>
#include <optional>

#include "kernels/core/walk.h"
#include "kernels/cpu/ops/indices.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

absl::Status Select(const TensorRef& x, int dim, const TensorRef& index, const TensorRef& y,
                    RunContext& context) {
  const Axis axis(x.shape(), dim);
  const int64_t count = index.elements();
  Indices indices(index, axis.size);
  WithWidth(SizeOf(x.dtype()), [&]<class T>(T) {
    Tiling(axis.outer * count, axis.inner).Run(context, [&](int64_t row, int64_t end, Lane) {
      const T* slab = reinterpret_cast<const T*>(x.data) + row / count * axis.size * axis.inner;
      for (int64_t position = row % count; row < end; ++row) {
        const std::optional<int64_t> at = indices.At(position);
        if (!at) return;
        T* to = reinterpret_cast<T*>(y.data) + row * axis.inner;
        if (axis.inner == 1) {
          *to = slab[*at];
        } else {
          std::memcpy(to, slab + *at * axis.inner, axis.inner * sizeof(T));
        }
        if (++position < count) continue;
        position = 0;
        slab += axis.size * axis.inner;
      }
    });
  });
  return indices.status();
}

absl::Status IndexSelect(const Loops& /*loops*/, const KernelCall& call, RunContext& context) {
  return Select(call.inputs[0], DimOf(call), call.inputs[1], call.outputs[0], context);
}

absl::Status Embedding(const Loops& /*loops*/, const KernelCall& call, RunContext& context) {
  return Select(call.inputs[1], 0, call.inputs[0], call.outputs[0], context);
}

absl::Status Gather(const Loops& /*loops*/, const KernelCall& call, RunContext& context) {
  const TensorRef& x = call.inputs[0];
  const TensorRef& y = call.outputs[0];
  const Axis axis(x.shape(), DimOf(call));
  Shape strides = RowMajorStrides(x.shape());
  if (!strides.empty()) strides[DimOf(call)] = 0;
  const Walk walk(y.shape(), strides);
  Indices indices(call.inputs[1], axis.size);
  WithWidth(SizeOf(x.dtype()), [&]<class T>(T) {
    Tiling(y.elements(), 2).Run(context, [&](int64_t begin, int64_t end, Lane /*lane*/) {
      walk.ForEachRun(begin, end - begin, [&](int64_t offset, int64_t done, int64_t length) {
        const T* from = reinterpret_cast<const T*>(x.data);
        T* to = reinterpret_cast<T*>(y.data) + begin + done;
        for (int64_t i = 0; i < length; ++i) {
          const std::optional<int64_t> at = indices.At(begin + done + i);
          if (!at) return;
          to[i] = from[offset + i * walk.inner().stride + *at * axis.inner];
        }
      });
    });
  });
  return indices.status();
}

}  // namespace

void AddIndexKernels(KernelTable& table) {
  table["index_select"] = {IndexSelect};
  table["embedding"] = {Embedding};
  table["gather"] = {Gather};
}

}  // namespace opmux::cpu
