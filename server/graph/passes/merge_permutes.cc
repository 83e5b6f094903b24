#include "server/graph/passes/merge_permutes.h"

#include <numeric>

#include "kernels/core/walk.h"
#include "server/graph/passes/rewriter.h"

namespace opmux {
namespace {

// A value as a walk over all the elements of another. Views do not change it.
struct Arrangement {
  using Dims = absl::InlinedVector<Walk::Dim, kMaxRank>;

  bool dense() const { return dims.size() <= 1; }

  // Joins it to the one before, if it continues that.
  void Append(Walk::Dim dim) {
    if (dim.size == 1) return;
    if (dims.empty() || dims.back().stride != dim.size * dim.stride) return dims.push_back(dim);
    dims.back() = {dims.back().size * dim.size, dim.stride};
  }

  // Seen with that shape, and then permuted. Nothing if that cuts across its own dimensions.
  std::optional<Arrangement> Permuted(ShapeView shape, ShapeView order) const {
    absl::InlinedVector<Dims, kMaxRank> parts(shape.size());
    Dims rest = dims;
    for (size_t dim = shape.size(); dim-- > 0;) {
      for (int64_t size = shape[dim]; size > 1;) {
        Walk::Dim& inner = rest.back();
        const int64_t taken = std::min(size, inner.size);
        if (size % taken != 0 || inner.size % taken != 0) return std::nullopt;
        parts[dim].insert(parts[dim].begin(), {taken, inner.stride});
        size /= taken;
        inner = {inner.size / taken, inner.stride * taken};
        if (inner.size == 1) rest.pop_back();
      }
    }
    Arrangement permuted = {root};
    for (const int64_t dim : order) {
      for (const Walk::Dim& part : parts[*ResolveDim(dim, shape.size())]) permuted.Append(part);
    }
    return permuted.dims.size() <= kMaxRank ? std::optional(permuted) : std::nullopt;
  }

  int root;
  Dims dims;  // The outermost first.
};

class PermuteMerger : Rewriter {
 public:
  static void Rewrite(Graph& graph) {
    PermuteMerger merger(graph);
    merger.Run([&](const Graph::Node& node) {
      if (node.def().kind == OpKind::kView)
        return merger.Reshape(node.inputs[0], merger.ShapeOf(node.outputs[0]));
      if (Is(node, "permute")) return merger.Merge(node.inputs[0], node.attrs().Ints("dims"));
      return Is(node, "scaled_dot_product_attention") ? merger.Attend(node) : kNone;
    });
  }

 private:
  using Rewriter::Rewriter;

  // Through the views before it, and at most one permute: those before that are merged already.
  Arrangement ArrangementOf(int id, bool through_permute = true) const {
    const Graph::Node* node = Producer(id);
    for (; node != nullptr && node->def().kind == OpKind::kView; node = Producer(id))
      id = node->inputs[0];
    if (node == nullptr || !through_permute || !Is(*node, "permute")) {
      Arrangement whole = {id};
      whole.Append({Elements(ShapeOf(id)), 1});
      return whole;
    }
    return *ArrangementOf(node->inputs[0], false)
                .Permuted(ShapeOf(node->inputs[0]), node->attrs().Ints("dims"));
  }

  int Merge(int x, ShapeView order) {
    const Shape from = ShapeOf(x);
    const std::optional<Arrangement> merged = ArrangementOf(x).Permuted(from, order);
    if (!merged) return kNone;
    const Arrangement::Dims& dims = merged->dims;
    Shape sizes(dims.size());
    Shape places;
    for (const Walk::Dim& dim : dims) {
      places.push_back(std::ranges::count_if(
          dims, [&](const Walk::Dim& other) { return other.stride > dim.stride; }));
      sizes[places.back()] = dim.size;
    }
    Shape to;
    for (const int64_t dim : order) to.push_back(from[*ResolveDim(dim, from.size())]);
    return Reshape(Permute(Reshape(merged->root, sizes), places), to);
  }

  int Attend(const Graph::Node& node) {
    const int rank = RankOf(node.outputs[0]);
    if (rank < 3 || node.attrs().Bool("heads_last")) return kNone;
    Shape swap(rank);
    std::iota(swap.begin(), swap.end(), 0);
    std::swap(swap[rank - 3], swap[rank - 2]);
    Ids inputs = node.inputs;
    for (int& id : absl::MakeSpan(inputs).first(3)) {
      if (RankOf(id) != rank || Elements(ShapeOf(id)) == 0) return kNone;
      const std::optional<Arrangement> swapped = ArrangementOf(id).Permuted(ShapeOf(id), swap);
      if (!swapped || !swapped->dense()) return kNone;
      id = Merge(id, swap);
    }
    return Permute(Repeat(node, inputs, {{"heads_last", true}}), swap);
  }
};

}  // namespace

void MergePermutes(Graph& graph) { PermuteMerger::Rewrite(graph); }

}  // namespace opmux
