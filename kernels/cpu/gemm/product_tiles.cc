#include "kernels/cpu/gemm/product_tiles.h"

namespace opmux::cpu {
namespace {

// In multiply-adds. It bounds the wait for a cancellation.
constexpr double kMostTileWork = 1 << 30;

}  // namespace

ProductTiles::ProductTiles(int64_t matrices, int64_t m, int64_t n, int64_t k, bool packed)
    : matrices_(matrices), m_(m), n_(n), k_(k) {
  if (packed) CutForPacked();
  if (!packed || Work() > kMostTileWork) CutForUnpacked();
}

// Of one tile. A thin one counts as thicker, because reading its operands bounds it.
double ProductTiles::Work() const {
  return static_cast<double>((rows_ + 8) * (columns_ + 8)) * static_cast<double>(k_ + 16);
}

// A tile's results stay in the L2 cache for the epilogue. Small tiles cost little, so there are
// enough that the threads end together.
void ProductTiles::CutForPacked() {
  // More rows read the weights less often, which counts if those come from memory.
  const int64_t usual_rows = k_ * n_ > (1 << 20) ? 96 : 48;
  constexpr int64_t kWidest = 512;
  constexpr int64_t kLeastWork = 1 << 19;
  constexpr int64_t kEnoughTiles = 24;
  const auto cut = [](int64_t size, int64_t parts, int64_t unit) {
    return std::min(size, RoundUp(CeilDiv(size, parts), unit));
  };
  // An even number of parts gives each of two threads the same rows in each layer.
  const auto rows_up_to = [&](int64_t most) {
    return m_ <= most ? m_ : cut(m_, RoundUp(CeilDiv(m_, most), 2), 6);
  };
  columns_ = cut(n_, CeilDiv(n_, kWidest), 64);
  rows_ = rows_up_to(std::max(usual_rows, kLeastWork / (columns_ + 8) / (k_ + 16)));
  // Few weights are in every thread's cache anyway, and whole rows suit the epilogue best.
  const bool few_weights = k_ * n_ <= 32768;
  while (Count() < kEnoughTiles && Work() > 2 * kLeastWork) {
    if (columns_ > 64 && !(few_weights && rows_ > 24)) {
      columns_ = cut(columns_, columns_ == 192 ? 3 : 2, 64);
    } else if (rows_ > 24 && (few_weights || Count() < 4)) {
      rows_ = rows_up_to(CeilDiv(rows_, 2) + 5);
    } else {
      break;
    }
  }
}

// Each tile packs its operands again, so their number grows only as the cube root of the work.
void ProductTiles::CutForUnpacked() {
  constexpr double kLeastWork = 1 << 20;
  rows_ = std::clamp<int64_t>(m_, 1, 2048);
  columns_ = std::clamp<int64_t>(n_, 1, 2048);
  while (std::max(rows_, columns_) > 32) {
    const auto tiles = static_cast<double>(Count());
    if (Work() <= std::min(kLeastWork * tiles * tiles, kMostTileWork)) break;
    // Packing b costs more than reading a again, so tiles are tall.
    const bool tall = rows_ > 4 * columns_ || (columns_ <= 64 && rows_ > columns_);
    int64_t& longer = tall || columns_ <= 32 ? rows_ : columns_;
    longer = RoundUp(CeilDiv(longer, 2), longer > 128 ? 64 : 16);
  }
}

}  // namespace opmux::cpu
