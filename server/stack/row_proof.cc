#include "server/stack/row_proof.h"

#include <cstring>

#include "kernels/core/element.h"
#include "kernels/core/status.h"

namespace opmux {
namespace {

constexpr const char* kMixes = "it mixes rows";
constexpr const char* kIndexes = "it indexes the rows; gather or scatter along another dimension";
constexpr const char* kCounts = "it depends on the number of rows";

// A dimension whose indices are [parts, rows, the rest].
struct RowDim {
  int dim;
  int64_t parts;
};

// Nothing if a view has spread the rows over several dimensions.
std::optional<RowDim> FindRows(ShapeView shape, RowLayout layout, int64_t rows) {
  int64_t parts = layout.blocks;
  for (int dim = 0; dim < std::ssize(shape) && parts > 0; ++dim) {
    if (shape[dim] % (parts * rows) == 0) return RowDim{dim, parts};
    parts = parts % shape[dim] == 0 ? parts / shape[dim] : 0;
  }
  return std::nullopt;
}

RowLayout LayoutOf(ShapeView shape, RowDim rows) {
  return {Elements(shape.first(rows.dim)) * rows.parts};
}

// The dimension that is `rows` times as long in `many`, if the shapes differ in nothing else.
std::optional<int> GrownDim(ShapeView one, ShapeView many, int64_t rows) {
  const auto dim = static_cast<size_t>(std::ranges::mismatch(one, many).in1 - one.begin());
  const bool grown = one.size() == many.size() && dim < one.size() &&
                     many[dim] == one[dim] * rows && one.subspan(dim + 1) == many.subspan(dim + 1);
  return grown ? std::optional(static_cast<int>(dim)) : std::nullopt;
}

class Side : public GraphOfRows {
 public:
  Side(const GraphOfRows& given, size_t inputs) : GraphOfRows(given), fed_(graph.values.size()) {
    std::fill_n(fed_.begin(), inputs, true);
    for (const Graph::Node& node : graph.nodes) {
      const bool fed = std::ranges::any_of(node.inputs, [this](int id) { return fed_[id]; });
      for (const int id : node.outputs) fed_[id] = fed;
    }
  }

  const TensorType& type(int id) const { return graph.values[id].type; }
  const Shape& shape(int id) const { return type(id).shape; }

  const Graph::Node* Producer(int id) const {
    const int node = graph.values[id].producer;
    return node == kNone ? nullptr : &graph.nodes[node];
  }

  // The first value that has these same bytes.
  int Source(int id) const {
    while (const Graph::Node* node = Producer(id)) {
      const bool whole = node->def().name == "slice" && shape(node->inputs[0]) == shape(id);
      if (node->def().kind != OpKind::kView && !whole) break;
      id = node->inputs[0];
    }
    return id;
  }

  // The elements of a small value that depends on no input's.
  std::optional<Tensor> Elements(int id) const {
    if (fed_[id]) return std::nullopt;
    absl::StatusOr<Tensor> tensor = known.Read(id);
    return tensor.ok() ? std::optional(*std::move(tensor)) : std::nullopt;
  }

 private:
  std::vector<bool> fed_;  // By value: it depends on the elements of an input.
};

class Prover {
 public:
  Prover(const GraphOfRows& one, const GraphOfRows& many, absl::Span<const RowLayout> inputs)
      : one_(one, inputs.size()), many_(many, inputs.size()), inputs_(inputs) {}

  absl::StatusOr<RowLayout> Prove(int in_one, int in_many) {
    const Pair wanted = PairOf(in_one, in_many);
    for (std::vector<Pair> open = {wanted}; !open.empty();) {
      if (findings_.size() > 4 * many_.graph.values.size()) return Invalid(kCounts);
      const Pair pair = open.back();
      const size_t before = open.size();
      if (!findings_.contains(pair)) {
        for (const Pair& operand : OperandsOf(pair)) {
          if (!findings_.contains(operand)) open.push_back(operand);
        }
        if (open.size() == before) findings_.emplace(pair, Examine(pair));
      }
      if (open.size() == before) open.pop_back();
    }
    const Finding& found = findings_.at(wanted);
    if (found.obstacle == nullptr) return found.layout;
    if (found.node == nullptr) return Invalid(found.obstacle);
    return many_.graph.FaultAt(found.node->site, Invalid(found.obstacle)).status;
  }

