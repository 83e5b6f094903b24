// Softmax and the norms, each in one launch. The lanes that share a row keep it in registers while
// they find its statistics, so it is read once. A row too long for that is read twice.
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "kernels/gpu/ops/fold.h"
#include "kernels/gpu/ops/kernel_table.h"

namespace opmux::gpu {
namespace {

// The texts work on a state s, with the f64 fields n, a and b. One without terms has n = 0, and is
// never joined.
struct RowFunction {
  absl::string_view take;     // Sets s from the s.n values of `held`, which EACH visits.
  absl::string_view join;     // Joins the state o into s, apart from n.
  absl::string_view prepare;  // Declares what `result` needs, from the whole row's state.
  absl::string_view result;   // An f64, from the element x.
};

// `along` lanes share a row; neighbouring lanes read neighbouring memory.
constexpr absl::string_view kRowBody = R"(
  SHARED State states[LANES];
  const i64 rows = arg[0], n = arg[1], inner = arg[2];
  const int along = arg[3], across = LANES / along, inputs = arg[4];
  const bool by_rows = arg[5];
  const double eps = as_double(arg[6]);
  const int place = by_rows ? lane % along : lane / across, apart = by_rows ? 1 : across;
  const i64 row = group * across + (by_rows ? lane / along : lane % across);
  const i64 base = row + quotient(row, inner) * (n - 1) * inner;
  const i64 terms = row < rows ? n : 0, span = along * HELD;
  const double origin = terms > 0 ? load_X(b0, base) : 0;
#define POSITION (first + i * along)
#define EACH UNROLL for (int i = 0; i < HELD; ++i) if (POSITION < terms)

  X held[HELD];
  State total = {0, 0, 0};
  for (i64 first = place; first < terms; first += span) {
    State s = {0, 0, 0};
    EACH { held[i] = load_X(b0, base + POSITION * inner); s.n = i + 1; }
    $0
    total = join(total, s);
  }
  states[lane] = total;
  for (int reach = along / 2; reach > 0; reach /= 2) {
    BARRIER();
    if (place < reach) states[lane] = join(states[lane], states[lane + reach * apart]);
  }
  BARRIER();
  const State s = states[lane - place * apart];
  $1
  for (i64 first = place; first < terms; first += span) EACH {
    const X x = n <= span ? held[i] : load_X(b0, base + POSITION * inner);
    double y = $2;
    if (inputs > 1) y *= load_X(b1, POSITION);
    if (inputs > 2) y += load_X(b2, POSITION);
    store_X(b3, base + POSITION * inner, $3);
  }
)";

void RunOnRows(const RowFunction& function, int dim, double eps, const KernelCall& call,
               Commands& commands) {
  constexpr int64_t kHeld = 32;
  Array y = Array::Of(call.outputs[0]);
  if (y.shape.empty()) y.shape = {1};
  const KernelSource source = {4,
                               absl::StrCat(DefineAccess("X", y.dtype), "#define HELD ", kHeld,
                                            "\ntypedef struct { double n, a, b; } State;\n"
                                            "FUNCTION State join(State s, State o) {\n"
                                            "  if (s.n == 0 || o.n == 0) return s.n == 0 ? o : s;",
                                            function.join, "  s.n += o.n;\n  return s;\n}\n"),
                               absl::Substitute(kRowBody, function.take, function.prepare,
                                                function.result, Cast(Dtype::kF64, y.dtype, "y"))};
  const int64_t n = y.shape[dim];
  const int64_t rows = n == 0 ? 0 : Elements(y.shape) / n;
  const bool by_rows = dim + 1 == std::ssize(y.shape);
  const int64_t along = LanesAlong(n, by_rows);
  Dispatch dispatch = {source,
                       {},
                       CeilDiv(rows, kLanes / along),
                       Words{rows, n, Elements(ShapeView(y.shape).subspan(dim + 1)), along,
                             std::ssize(call.inputs), by_rows, AsWord(eps)}};
  for (const TensorRef& input : call.inputs) dispatch.buffers.push_back(AddressOf(input.data));
  dispatch.buffers.resize(3);
  dispatch.buffers.push_back(y.address);
  commands.Run(dispatch);
}

// a is the highest element, and b the sum of exp(x - a).
template <bool kLog>
void SoftmaxOfRows(const KernelCall& call, Commands& commands) {
  constexpr RowFunction kSoftmax = {
      .take = R"(
    X top = -INFINITY;
    EACH top = MAXIMUM(top, held[i]);
    s.a = top;
    EACH s.b += top == -INFINITY ? (X)0 : exp(held[i] - top);)",
      .join = R"(
  const double top = MAXIMUM(s.a, o.a);
  if (top != -INFINITY) s.b = s.b * exp(s.a - top) + o.b * exp(o.a - top);
  s.a = top;
)",
      .prepare = kLog ? "const X top = s.a, sum = log(s.b);" : "const X top = s.a, sum = s.b;",
      .result = kLog ? "x - top - sum" : "exp(x - top) / sum"};
  RunOnRows(kSoftmax, DimOf(call), 0, call, commands);
}

// Zeros would pass for an answer where the squares have overflowed.
constexpr absl::string_view kRowScale =
    "const double scale = s.b == INFINITY ? NAN : 1 / sqrt(s.b / n + eps);";

// a is the mean, and b the sum of squared deviations, joined as Chan does. Elements count from the
// row's first, so a large mean takes no digits.
constexpr RowFunction kLayerNorm = {.take = R"(
    EACH s.a += held[i] - origin;
    s.a /= s.n;
    EACH { const double deviation = held[i] - origin - s.a; s.b += deviation * deviation; })",
                                    .join = R"(
  const double gap = o.a - s.a, share = o.n / (s.n + o.n);
  s.a += gap * share;
  s.b += o.b + gap * gap * s.n * share;
)",
                                    .prepare = kRowScale,
                                    .result = "(x - origin - s.a) * scale"};

constexpr RowFunction kRmsNorm = {.take = "EACH s.b += (double)held[i] * held[i];",
                                  .join = "s.b += o.b;",
                                  .prepare = kRowScale,
                                  .result = "x * scale"};

template <const RowFunction& kNorm>
void NormOfRows(const KernelCall& call, Commands& commands) {
  const int last = static_cast<int>(call.inputs[0].shape().size()) - 1;
  RunOnRows(kNorm, last, call.attrs->Float("eps"), call, commands);
}

}  // namespace

void AddRowKernels(KernelTable& table) {
  table["softmax"] = SoftmaxOfRows<false>;
  table["log_softmax"] = SoftmaxOfRows<true>;
  table["layer_norm"] = NormOfRows<kLayerNorm>;
  table["rms_norm"] = NormOfRows<kRmsNorm>;
}

}  // namespace opmux::gpu
