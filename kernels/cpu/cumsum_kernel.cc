// Running sums, in f64 or i64. Terms are added strictly in order, so that the sums of non-negative
// terms never fall; lanes and threads go across the other dimensions.
#include "kernels/cpu/convert.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/tiles.h"

namespace opmux::cpu {
namespace {

constexpr int64_t kBlock = 1024;

// Sum is double or, so that it wraps, uint64_t.
template <class Sum>
class Scanner {
 public:
  Scanner(const Loops& loops, const KernelCall& call)
      : loops_(loops), x_(call.inputs[0]), y_(call.outputs[0]), axis_(x_.shape(), DimOf(call)) {}

  void Run(RunContext& context) const {
    if (axis_.inner < kGranule) {
      const int64_t slab = axis_.size * axis_.inner;
      return Tiling(axis_.outer, 4 * slab).Run(context, [&](int64_t begin, int64_t end, int) {
        Slabs(begin * slab, end * slab);
      });
    }
    const int64_t strips = CeilDiv(axis_.inner, kBlock);
    Tiling(axis_.outer * strips, axis_.size * std::min(axis_.inner, kBlock))
        .Run(context, [&](int64_t begin, int64_t end, int) {
          for (int64_t item = begin; item < end; ++item)
            Strip(item / strips, item % strips * kBlock);
        });
  }

 private:
  static constexpr Dtype kSumDtype = std::is_same_v<Sum, double> ? Dtype::kF64 : Dtype::kI64;
  using Block = std::array<Sum, kBlock>;

  void Load(Block& block, int64_t position, int64_t count) const {
    Convert(loops_, kSumDtype, reinterpret_cast<std::byte*>(block.data()), x_.dtype(),
            x_.data + position * SizeOf(x_.dtype()), count);
  }

  void Store(const Block& block, int64_t position, int64_t count) const {
    Convert(loops_, y_.dtype(), y_.data + position * SizeOf(y_.dtype()), kSumDtype,
            reinterpret_cast<const std::byte*>(block.data()), count);
  }

  // Whole [size, inner] slabs whose rows are too short for a vector.
  void Slabs(int64_t position, int64_t end) const {
    const int64_t inner = axis_.inner;
    const int64_t size = axis_.size;
    std::array<Sum, kGranule> sums = {};
    alignas(64) Block block;
    for (int64_t count = 0; position < end; position += count) {
      count = std::min(kBlock / inner * inner, end - position);
      Load(block, position, count);
      for (int64_t column = 0; column < inner; ++column) {
        Sum sum = sums[column];
        int64_t left = size - position / inner % size;
        for (int64_t i = column; i < count; i += inner) {
          block[i] = sum += block[i];
          if (--left > 0) continue;
          sum = 0;
          left = size;
        }
        sums[column] = sum;
      }
      Store(block, position, count);
    }
  }

  void Strip(int64_t slab, int64_t column) const {
    const int64_t count = std::min(kBlock, axis_.inner - column);
    const Loop add = loops_.bodies.at("add").loops[kSumDtype];
    alignas(64) Block sums = {};
    alignas(64) Block terms = {};
    for (int64_t row = 0; row < axis_.size; ++row) {
      const int64_t position = (slab * axis_.size + row) * axis_.inner + column;
      Load(terms, position, count);
      add(sums.data(), sums.data(), terms.data(), nullptr, RoundUp(count, kGranule));
      Store(sums, position, count);
    }
  }

  const Loops& loops_;
  TensorRef x_;
  TensorRef y_;
  Axis axis_;
};

absl::Status Cumsum(const Loops& loops, const KernelCall& call, RunContext& context) {
  if (kFloats.contains(call.inputs[0].dtype())) {
    Scanner<double>(loops, call).Run(context);
  } else {
    Scanner<uint64_t>(loops, call).Run(context);
  }
  return absl::OkStatus();
}

}  // namespace

void AddCumsumKernel(KernelTable& table) { table["cumsum"] = {Cumsum}; }

}  // namespace opmux::cpu
