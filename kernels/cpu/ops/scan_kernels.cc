// Running sums and products, in f64 or i64. Terms are taken strictly in order, so that the sums of
// non-negative terms never fall; lanes and threads go across the other dimensions.
#include <cmath>

#include "kernels/cpu/ops/kernel_table.h"
#include "kernels/cpu/program/convert.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

constexpr int64_t kBlock = 1024;

// Sum is double or, so that it wraps, uint64_t. A double has no digits to spare for terms that are
// f64 themselves, so then what each addition loses is kept as well.
template <class Sum, bool kProduct, bool kCompensated = false>
class Scanner {
 public:
  Scanner(const Loops& loops, const KernelCall& call)
      : loops_(loops), x_(call.inputs[0]), y_(call.outputs[0]), axis_(x_.shape(), DimOf(call)) {}

  void Run(RunContext& context) const {
    if (axis_.inner < kGranule) {
      const int64_t slab = axis_.size * axis_.inner;
      return Tiling(axis_.outer, 4 * slab).Run(context, [&](int64_t begin, int64_t end, Lane) {
        Slabs(begin * slab, end * slab, Pacer(context));
      });
    }
    const int64_t strips = CeilDiv(axis_.inner, kBlock);
    Tiling(axis_.outer * strips, axis_.size * std::min(axis_.inner, kBlock))
        .Run(context, [&](int64_t begin, int64_t end, Lane) {
          for (int64_t item = begin; item < end; ++item)
            Strip(item / strips, item % strips * kBlock, Pacer(context));
        });
  }

 private:
  static constexpr Dtype kSumDtype = std::is_same_v<Sum, double> ? Dtype::kF64 : Dtype::kI64;
  static constexpr Sum kStart = kProduct ? 1 : 0;
  using Block = std::array<Sum, kBlock>;

  // Gives the running sum.
  static Sum Add(Sum term, Sum& sum, Sum& lost) {
    if constexpr (kProduct) return sum *= term;
    const Sum before = sum;
    sum += term;
    if constexpr (!kCompensated) return sum;
    const Sum taken = sum - before;
    lost += (before - (sum - taken)) + (term - taken);
    return sum + (std::isnan(lost) ? 0 : lost);
  }

  void Load(Block& block, int64_t position, int64_t count) const {
    Convert(loops_, kSumDtype, reinterpret_cast<std::byte*>(block.data()), x_.dtype(),
            x_.data + position * SizeOf(x_.dtype()), count);
  }

  void Store(const Block& block, int64_t position, int64_t count) const {
    Convert(loops_, y_.dtype(), y_.data + position * SizeOf(y_.dtype()), kSumDtype,
            reinterpret_cast<const std::byte*>(block.data()), count);
  }

  // Whole [size, inner] slabs whose rows are too short for a vector.
  void Slabs(int64_t position, int64_t end, Pacer pacer) const {
    const int64_t inner = axis_.inner;
    const int64_t size = axis_.size;
    std::array<std::pair<Sum, Sum>, kGranule> carried;
    carried.fill({kStart, 0});
    alignas(64) Block block;
    for (int64_t count = 0; position < end; position += count) {
      count = std::min(kBlock / inner * inner, end - position);
      Load(block, position, count);
      for (int64_t column = 0; column < inner; ++column) {
        auto [sum, lost] = carried[column];
        int64_t left = size - position / inner % size;
        for (int64_t i = column; i < count; i += inner) {
          block[i] = Add(block[i], sum, lost);
          if (--left > 0) continue;
          sum = kStart;
          lost = 0;
          left = size;
        }
        carried[column] = {sum, lost};
      }
      Store(block, position, count);
      pacer.Add(count);
    }
  }

  void Strip(int64_t slab, int64_t column, Pacer pacer) const {
    const int64_t count = std::min(kBlock, axis_.inner - column);
    alignas(64) Block sums;
    sums.fill(kStart);
    alignas(64) Block lost = {};
    alignas(64) Block block;
    for (int64_t row = 0; row < axis_.size; ++row) {
      const int64_t position = (slab * axis_.size + row) * axis_.inner + column;
      Load(block, position, count);
      for (int64_t i = 0; i < count; ++i) block[i] = Add(block[i], sums[i], lost[i]);
      Store(block, position, count);
      pacer.Add(count);
    }
  }

  const Loops& loops_;
  TensorRef x_;
  TensorRef y_;
  Axis axis_;
};

template <bool kProduct>
absl::Status Scan(const Loops& loops, const KernelCall& call, RunContext& context) {
  if (call.inputs[0].dtype() == Dtype::kF64 && !kProduct) {
    Scanner<double, false, true>(loops, call).Run(context);
  } else if (kFloats.contains(call.inputs[0].dtype())) {
    Scanner<double, kProduct>(loops, call).Run(context);
  } else {
    Scanner<uint64_t, kProduct>(loops, call).Run(context);
  }
  return absl::OkStatus();
}

}  // namespace

void AddScanKernels(KernelTable& table) {
  table["cumsum"] = {Scan<false>};
  table["cumprod"] = {Scan<true>};
}

}  // namespace opmux::cpu
