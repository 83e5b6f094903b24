// Cuts the results of a batch of matrix products into the tiles that threads share. The cut changes
// no bits, since each tile takes whole sums.
#pragma once

#include "kernels/cpu/tiles.h"

namespace opmux::cpu {

class ProductTiles {
 public:
  struct Tile {
    int64_t matrix;
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };

  // `packed` says that the right operand needs no packing.
  ProductTiles(int64_t matrices, int64_t m, int64_t n, int64_t k, bool packed);

  int64_t most_elements() const { return rows_ * columns_; }
  int64_t lanes(int threads) const { return tiling().lanes(threads); }

  // Calls body(tile, lane).
  template <class Body>
  void Run(RunContext& context, Body body) const {
    const int64_t across = CeilDiv(n_, columns_);
    const int64_t down = CeilDiv(m_, rows_);
    tiling().Run(context, [&](int64_t begin, int64_t end, Lane lane) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t row = tile / across % down * rows_;
        const int64_t column = tile % across * columns_;
        body(Tile{tile / across / down, row, std::min(rows_, m_ - row), column,
                  std::min(columns_, n_ - column)},
             lane);
      }
    });
  }

 private:
  void CutForPacked();
  void CutForUnpacked();
  int64_t Count() const { return matrices_ * CeilDiv(m_, rows_) * CeilDiv(n_, columns_); }
  double Work() const;
  Tiling tiling() const { return {Count(), static_cast<int64_t>(std::min(Work(), 1e9)) / 8}; }

  int64_t matrices_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
};

}  // namespace opmux::cpu
