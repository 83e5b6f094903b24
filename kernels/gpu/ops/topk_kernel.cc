// topk, as a merge sort of indices that keeps only the best k of each run. A thread takes one entry
// and counts those that come before it, which is its place in the next pass.
#include "absl/strings/str_cat.h"
#include "kernels/gpu/ops/kernel_table.h"

namespace opmux::gpu {
namespace {

constexpr int64_t kFirstRun = 32;

constexpr absl::string_view kOrder = R"(
FUNCTION bool before(X a, i64 i, X b, i64 j, bool largest) {
  if (a == b || (a != a && b != b)) return i < j;
  return (a > b || a != a) == largest;
}
)";

// A pass makes runs of `span` elements: the first from x, a later one from pairs of the runs in b1.
// It writes them to b2, or the last pass to the outputs b2 and b3.
constexpr absl::string_view kTopKBody = R"(
  const i64 size = arg[1], inner = arg[2], k = arg[3], span = arg[4], entries = arg[5];
  const bool largest = arg[6], first_pass = arg[7];
  const i64 at = group * LANES + lane;
  if (at >= arg[0]) return;
  const i64 row = quotient(at, entries), entry = at - row * entries;
  const i64 outer = quotient(row, inner), column = row - outer * inner;
  GLOBAL const char* x = b0 + (outer * size * inner + column) * sizeof(X_stored);
  i64 index = entry, run = quotient(entry, span), rank = 0;
  if (first_pass) {
    const X value = load_X(x, index * inner);
    for (i64 i = run * span; i < min(size, (run + 1) * span); ++i) {
      rank += before(load_X(x, i * inner), i, value, index, largest);
    }
  } else {
    GLOBAL const i64* runs = (GLOBAL const i64*)b1 + row * entries;
    const i64 held = min(k, span / 2), own = quotient(entry, held), other = (own ^ 1) * held;
    index = runs[entry];
    run = own / 2;
    const X value = load_X(x, index * inner);
    for (i64 beyond = min(held, entries - other); rank < beyond;) {
      const i64 middle = (rank + beyond) / 2, i = runs[other + middle];
      if (before(load_X(x, i * inner), i, value, index, largest)) rank = middle + 1;
      else beyond = middle;
    }
    rank += entry - own * held;
  }
  if (rank >= k) return;
  if (span < size) {
    ((GLOBAL i64*)b2)[row * arg[8] + run * min(k, span) + rank] = index;
  } else {
    const i64 place = (outer * k + rank) * inner + column;
    ((GLOBAL i64*)b2)[place] = index;
    ((GLOBAL X_stored*)b3)[place] = ((GLOBAL const X_stored*)x)[index * inner];
  }
)";

void TopK(const KernelCall& call, Commands& commands) {
  const Array x = Array::Of(call.inputs[0]);
  const Axis axis(x.shape, DimOf(call));
  const int64_t rows = axis.outer * axis.inner;
  const int64_t k = call.attrs->Int("k");
  const auto entries_after = [&](int64_t span) {
    return axis.size / span * std::min(k, span) + std::min(k, axis.size % span);
  };
  const KernelSource source = {4, absl::StrCat(DefineAccess("X", x.dtype), kOrder),
                               std::string(kTopKBody)};
  std::array<Address, 2> runs;
  for (int64_t i = 0; i < 2 && kFirstRun << i < axis.size; ++i) {
    runs[i] = commands.Scratch(Dtype::kI64, {rows, entries_after(kFirstRun << i)}).address;
  }
  for (int64_t span = kFirstRun, entries = axis.size;; span *= 2) {
    const bool last = span >= axis.size;
    commands.Run({source,
                  {x.address, runs[1], last ? AddressOf(call.outputs[1].data) : runs[0],
                   AddressOf(call.outputs[0].data)},
                  CeilDiv(rows * entries, kLanes),
                  {rows * entries, axis.size, axis.inner, k, span, entries,
                   call.attrs->Bool("largest"), span == kFirstRun, entries_after(span)}});
    if (last) return;
    entries = entries_after(span);
    std::swap(runs[0], runs[1]);
  }
}

}  // namespace

void AddTopKKernel(KernelTable& table) { table["topk"] = TopK; }

}  // namespace opmux::gpu