 private:
  using Pair = std::pair<int, int>;  // A value of each graph.

  struct Finding {
    RowLayout layout;
    const char* obstacle = nullptr;
    const Graph::Node* node = nullptr;  // The one to blame, in `many_`.
  };

  Pair PairOf(int in_one, int in_many) const {
    return {one_.Source(in_one), many_.Source(in_many)};
  }

  // Whether the same op makes both, in the same way. The sizes of expand are checked as shapes.
  bool Alike(Pair pair) const {
    const Graph::Node* a = one_.Producer(pair.first);
    const Graph::Node* b = many_.Producer(pair.second);
    return a != nullptr && b != nullptr && a->op == b->op && a->binding == b->binding &&
           a->dtype == b->dtype && a->inputs.size() == b->inputs.size() &&
           pair.first - a->outputs[0] == pair.second - b->outputs[0] &&
           (&a->attrs() == &b->attrs() || a->attrs().values() == b->attrs().values() ||
            a->def().name == "expand");
  }

  // An importer leaves out an expand or a permute that moves nothing, as with one row it may.
  static bool MayBeLeftOut(const Graph::Node* node) {
    return node != nullptr && (node->def().name == "expand" || node->def().name == "permute");
  }

  absl::InlinedVector<Pair, 4> OperandsOf(Pair pair) const {
    const Graph::Node* node = many_.Producer(pair.second);
    absl::InlinedVector<Pair, 4> operands;
    if (Alike(pair)) {
      for (size_t i = 0; const int id : one_.Producer(pair.first)->inputs) {
        operands.push_back(PairOf(id, node->inputs[i++]));
      }
    } else if (MayBeLeftOut(node)) {
      operands.push_back(PairOf(pair.first, node->inputs[0]));
    }
    return operands;
  }

  // The findings on its operands are at hand.
  Finding Examine(Pair pair) const {
    const auto [a, b] = pair;
    const Graph::Node* node = many_.Producer(b);
    Finding found = {.obstacle = kCounts, .node = node};
    if (one_.type(a).dtype != many_.type(b).dtype) return found;
    if (one_.type(a).elements() == 0 || many_.type(b).elements() == 0) {
      return one_.type(a).elements() == many_.type(b).elements() ? Finding() : found;
    }
    if (a == b && a < std::ssize(inputs_)) return {inputs_[a]};
    const Constant* constant = one_.graph.values[a].constant;
    if (constant != nullptr && constant == many_.graph.values[b].constant) return {};
    if (Alike(pair)) {
      found = ExamineOp(pair);
    } else if (MayBeLeftOut(node)) {
      found = ExamineMove(pair);
    }
    if (found.obstacle == nullptr) return found;
    const std::optional<RowLayout> layout = CompareElements(pair);
    return layout ? Finding{*layout} : found;
  }

