// matmul and linear: a tiled kernel, whose order of sums follows from k alone. The vendor's BLAS
// picks its algorithm by all the sizes, so it serves only ACCURACY_FAST.
#include <limits>

#include "absl/strings/str_cat.h"
#include "kernels/gpu/ops/copy.h"
#include "kernels/gpu/ops/kernel_table.h"

namespace opmux::gpu {
namespace {

constexpr int64_t kTile = 32;

// A group computes TILE x TILE results, 2 x 4 in each lane, from tiles of a and b in shared memory.
// Each tile's products are summed in X, and those sums in f64, or for integers in u64.
constexpr absl::string_view kMatmulBody = R"(
  SHARED X a[TILE][TILE + 1];
  SHARED X b[TILE][TILE + 1];
  const i64 m = arg[0], n = arg[1], k = arg[2];
  const bool transpose_a = arg[3], transpose_b = arg[4], biased = arg[5];
  const i64 across = (n + TILE - 1) / TILE, down = (m + TILE - 1) / TILE;
  const i64 band = quotient(group, across), batch = quotient(band, down);
  const i64 top = (band - batch * down) * TILE, left = (group - band * across) * TILE;
  const i64 first_a = offset_of(arg + 6, batch) * m * k;
  const i64 first_b = offset_of(after(arg + 6), batch) * k * n;
  const int own_row = lane / 8, own_column = lane % 8;
  SUM sums[8] = {0};
  for (i64 start = 0; start < k; start += TILE) {
    for (int slow = lane / TILE; slow < TILE; slow += LANES / TILE) {
      const int fast = lane % TILE;
      int i = transpose_a ? fast : slow, t = transpose_a ? slow : fast;
      a[t][i] = top + i >= m || start + t >= k ? 0 : load_X(
          b0, first_a + (transpose_a ? (start + t) * m + top + i : (top + i) * k + start + t));
      i = transpose_b ? slow : fast, t = transpose_b ? fast : slow;
      b[t][i] = left + i >= n || start + t >= k ? 0 : load_X(
          b1, first_b + (transpose_b ? (left + i) * k + start + t : (start + t) * n + left + i));
    }
    BARRIER();
    X parts[8] = {0};
    for (int t = 0; t < TILE; ++t) {
      UNROLL for (int j = 0; j < 8; ++j) {
        parts[j] = MULTIPLY_ADD(a[t][own_row + j / 4 * 16], b[t][own_column + j % 4 * 8], parts[j]);
      }
    }
    UNROLL for (int j = 0; j < 8; ++j) sums[j] += parts[j];
    BARRIER();
  }
  UNROLL for (int j = 0; j < 8; ++j) {
    const i64 row = top + own_row + j / 4 * 16, column = left + own_column + j % 4 * 8;
    if (row < m && column < n) {
      store_X(b3, (batch * m + row) * n + column, (X)(sums[j] + (biased ? load_X(b2, column) : 0)));
    }
  }
)";

class Product {
 public:
  Product(const KernelCall& call, bool linear)
      : shape_(ProductShape(call, linear)),
        dtype_(call.outputs[0].dtype()),
        a_(AddressOf(call.inputs[0].data)),
        b_(AddressOf(call.inputs[1].data)),
        c_(AddressOf(call.outputs[0].data)),
        batch_a_(shape_.batch, BroadcastStrides(shape_.batch_a, shape_.batch)),
        batch_b_(shape_.batch, BroadcastStrides(shape_.batch_b, shape_.batch)) {
    if (call.inputs.size() == 3) bias_ = AddressOf(call.inputs[2].data);
  }

  void Record(Commands& commands, bool fast) const {
    constexpr int64_t kMostCalls = 256;
    const int64_t largest = std::max({shape_.m, shape_.n, shape_.k, Run()});
    const bool suits = kFloats.contains(dtype_) && shape_.k > 0 &&
                       largest <= std::numeric_limits<int>::max() &&
                       Elements(shape_.batch) / Run() <= kMostCalls;
    fast&& commands.has_blas() && suits ? CallBlas(commands) : RunTiles(commands);
  }

 private:
  // How many matrices in a row lie at even steps in both operands.
  int64_t Run() const { return std::min(batch_a_.inner().size, batch_b_.inner().size); }

  // A row-major product is the column-major one of the same bytes, with its operands swapped.
  void CallBlas(Commands& commands) const {
    const auto m = static_cast<int>(shape_.m);
    const auto n = static_cast<int>(shape_.n);
    const auto k = static_cast<int>(shape_.k);
    const int64_t width = SizeOf(dtype_);
    if (bias_) {
      RunCopy(commands,
              {width, shape_.m * n, c_, Dense(shape_.m * n), *bias_, {0, Walk({m, n}, {0, 1})}});
    }
    const Walk batch_c(Elements(shape_.batch), 1);
    for (int64_t batch = 0; batch < Elements(shape_.batch); batch += Run()) {
      const auto matrix = [&](Address start, const Walk& walk, int rows, int columns, bool flip) {
        const int64_t size = int64_t{rows} * columns;
        return Gemm::Matrix{start + walk.Offset(batch) * size * width, flip ? rows : columns,
                            walk.inner().stride * size, flip};
      };
      commands.Multiply({dtype_, n, m, k, static_cast<int>(Run()),
                         matrix(b_, batch_b_, k, n, shape_.transpose_b),
                         matrix(a_, batch_a_, m, k, shape_.transpose_a),
                         matrix(c_, batch_c, m, n, false), bias_.has_value()});
    }
  }

  void RunTiles(Commands& commands) const {
    static_assert(kLanes * 8 == kTile * kTile);
    const KernelSource source = {
        4,
        absl::StrCat(
            DefineAccess("X", dtype_), "#define TILE ", kTile,
            kFloats.contains(dtype_)
                ? "\n#define SUM double\n#define MULTIPLY_ADD fma\n"
                : "\n#define SUM u64\n#define MULTIPLY_ADD(a, b, c) (X)((u64)a * b + c)\n"),
        std::string(kMatmulBody)};
    commands.Run({source,
                  {a_, b_, bias_.value_or(Address()), c_},
                  Elements(shape_.batch) * CeilDiv(shape_.m, kTile) * CeilDiv(shape_.n, kTile),
                  Words{shape_.m, shape_.n, shape_.k, shape_.transpose_a, shape_.transpose_b,
                        bias_.has_value()}
                      .Add(batch_a_)
                      .Add(batch_b_)});
  }

  MatmulShape shape_;
  Dtype dtype_;
  Address a_;
  Address b_;
  Address c_;
  std::optional<Address> bias_;
  Walk batch_a_;
  Walk batch_b_;
};

template <bool kLinear>
void Multiply(const KernelCall& call, Commands& commands) {
  Product(call, kLinear).Record(commands, call.fast);
}

}  // namespace

void AddMatmulKernels(KernelTable& table) {
  table["matmul"] = Multiply<false>;
  table["linear"] = Multiply<true>;
}

}  // namespace opmux::gpu
