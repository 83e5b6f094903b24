// How a row axis passes through each built-in op. A rule is a promise about the op's kernels too:
// on every device, a row has the same bits however many others there are.
#include "absl/container/flat_hash_map.h"
#include "kernels/core/geometry.h"
#include "kernels/ops/op_table.h"

namespace opmux::row_rules {
namespace {

using Result = std::optional<RowDims>;

int RankOf(const OpCall& call, size_t input) { return static_cast<int>(call.shape(input).size()); }

Result If(bool apart, RowDims dims) { return apart ? Result(std::move(dims)) : std::nullopt; }

// The rows pass through the first input, and each reads all of the others.
Result ThroughFirst(bool apart, const OpCall& call, int dim) {
  RowDims dims(call.inputs.size(), kNoRows);
  dims[0] = dim;
  return If(apart, std::move(dims));
}

Result Broadcasting(const OpCall& call, int dim, int rank) {
  RowDims dims;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    dims.push_back(std::max(dim - rank + RankOf(call, i), kNoRows));
  }
  return dims;
}

int NamedDim(const OpCall& call, int rank) { return *ResolveDim(call.attrs.Int("dim"), rank); }

Result BesideNamedDim(const OpCall& call, int dim, int rank) {
  return If(dim != NamedDim(call, rank), RowDims(call.inputs.size(), dim));
}

template <int kLast>
Result BeforeLast(const OpCall& call, int dim, int rank) {
  return ThroughFirst(dim < rank - kLast, call, dim);
}

template <auto kReducedDims>
Result Reducing(const OpCall& call, int dim, int /*rank*/) {
  const DimSet reduced = *kReducedDims(call.attrs, call.shape(0).size());
  for (int from = 0; from <= dim && !call.attrs.Bool("keepdim"); ++from) dim += reduced[from];
  return If(!reduced[dim], {dim});
}

Result Matmul(const OpCall& call, int dim, int rank) {
  const int a = RankOf(call, 0);
  const int b = RankOf(call, 1);
  const int batch = rank - (a > 1) - (b > 1);
  if (dim < batch) {
    return RowDims{std::max(dim - batch + a - 2, kNoRows), std::max(dim - batch + b - 2, kNoRows)};
  }
  if (a > 1 && dim == batch) return RowDims{a - 2 + call.attrs.Bool("transpose_a"), kNoRows};
  return RowDims{kNoRows, b - 1 - call.attrs.Bool("transpose_b")};
}

Result Attention(const OpCall& call, int dim, int rank) {
  return dim < rank - (call.attrs.Bool("heads_last") ? 3 : 2) ? Broadcasting(call, dim, rank)
                                                              : std::nullopt;
}

Result Recurrent(const OpCall& /*call*/, int dim, int /*rank*/) {
  return If(dim == 1, {1, kNoRows, kNoRows, 1});
}

Result Convolution(const OpCall& call, int dim, int /*rank*/) {
  return ThroughFirst(dim == 0, call, dim);
}

Result Pooling(const OpCall& call, int dim, int rank) {
  const char* sizes = call.attrs.Has("output_size") ? "output_size" : "kernel_size";
  return If(dim < rank - std::ssize(call.attrs.Ints(sizes)), {dim});
}

Result Permute(const OpCall& call, int dim, int rank) {
  return RowDims{*ResolveDim(call.attrs.Ints("dims")[dim], rank)};
}

Result Flip(const OpCall& call, int dim, int rank) {
  return If(!(*ResolveDims(call.attrs.Ints("dims"), rank))[dim], {dim});
}

Result Pad(const OpCall& call, int dim, int rank) {
  const std::vector<int64_t>& pad = call.attrs.Ints("pad");
  const size_t before = size_t{2} * (rank - 1 - dim);
  return If(before >= pad.size() || (pad[before] == 0 && pad[before + 1] == 0), {dim});
}

Result Stack(const OpCall& call, int dim, int rank) {
  const int added = NamedDim(call, rank);
  return If(dim != added, RowDims(call.inputs.size(), dim - (dim > added)));
}

Result IndexSelect(const OpCall& call, int dim, int rank) {
  return dim == NamedDim(call, rank) ? RowDims{kNoRows, 0} : RowDims{dim, kNoRows};
}

Result Gather(const OpCall& call, int dim, int rank) {
  return RowDims{dim == NamedDim(call, rank) ? kNoRows : dim, dim};
}

// A src that is smaller than x does not broadcast, but reaches only its first rows.
Result Scatter(const OpCall& call, int dim, int rank) {
  const bool apart = dim != NamedDim(call, rank) && call.shape(2)[dim] == call.shape(0)[dim];
  return apart ? Broadcasting(call, dim, rank) : std::nullopt;
}

}  // namespace

RowRule RuleOf(const OpDef& op) {
  static const auto& rules = *new absl::flat_hash_map<absl::string_view, RowRule>{
      {"argmax", Reducing<SearchedDims>},
      {"argmin", Reducing<SearchedDims>},
      {"avg_pool", Pooling},
      {"cat", BesideNamedDim},
      {"convolution", Convolution},
      {"embedding", BeforeLast<1>},
      {"expand", Broadcasting},
      {"flip", Flip},
      {"gather", Gather},
      {"index_select", IndexSelect},
      {"interpolate", BeforeLast<2>},
      {"layer_norm", BeforeLast<1>},
      {"linear", BeforeLast<1>},
      {"matmul", Matmul},
      {"max_pool", Pooling},
      {"max_pool_indices", Pooling},
      {"pad", Pad},
      {"permute", Permute},
      {"recurrent", Recurrent},
      {"rms_norm", BeforeLast<1>},
      {"scaled_dot_product_attention", Attention},
      {"scatter", Scatter},
      {"slice", BesideNamedDim},
      {"stack", Stack},
  };
  if (const auto found = rules.find(op.name); found != rules.end()) return found->second;
  if (op.kind == OpKind::kElementwise) return Broadcasting;
  if (op.category == "reduction") return Reducing<ReducedDims>;
  return op.category == "dimension" ? BesideNamedDim : nullptr;
}

}  // namespace opmux::row_rules
