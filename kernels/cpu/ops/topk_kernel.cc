// topk. Candidates gather in a buffer that is cut back to the best k whenever it fills; from then
// on a SIMD search skips all that cannot beat the k-th.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/program/block_reader.h"
#include "kernels/cpu/program/convert.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

constexpr int64_t kBlock = 1024;

template <class T>
struct Candidate {
  T value;
  int64_t index;
};

struct TopKLayout {
  explicit TopKLayout(const KernelCall& call)
      : axis(call.inputs[0].shape(), DimOf(call)),
        k(call.attrs->Int("k")),
        capacity(std::min(axis.size, 2 * k + 16)),
        lane_bytes(Scratch::Size(capacity * int64_t{sizeof(Candidate<double>)})),
        tiling(axis.outer * axis.inner, axis.size + 64 * k) {}

  Axis axis;
  int64_t k;
  int64_t capacity;
  int64_t lane_bytes;
  Tiling tiling;
};

// Leaves the best k of one row, in order, at the start of `best`.
template <class T>
void Select(const Loops& loops, Dtype dtype, const TopKLayout& layout, bool largest,
            BlockReader& reader, int64_t row, Candidate<T>* best, Pacer& pacer) {
  const auto above = [](T a, T b) { return a > b || (std::isnan(a) && !std::isnan(b)); };
  const auto before = [&](const Candidate<T>& a, const Candidate<T>& b) {
    pacer.Add(1);
    if (above(a.value, b.value)) return largest;
    return above(b.value, a.value) ? !largest : a.index < b.index;
  };
  const int64_t k = layout.k;
  const T* bar = nullptr;
  int64_t held = 0;
  for (int64_t start = 0; start < layout.axis.size; start += kBlock) {
    const int64_t count = std::min(kBlock, layout.axis.size - start);
    const T* x = reinterpret_cast<const T*>(reader.Read(row * layout.axis.size + start, count));
    pacer.Add(count);
    for (int64_t i = 0; i < count; ++i) {
      if (held == layout.capacity) {
        std::nth_element(best, best + k - 1, best + held, before);
        held = k;
        bar = &best[k - 1].value;
      }
      if (bar != nullptr) i += loops.find_beyond[dtype](x + i, count - i, bar, largest);
      if (i < count) best[held++] = {x[i], start + i};
    }
  }
  std::nth_element(best, best + k - 1, best + held, before);
  std::sort(best, best + k, before);
}

template <class T>
void TopKOf(const Loops& loops, const KernelCall& call, RunContext& context) {
  const TopKLayout layout(call);
  const Axis& axis = layout.axis;
  const TensorRef& x = call.inputs[0];
  const int64_t width = SizeOf(x.dtype());
  const Source source = {
      x.dtype(), x.data, x.elements(),
      Walk({axis.outer, axis.inner, axis.size}, {axis.size * axis.inner, 1, axis.inner})};
  const bool largest = call.attrs->Bool("largest");
  auto* indices = reinterpret_cast<int64_t*>(call.outputs[1].data);
  layout.tiling.Run(context, [&](int64_t begin, int64_t end, Lane lane) {
    BlockReader reader(loops, source, kBlock, lane.scratch);
    auto* best = reinterpret_cast<Candidate<T>*>(call.scratch + lane.index * layout.lane_bytes);
    Pacer pacer(context);
    for (int64_t row = begin; row < end; ++row) {
      Select(loops, ComputeDtype(x.dtype()), layout, largest, reader, row, best, pacer);
      const int64_t from = source.walk.Offset(row * axis.size);
      int64_t to = row / axis.inner * layout.k * axis.inner + row % axis.inner;
      for (int64_t rank = 0; rank < layout.k; ++rank, to += axis.inner) {
        pacer.Add(1);
        indices[to] = best[rank].index;
        std::memcpy(call.outputs[0].data + to * width,
                    x.data + (from + best[rank].index * axis.inner) * width, width);
      }
    }
  });
}

absl::Status TopK(const Loops& loops, const KernelCall& call, RunContext& context) {
  WithNumber(call.inputs[0].dtype(), [&]<class T>(T) { TopKOf<T>(loops, call, context); });
  return absl::OkStatus();
}

}  // namespace

void AddTopKKernel(KernelTable& table) {
  table["topk"] = {TopK, [](const KernelCall& call, int threads) {
                     const TopKLayout layout(call);
                     return layout.tiling.lanes(threads) * layout.lane_bytes;
                   }};
}

}  // namespace opmux::cpu
