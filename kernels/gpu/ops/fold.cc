#include "kernels/gpu/ops/fold.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"

namespace opmux::gpu {
namespace {

constexpr int64_t kTermsPerLane = 16;

// b0 holds the elements, or on a later pass the states. b1 takes the states or, on the last pass,
// the results. `along` lanes share a result; neighbouring lanes read neighbouring memory.
constexpr absl::string_view kFoldBody = R"(
  SHARED State states[LANES];
  const i64 results = arg[0], terms = arg[1], pieces = arg[2], n = arg[3];
  const int along = arg[4], across = LANES / along;
  const bool by_rows = arg[5], first_pass = arg[6];
  const double p = as_double(arg[7]);
  const Words kept = arg + 8, reduced = after(kept);
  const int place = by_rows ? lane % along : lane / across;
  const i64 block = quotient(group, pieces), piece = group - block * pieces;
  const i64 result = block * across + (by_rows ? lane / along : lane % across);

  State total = {$0, 0};
  Shift shift = 0;
  if (result < results) {
    shift = $1;
    const i64 base = offset_of(kept, result), span = along * $2;
    for (i64 t = piece * span + place; t < min(terms, (piece + 1) * span); t += along) {
      const i64 at = base + offset_of(reduced, t);
      State s = {0, 0};
      if (first_pass) {
        const X x = load_X(b0, at);
        $3
      } else {
        s = ((GLOBAL const State*)b0)[at];
      }
      total = join(total, s);
    }
  }
  states[lane] = total;
  for (int reach = along / 2; reach > 0; reach /= 2) {
    BARRIER();
    if (place < reach) states[lane] = join(states[lane], states[lane + reach * (by_rows ? 1 : across)]);
  }
  if (place == 0 && result < results) {
    const State s = states[lane];
    if (pieces > 1) {
      ((GLOBAL State*)b1)[result * pieces + piece] = s;
    } else {
      $4
    }
  }
)";

Dtype ResultOf(const Fold& fold) { return fold.result.value_or(fold.a); }

KernelSource SourceOf(const Fold& fold, Dtype x, Dtype y) {
  const std::string finish = fold.check
                                 ? "report[0] = s.a; report[1] = s.b;"
                                 : absl::Substitute("const $0 y = $1; store_Y(b1, result, $2);",
                                                    ComputeType(ResultOf(fold)), fold.finish,
                                                    Cast(ResultOf(fold), y, "y"));
  return {3,
          absl::StrCat(DefineAccess("X", x), DefineAccess("Y", y),
                       DefineAccess("Shift", fold.shift ? fold.shift->dtype : Dtype::kI32),
                       "typedef struct ALIGNED(16) { ", ComputeType(fold.a), " a; ",
                       ComputeType(fold.b), " b; } State;\n",
                       "FUNCTION State join(State s, State o) { ", fold.join, " return s; }\n"),
          absl::Substitute(kFoldBody, fold.empty, fold.shift ? "load_Shift(b2, result)" : "0",
                           kTermsPerLane, fold.take, finish)};
}

// The dimensions of a dense tensor that are, or are not, in a set.
struct Part {
  Part(ShapeView shape, DimSet dims) : walk(0, 0) {
    Shape sizes(shape.begin(), shape.end());
    for (size_t dim = 0; dim < sizes.size(); ++dim) sizes[dim] = dims[dim] ? sizes[dim] : 1;
    count = Elements(sizes);
    if (Elements(shape) > 0) walk = Walk(sizes, RowMajorStrides(shape));
  }

  int64_t count;
  Walk walk;
};

}  // namespace

int64_t LanesAlong(int64_t terms, bool by_rows) {
  const int64_t most = by_rows ? kLanes : kLanes / 32;
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(CeilDiv(terms, 4), most)));
}

void RunFold(Commands& commands, const Fold& fold, const Array& x, DimSet dims, const Array& y) {
  const KernelSource source = SourceOf(fold, x.dtype, y.dtype);
  const int64_t n = Part(x.shape, dims).count;
  Array from = x;
  for (bool first_pass = true;; first_pass = false) {
    const Part kept(from.shape, ~dims);
    const Part reduced(from.shape, dims);
    const bool by_rows = from.shape.empty() || dims[from.shape.size() - 1];
    const int64_t along = LanesAlong(reduced.count, by_rows);
    const int64_t pieces = std::max<int64_t>(CeilDiv(reduced.count, along * kTermsPerLane), 1);
    const Address to =
        pieces == 1 ? y.address : commands.Scratch(Dtype::kI64, {kept.count, pieces, 2}).address;
    commands.Run(
        {source,
         {from.address, to, fold.shift ? fold.shift->address : Address()},
         CeilDiv(kept.count, kLanes / along) * pieces,
         Words{kept.count, reduced.count, pieces, n, along, by_rows, first_pass, AsWord(fold.p)}
             .Add(kept.walk)
             .Add(reduced.walk),
         pieces == 1 ? fold.check : nullptr});
    if (pieces == 1) return;
    from = {fold.a, {kept.count, pieces}, to};
    dims = DimSet().set(1);
  }
}

Array FoldToScratch(Commands& commands, const Fold& fold, const Array& x, DimSet dims) {
  Shape shape = x.shape;
  for (size_t dim = 0; dim < shape.size(); ++dim) shape[dim] = dims[dim] ? 1 : shape[dim];
  Array y = commands.Scratch(ResultOf(fold), std::move(shape));
  RunFold(commands, fold, x, dims, y);
  return y;
}

}  // namespace opmux::gpu