  Finding ExamineOp(Pair pair) const {
    const Graph::Node& a = *one_.Producer(pair.first);
    const Graph::Node& b = *many_.Producer(pair.second);
    const Shape& shape = many_.shape(pair.second);
    const std::optional<int> dim = GrownDim(one_.shape(pair.first), shape, many_.rows);
    const absl::InlinedVector<Pair, 4> operands = OperandsOf(pair);
    if (dim && PicksWithinRows(a, b, *dim)) return {LayoutOf(shape, {*dim, 1})};
    if (IndexesRows(b, findings_.at(operands[0]))) return {.obstacle = kIndexes, .node = &b};
    for (const Pair& operand : operands) {
      Finding found = findings_.at(operand);
      if (found.node == nullptr) found.node = &b;
      if (found.obstacle != nullptr) return found;
    }
    if (dim && b.def().name == "cat" && *ResolveDim(b.attrs().Int("dim"), shape.size()) == *dim) {
      return ExamineCatAcrossRows(pair, *dim);
    }
    std::optional<RowDims> dims;
    if (dim) {
      const auto unknown = [&](const KernelDef& each) {
        return each.from_plugin && each.dtypes.contains(b.dtype);
      };
      if (std::ranges::any_of(b.op->kernels, unknown)) {
        return {.obstacle = "a plugin does not say how it treats rows", .node = &b};
      }
      absl::InlinedVector<const TensorType*, 4> types;
      for (const int id : b.inputs) types.push_back(&many_.type(id));
      const RowRule rule = b.def().row_rule;
      if (rule != nullptr) dims = rule({types, b.attrs(), b.dtype}, *dim, std::ssize(shape));
    } else if (one_.shape(pair.first) == shape) {
      dims.emplace(operands.size(), kNoRows);
    }
    const Finding mixes = {.obstacle = kMixes, .node = &b};
    if (!dims) return mixes;
    std::optional<int64_t> parts;  // On which all operands with rows must agree.
    for (size_t i = 0; i < operands.size(); ++i) {
      const Shape& small = one_.shape(a.inputs[i]);
      const Shape& large = many_.shape(b.inputs[i]);
      const RowLayout layout = findings_.at(operands[i]).layout;
      const int along = (*dims)[i];
      if (small == large) {
        if (layout.blocks != 0 || (along != kNoRows && large[along] != 1)) return mixes;
        continue;
      }
      if (GrownDim(small, large, many_.rows) != along || large[along] != shape[*dim]) return mixes;
      if (opmux::Elements(large) == 0) continue;
      const std::optional<RowDim> rows = FindRows(large, layout, many_.rows);
      if (!rows || rows->dim != along || rows->parts != parts.value_or(rows->parts)) return mixes;
      parts = rows->parts;
    }
    return {dim ? LayoutOf(shape, {*dim, parts.value_or(1)}) : RowLayout()};
  }

  // PyTorch stacks tensors so: their rows end up in more parts, which a view then sets apart.
  Finding ExamineCatAcrossRows(Pair pair, int dim) const {
    const Graph::Node& node = *many_.Producer(pair.second);
    int64_t parts = 0;
    std::optional<int64_t> run;  // The indices that one part of one row takes.
    for (size_t i = 0; const Pair& operand : OperandsOf(pair)) {
      const Shape& shape = many_.shape(node.inputs[i++]);
      if (shape[dim] == 0) continue;
      const std::optional<RowDim> rows = FindRows(shape, findings_.at(operand).layout, many_.rows);
      const int64_t own = rows ? shape[dim] / rows->parts / many_.rows : 0;
      if (!rows || rows->dim != dim || own != run.value_or(own)) {
        return {.obstacle = kMixes, .node = &node};
      }
      run = own;
      parts += rows->parts;
    }
    return {LayoutOf(many_.shape(pair.second), {dim, parts})};
  }

  // For an expand or a permute that the call with one row does not have.
  Finding ExamineMove(Pair pair) const {
    const Graph::Node& node = *many_.Producer(pair.second);
    const Finding& found = findings_.at(OperandsOf(pair)[0]);
    if (found.obstacle != nullptr) return found;
    const Finding counts = {.obstacle = kCounts, .node = &node};
    const Shape& to = many_.shape(pair.second);
    Shape from = many_.shape(node.inputs[0]);
    if (node.def().name == "expand") {
      from.insert(from.begin(), to.size() - from.size(), 1);
      const std::optional<int> dim = GrownDim(from, to, many_.rows);
      return dim && found.layout.blocks == 0 ? Finding{LayoutOf(to, {*dim, 1})} : counts;
    }
    const std::optional<RowDim> rows = FindRows(from, found.layout, many_.rows);
    if (!rows) return counts;
    from[rows->dim] /= many_.rows;
    Ids order;
    for (const int64_t dim : node.attrs().Ints("dims"))
      order.push_back(*ResolveDim(dim, to.size()));
    const auto dim = static_cast<int>(std::ranges::find(order, rows->dim) - order.begin());
    const auto ones = std::ranges::remove_if(order, [&](int each) { return from[each] == 1; });
    const bool still = std::is_sorted(order.begin(), ones.begin());
    return still ? Finding{LayoutOf(to, {dim, rows->parts})} : counts;
  }

