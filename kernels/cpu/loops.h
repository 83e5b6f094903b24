// The inner loops of one instruction set, behind ordinary function pointers. Only simd/ knows how
// they are made. No loop needs aligned memory unless it says so.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "kernels/core/dtype.h"
#include "kernels/cpu/target.h"

namespace opmux::cpu {

// Elementwise loops take whole granules, so they have no tail that could round differently.
inline constexpr int64_t kGranule = 16;

// out[i] = f(a[i], b[i], c[i]), ignoring operands that f lacks. `out` may be an operand of the same
// width. Bools are i32 values of 0 or 1. False means that f is undefined on some element.
using Loop = bool (*)(void* out, const void* a, const void* b, const void* c, int64_t n);

template <class T>
struct ByDtype {
  T& operator[](Dtype dtype) { return entries[Index(dtype)]; }
  const T& operator[](Dtype dtype) const { return entries[Index(dtype)]; }

  std::array<T, kAllDtypes.size()> entries = {};
};

struct Body {
  ByDtype<Loop> loops;       // By compute dtype.
  const char* failure = "";  // Why a loop returns false.
};

enum class Fold : uint8_t { kSum, kProd, kMax, kMin };

struct FoldLoops {
  // out[r] = the fold of row r of x, which is [rows, width].
  void (*rows)(void* out, const void* x, int64_t rows, int64_t width) = nullptr;

  // The folds of x's columns, each in turn, into `out` or, with `resume`, on top of what it holds.
  void (*columns)(void* out, const void* x, int64_t rows, int64_t width, bool resume) = nullptr;

  // The widest row on which a sum keeps its error bound.
  int64_t longest_row = 0;
};

// For f32 and f64. Each takes one row of at least kGranule elements; `out` is not x.
struct RowLoops {
  struct Affine {
    const void* weight;  // May be null.
    const void* bias;    // May be null.
    double eps;
  };
  using Softmax = void (*)(void* out, const void* x, int64_t n);  // They must not overlap.
  using Normalize = bool (*)(void* out, const void* x, int64_t n, const Affine& affine);

  Softmax softmax = nullptr;
  Softmax log_softmax = nullptr;

  // Turns n scores into exp(scale * score + addend - the highest of those), and returns their sum,
  // which is 0 if all were -inf. `addends` may be null. It takes any n above 0, reads on up to a
  // whole granule, and may write zeros there.
  double (*weigh_scores)(void* scores, const void* addends, double scale, int64_t n) = nullptr;

  // out[r][i] = x[r][i] * factors[r], for rows of any n.
  void (*scale_rows)(void* out, int64_t out_stride, const void* x, const void* factors,
                     int64_t rows, int64_t n) = nullptr;

  // These return false when squares leave the range of the type.
  Normalize layer_norm = nullptr;
  Normalize rms_norm = nullptr;
};

// For f32 and f64, any n.
struct FilterLoops {
  static constexpr int64_t kOverread = 64;

  // out[i] = the sum over t of weights[t] * x[t * stride + i].
  void (*blend_rows)(void* out, const void* x, int64_t stride, const void* weights, int64_t taps,
                     int64_t n) = nullptr;

  // out[i] = the sum over t of weights[t * n + i] * x[first[i] + t], skipping weights of 0.
  // `first` holds integers as wide as the elements, which never fall. It reads up to kOverread
  // elements beyond those.
  void (*blend_neighbours)(void* out, const void* x, const void* first, const void* weights,
                           int64_t taps, int64_t n) = nullptr;
};

// The columns in a strip of a packed matrix, whose rows are a cache line each.
template <class T>
inline constexpr int64_t kStripWidth = 64 / sizeof(T);

// A piece of c = a * b + addend. b is packed into strips, each row after row and aligned to 64. The
// last is padded with zeros. Each result adds its terms in turn, and then its addend.
template <class T>
struct Panel {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const T* a;
  int64_t a_stride;
  const T* const* a_rows;  // Instead of those two, for f32: a[r][i] is a_rows[r][a_offsets[i]].
  const int32_t* a_offsets;
  const T* strips;
  T* c;
  int64_t c_stride;
  const T* addend;  // Or null. It may be c.
  int64_t addend_stride;
  absl::Span<const T> ahead;  // To be fetched into cache meanwhile.
  bool a_is_cold;             // Its rows are worth fetching ahead too.
};

template <class T>
struct ProductLoops {
  void (*multiply)(const Panel<T>& panel) = nullptr;
  T (*dot)(const T* a, const T* b, int64_t n) = nullptr;  // n is at least kGranule.
};

// Neighbouring pixels of one line of results, whose windows have the same taps inside the image.
// Each channel is computed apart from the others. Strides count elements.
struct PixelRun {
  float* out;
  const float* x;  // The first such tap of the first pixel.
  int64_t pixels;
  int64_t channels;
  int64_t pixel_stride;
  int64_t lines;  // Of taps.
  int64_t line_stride;
  int64_t taps;  // In each of those lines.
  int64_t tap_stride;
  const float* weights;  // For that first tap, as [lines, taps, channels].
  int64_t weight_line_stride;
  const float* bias;  // Or null.
  float divisor;
};

// The same for a whole line of a depthwise convolution with a dense window.
struct DepthwiseLine {
  float* out;
  const float* x;  // The first line that the window covers.
  int64_t pixels;
  int64_t channels;
  int64_t first;  // The first tap's place in that line, for the first pixel. Above minus the taps.
  int64_t width;  // The line's pixels.
  int64_t lines;
  const float* weights;
  const float* bias;
};

// For f32 images with their channels last.
struct PixelLoops {
  void (*weighted_sum)(const PixelRun& run) = nullptr;
  void (*mean)(const PixelRun& run) = nullptr;
  void (*max)(const PixelRun& run) = nullptr;

