// scatter. Each line along the dimension belongs to one thread, which takes its elements in order.
#include <cmath>
#include <cstring>

#include "kernels/core/element.h"
#include "kernels/core/layout.h"
#include "kernels/cpu/ops/indices.h"
#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

template <class T>
T Reduced(Scattering::Reduce reduce, T old, T given) {
  using enum Scattering::Reduce;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (reduce == kSum) return static_cast<T>(Wrapping(old) + Wrapping(given));
  if (reduce == kProd) return static_cast<T>(Wrapping(old) * Wrapping(given));
  const bool wins = reduce == kMax ? given > old : given < old;
  return wins || std::isnan(given) ? given : old;
}

// Calls put(element of y, element of src).
template <class Put>
absl::Status ScatterWith(const KernelCall& call, const Scattering& layout, RunContext& context,
                         Put put) {
  constexpr int64_t kLines = 64;  // Neighbouring lines share cache lines, so they go together.
  const int64_t width = SizeOf(call.outputs[0].dtype());
  Indices indices(call.inputs[1], layout.size);
  Tiling(CeilDiv(layout.lines, kLines), kLines * std::min(layout.length, Tiling::kElements))
      .Run(context, [&](int64_t begin, int64_t end, Lane /*lane*/) {
        std::array<std::array<int64_t, 3>, kLines> starts;
        Pacer pacer(context);
        for (int64_t first = begin * kLines; first < end * kLines; first += kLines) {
          const int64_t lines = std::min(kLines, layout.lines - first);
          for (int64_t i = 0; i < lines; ++i) {
            starts[i] = {layout.y.starts.Offset(first + i), layout.index.starts.Offset(first + i),
                         layout.src.starts.Offset(first + i)};
          }
          for (int64_t along = 0; along < layout.length; ++along) {
            pacer.Add(lines);
            for (const auto& [y, index, src] : absl::MakeSpan(starts).first(lines)) {
              const std::optional<int64_t> at = indices.At(index + along * layout.index.stride);
              if (!at) continue;
              put(call.outputs[0].data + (y + *at * layout.y.stride) * width,
                  call.inputs[2].data + (src + along * layout.src.stride) * width);
            }
          }
        }
      });
  return indices.status();
}

absl::Status Scatter(const Loops& /*loops*/, const KernelCall& call, RunContext& context) {
  const TensorRef& y = call.outputs[0];
  const Dtype dtype = y.dtype();
  Tiling(y.type->bytes(), 1).Run(context, [&](int64_t begin, int64_t end, Lane /*lane*/) {
    std::memcpy(y.data + begin, call.inputs[0].data + begin, end - begin);
  });
  if (call.inputs[2].elements() == 0) return absl::OkStatus();
  const Scattering layout = Scattering::Of(call);
  const Scattering::Reduce reduce = layout.reduce;
  absl::Status status;
  const auto scatter = [&](auto put) { status = ScatterWith(call, layout, context, put); };
  if (reduce == Scattering::kReplace) {
    WithWidth(SizeOf(dtype), [&]<class T>(T) {
      scatter([](std::byte* to, const std::byte* from) { std::memcpy(to, from, sizeof(T)); });
    });
  } else if (dtype == Dtype::kF32) {
    scatter([reduce](std::byte* to, const std::byte* from) {
      float& old = *reinterpret_cast<float*>(to);
      old = Reduced(reduce, old, *reinterpret_cast<const float*>(from));
    });
  } else if (kFloats.contains(dtype)) {
    scatter([=](std::byte* to, const std::byte* from) {
      StoreDouble(dtype, Reduced(reduce, LoadDouble(dtype, to), LoadDouble(dtype, from)), to);
    });
  } else {
    scatter([=](std::byte* to, const std::byte* from) {
      StoreInteger(dtype, Reduced(reduce, LoadInteger(dtype, to), LoadInteger(dtype, from)), to);
    });
  }
  return status;
}

}  // namespace

void AddScatterKernel(KernelTable& table) { table["scatter"] = {Scatter}; }

}  // namespace opmux::cpu