  // For values that follow from shapes, such as positions or a causal mask: whether they are equal,
  // or every row repeats the lone one.
  std::optional<RowLayout> CompareElements(Pair pair) const {
    const Shape& shape = many_.shape(pair.second);
    const int64_t bytes = one_.type(pair.first).bytes();
    const std::optional<int> dim = GrownDim(one_.shape(pair.first), shape, many_.rows);
    if (!dim && bytes != many_.type(pair.second).bytes()) return std::nullopt;
    const std::optional<Tensor> a = one_.Elements(pair.first);
    const std::optional<Tensor> b = a ? many_.Elements(pair.second) : std::nullopt;
    if (!b) return std::nullopt;
    const RowLayout layout = dim ? LayoutOf(shape, {*dim, 1}) : RowLayout();
    const int64_t size = dim ? bytes / layout.blocks : bytes;
    for (int64_t part = 0; part * size < b->type.bytes(); ++part) {
      const std::byte* lone = a->buffer.get() + part / many_.rows * size;
      if (std::memcmp(lone, b->buffer.get() + part * size, size) != 0) return std::nullopt;
    }
    return layout;
  }

  bool IndexesRows(const Graph::Node& node, const Finding& source) const {
    if (node.def().name != "index_select" && node.def().name != "scatter") return false;
    const Shape& from = many_.shape(node.inputs[0]);
    const std::optional<RowDim> rows = FindRows(from, source.layout, many_.rows);
    return rows && rows->dim == *ResolveDim(node.attrs().Int("dim"), from.size());
  }

  // As in x[arange(rows), 3]: whether it is an index_select across the rows, by an index that is
  // known and has each row pick from itself what the lone one picks.
  bool PicksWithinRows(const Graph::Node& a, const Graph::Node& b, int dim) const {
    if (b.def().name != "index_select") return false;
    const Shape& from = many_.shape(b.inputs[0]);
    const Finding& source = findings_.at(PairOf(a.inputs[0], b.inputs[0]));
    const std::optional<RowDim> rows = FindRows(from, source.layout, many_.rows);
    if (!rows || rows->dim != dim || *ResolveDim(b.attrs().Int("dim"), from.size()) != dim ||
        GrownDim(one_.shape(a.inputs[0]), from, many_.rows) != dim) {
      return false;
    }
    const std::optional<Tensor> lone = one_.Elements(a.inputs[1]);
    const std::optional<Tensor> all = lone ? many_.Elements(b.inputs[1]) : std::nullopt;
    if (!all) return false;
    const auto at = [](const Tensor& index, int64_t i) {
      return LoadInteger(index.type.dtype, index.buffer.get() + i * SizeOf(index.type.dtype));
    };
    const int64_t picks = lone->type.elements();
    const int64_t run = from[dim] / many_.rows / rows->parts;
    for (int64_t i = 0; i < all->type.elements(); ++i) {
      const int64_t pick = at(*lone, i % picks);
      if (pick < 0 || pick >= run * rows->parts ||
          at(*all, i) != (pick / run * many_.rows + i / picks) * run + pick % run) {
        return false;
      }
    }
    return true;
  }

  const Side one_;
  const Side many_;
  const absl::Span<const RowLayout> inputs_;
  absl::flat_hash_map<Pair, Finding> findings_;
};

}  // namespace

absl::StatusOr<std::vector<RowLayout>> ProveRowsApart(const GraphOfRows& one,
                                                      const GraphOfRows& many,
                                                      absl::Span<const RowLayout> inputs) {
  Prover prover(one, many, inputs);
  std::vector<RowLayout> layouts;
  for (size_t i = 0; i < many.graph.outputs.size(); ++i) {
    OPMUX_ASSIGN_OR_RETURN(layouts.emplace_back(),
                           prover.Prove(one.graph.outputs[i].value, many.graph.outputs[i].value));
  }
  return layouts;
}

}  // namespace opmux