  // By the taps in a line of the window, and the stride. Null for all but the usual ones.
  std::array<std::array<void (*)(const DepthwiseLine& line), 3>, 8> depthwise = {};

  // Copies `count` runs of `length` elements, or zeros if `from` is null.
  void (*copy_runs)(float* to, int64_t to_stride, const float* from, int64_t from_stride,
                    int64_t count, int64_t length) = nullptr;

  // Winograd's transforms: of 4x4 pixels to 16 rows that lie `stride` apart, and of 16 such rows
  // to 2x2 pixels, plus the bias if there is one. The second returns whether all are finite.
  void (*from_patch)(float* rows, int64_t stride, const std::array<const float*, 16>& pixels,
                     int64_t channels) = nullptr;
  bool (*to_square)(const std::array<float*, 4>& pixels, const float* rows, int64_t stride,
                    const float* bias, int64_t channels) = nullptr;
};

struct Loops {
  // Built on first use, and never freed.
  static const Loops& For(Target target);

  // Keyed "exp", with ":tanh" for a later choice of the op's string attribute, and ":fast" for an
  // approximation. "mul>sub" is a * b - c, and "mul<sub" is c - a * b.
  absl::flat_hash_map<std::string, Body> bodies;

  // By a dtype narrower than its compute dtype; null for the others.
  ByDtype<Loop> widen;   // From storage.
  ByDtype<Loop> narrow;  // To storage: rounds or wraps.
  ByDtype<Loop> round;   // Both in turn.

  // [compute dtype][dtype]: casts to the second's compute dtype, leaving the last rounding or
  // wrapping to `narrow` or `round`. Null where that is all there is to do.
  ByDtype<ByDtype<Loop>> convert;

  std::array<ByDtype<FoldLoops>, 4> folds;  // By Fold and compute dtype.
  ByDtype<RowLoops> rows;
  ByDtype<FilterLoops> filters;
  PixelLoops pixels;
  std::tuple<ProductLoops<float>, ProductLoops<double>> products;

  // For i32 and i64: sums[i] += *factor * row[i], which wraps.
  ByDtype<void (*)(void* sums, const void* factor, const void* row, int64_t n)> add_multiple;

  // Four words for each of the blocks from `first` on, whose number is a multiple of kGranule.
  void (*philox)(uint32_t* words, uint64_t key, uint64_t stream, uint64_t first,
                 int64_t blocks) = nullptr;

  // By compute dtype: the first i at which x[i] ranks strictly above *bar, or below it, or else n.
  // NaN ranks highest.
  ByDtype<int64_t (*)(const void* x, int64_t n, const void* bar, bool above)> find_beyond;

  // By log2 of the element size: to[c * to_stride + r] = from[r * from_stride + c].
  std::array<void (*)(void* to, int64_t to_stride, const void* from, int64_t from_stride,
                      int64_t rows, int64_t columns),
             4>
      transpose = {};

  // Copies past the caches. All three are multiples of 64. Call `fence` before others read.
  void (*stream)(void* to, const void* from, int64_t bytes) = nullptr;
  void (*fence)() = nullptr;
};

// One for each file in simd/.
void AddMathLoops(Target target, Loops& loops);
void AddActivationLoops(Target target, Loops& loops);
void AddArithmeticLoops(Target target, Loops& loops);
void AddConvertLoops(Target target, Loops& loops);
void AddFoldLoops(Target target, Loops& loops);
void AddRowLoops(Target target, Loops& loops);
void AddMoveLoops(Target target, Loops& loops);
void AddPixelLoops(Target target, Loops& loops);
void AddProductLoops(Target target, Loops& loops);
void AddIntegerLoops(Target target, Loops& loops);

}  // namespace opmux::cpu
