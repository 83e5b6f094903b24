// Ops that rearrange elements: each is a Walk over its input or its output.
#include <bit>
#include <vector>

#include "kernels/core/element.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

// For a walk whose dimension `across`, not its innermost, is the contiguous one of the input.
// Works in patches, so that both sides use whole cache lines.
void Transpose(const Loops& loops, std::byte* to, const std::byte* from, int64_t width,
               const Walk& walk, size_t across, RunContext& context) {
  const absl::Span<const Walk::Dim> dims = walk.dims();
  Shape planes;
  Shape from_strides;
  Shape to_strides;
  int64_t to_stride = 0;
  int64_t dense = dims[0].size;
  for (size_t dim = 1; dim < dims.size(); dense *= dims[dim++].size) {
    if (dim == across) {
      to_stride = dense;
      continue;
    }
    planes.insert(planes.begin(), dims[dim].size);
    from_strides.insert(from_strides.begin(), dims[dim].stride);
    to_strides.insert(to_strides.begin(), dense);
  }
  const Walk from_plane(planes, from_strides);
  const Walk to_plane(planes, to_strides);
  const int64_t rows = dims[0].size;
  const int64_t columns = dims[across].size;
  constexpr int64_t kSide = 64;
  const int64_t patch_rows =
      std::min(rows, RoundUp(kSide * kSide / std::min(columns, kSide), kSide));
  const int64_t patch_columns = std::min(columns, RoundUp(kSide * kSide / patch_rows, kSide));
  const int64_t down = CeilDiv(rows, patch_rows);
  const int64_t patches = down * CeilDiv(columns, patch_columns);
  const auto loop = loops.transpose[std::countr_zero(static_cast<uint64_t>(width))];
  Tiling(Elements(planes) * patches, patch_rows * patch_columns)
      .Run(context, [&](int64_t begin, int64_t end, Lane /*lane*/) {
        for (int64_t item = begin; item < end; ++item) {
          const int64_t plane = item / patches;
          const int64_t row = item % down * patch_rows;
          const int64_t column = item % patches / down * patch_columns;
          loop(to + (to_plane.Offset(plane) + column * to_stride + row) * width, to_stride,
               from + (from_plane.Offset(plane) + row * dims[0].stride + column) * width,
               dims[0].stride, std::min(patch_rows, rows - row),
               std::min(patch_columns, columns - column));
        }
      });
}

void Gather(std::byte* to, const std::byte* from, int64_t width, const Walk& walk, int64_t count,
            RunContext& context) {
  Tiling(count, 1).Run(context, [&](int64_t begin, int64_t end, Lane /*lane*/) {
    walk.Gather(to + begin * width, from, width, begin, end - begin);
  });
}

template <Strided (*kSource)(const KernelCall&)>
absl::Status Rearrange(const Loops& loops, const KernelCall& call, RunContext& context) {
  const TensorRef& y = call.outputs[0];
  const int64_t width = SizeOf(y.dtype());
  const auto [offset, walk] = kSource(call);
  const std::byte* from = call.inputs[0].data + offset * width;
  const absl::Span<const Walk::Dim> dims = walk.dims();
  const size_t across = std::ranges::find(dims, 1, &Walk::Dim::stride) - dims.begin();
  if (walk.inner().stride > 1 && across < dims.size()) {
    Transpose(loops, y.data, from, width, walk, across, context);
  } else {
    Gather(y.data, from, width, walk, y.elements(), context);
  }
  return absl::OkStatus();
}

bool Crops(const KernelCall& call) {
  return std::ranges::any_of(call.attrs->Ints("pad"), [](int64_t amount) { return amount < 0; });
}

absl::Status Pad(const Loops& /*loops*/, const KernelCall& call, RunContext& context) {
  const TensorRef& x = call.inputs[0];
  const TensorRef& y = call.outputs[0];
  const int64_t width = SizeOf(y.dtype());
  alignas(8) std::array<std::byte, 8> value;
  StoreDouble(y.dtype(), call.attrs->Float("value"), value.data());
  Gather(y.data, value.data(), width, Walk(y.elements(), 0), y.elements(), context);

  const Padding padding = Padding::Of(call);
  const std::byte* from = x.data;
  if (Crops(call) && padding.kept > 0) {
    Gather(call.scratch, from + padding.from.offset * width, width, padding.from.walk, padding.kept,
           context);
    from = call.scratch;
  }
  Tiling(padding.kept, 1).Run(context, [&](int64_t begin, int64_t end, Lane /*lane*/) {
    padding.to.walk.Scatter(y.data + padding.to.offset * width, from + begin * width, width, begin,
                            end - begin);
  });
  return absl::OkStatus();
}

// cat and stack. Tiles run through the inputs one after another, so that many small ones and a few
// large ones split equally well.
absl::Status Join(const Loops& /*loops*/, const KernelCall& call, RunContext& context) {
  const TensorRef& y = call.outputs[0];
  const int64_t width = SizeOf(y.dtype());
  std::vector<int64_t> starts = {0};
  for (const TensorRef& input : call.inputs) starts.push_back(starts.back() + input.elements());
  Tiling(y.elements(), 1).Run(context, [&](int64_t position, int64_t end, Lane /*lane*/) {
    while (position < end) {
      const size_t i = std::ranges::upper_bound(starts, position) - starts.begin() - 1;
      const int64_t skip = position - starts[i];
      const int64_t count = std::min(end, starts[i + 1]) - position;
      const Strided to = Joined(call, call.inputs[i], starts[i]);
      to.walk.Scatter(y.data + to.offset * width, call.inputs[i].data + skip * width, width, skip,
                      count);
      position += count;
    }
  });
  return absl::OkStatus();
}

}  // namespace

void AddShapeKernels(KernelTable& table) {
  table["permute"] = {Rearrange<Permuted>};
  table["flip"] = {Rearrange<Flipped>};
  table["expand"] = {Rearrange<Expanded>};
  table["slice"] = {Rearrange<Sliced>};
  table["pad"] = {Pad, [](const KernelCall& call, int /*threads*/) {
                    return Crops(call) ? call.outputs[0].type->bytes() : 0;
                  }};
  table["cat"] = {Join};
  table["stack"] = {Join};
}

}  // namespace opmux::cpu
