#include "kernels/core/sequence.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/status.h"

namespace opmux {
namespace {

ShapeView Leading(ShapeView shape) { return shape.first(std::max<size_t>(shape.size(), 2) - 2); }

// Makes two dimensions of the heads: the key's heads, and the query's heads for each of those.
Shape GroupHeads(ShapeView batch, int64_t heads, int64_t key_heads) {
  Shape shape(batch.begin(), batch.end());
  if (shape.empty()) return shape;
  const bool all = shape.back() == heads;
  if (all) shape.back() = key_heads;
  shape.push_back(all ? heads / key_heads : 1);
  return shape;
}

}  // namespace

absl::StatusOr<AttentionShape> AttentionShape::Of(ShapeView query, ShapeView key, ShapeView value,
                                                  ShapeView mask, const Attrs& attrs) {
  const auto given = [&] {
    return absl::StrCat("query ", ToString(query), ", key ", ToString(key), " and value ",
                        ToString(value));
  };
  const bool heads_last = attrs.Bool("heads_last");
  const size_t length = heads_last ? 2 : 1;  // Its place, counted from the last dimension.
  if (std::min({query.size(), key.size(), value.size()}) <= length || query.back() != key.back() ||
      key.rbegin()[length] != value.rbegin()[length]) {
    return Invalid(given(), heads_last
                                ? " must be [..., L, H, E], [..., S, H, E] and [..., S, H, V]"
                                : " must be [..., L, E], [..., S, E] and [..., S, V]");
  }
  AttentionShape shape = {.queries = query.rbegin()[length],
                          .keys = key.rbegin()[length],
                          .depth = query.back(),
                          .value_depth = value.back()};
  // Turns a shape with its heads before its length into the operands' order, or back.
  const auto reordered = [&](ShapeView from) {
    Shape to(from.begin(), from.end());
    std::swap(to.rbegin()[1], to.rbegin()[length]);
    return to;
  };
  std::array<Shape, 5> operands = {reordered(query), reordered(key), reordered(value),
                                   Shape(mask.begin(), mask.end())};
  const int64_t heads = query.size() > 2 ? operands[kQuery].rbegin()[2] : 1;
  const int64_t key_heads = key.size() > 2 ? operands[kKey].rbegin()[2] : 1;
  const bool grouped = key_heads > 1 && heads > key_heads && heads % key_heads == 0;
  std::array<Shape, 5> batches;
  for (size_t i = 0; i <= kMask; ++i) {
    const ShapeView batch = Leading(operands[i]);
    batches[i] = grouped ? GroupHeads(batch, heads, key_heads) : Shape(batch.begin(), batch.end());
    absl::StatusOr<Shape> joint = Broadcast(shape.batch, batches[i]);
    if (!joint.ok() || (i == kMask && *joint != shape.batch)) {
      return Invalid("the leading dimensions of ", given(),
                     i == kMask ? " do not fit the mask " + ToString(mask) : " do not broadcast");
    }
    shape.batch = *std::move(joint);
  }
  const int64_t mask_keys = mask.empty() ? 1 : mask.back();
  const int64_t mask_queries = mask.size() < 2 ? 1 : mask.rbegin()[1];
  if ((mask_keys != 1 && mask_keys != shape.keys) ||
      (mask_queries != 1 && mask_queries != shape.queries)) {
    return Invalid("the mask ", ToString(mask), " does not broadcast to ", shape.queries,
                   " queries and ", shape.keys, " keys");
  }
  Shape& result = operands[kResult] = batches[kResult] = shape.batch;
  if (grouped) {
    result.pop_back();
    result.back() = heads;
  }
  result.insert(result.end(), {shape.queries, shape.value_depth});
  OPMUX_RETURN_IF_ERROR(CheckShape(result));
  shape.result = reordered(result);
  for (size_t i = 0; i < operands.size(); ++i) {
    const ShapeView operand = operands[i];
    const bool interleaved = heads_last && i != kMask;
    const int64_t matrix = Elements(operand.subspan(Leading(operand).size()));
    Shape& strides = shape.strides[i] = BroadcastStrides(batches[i], shape.batch);
    const size_t first_of_heads = strides.size() - (!interleaved ? 0 : grouped ? 2 : 1);
    for (size_t dim = 0; dim < strides.size(); ++dim) {
      strides[dim] *= dim < first_of_heads ? matrix : operand.back();
    }
    if (i != kMask) shape.row_strides[i] = operand.back() * (interleaved ? operand.rbegin()[2] : 1);
  }
  shape.mask_key_stride = mask_keys == 1 ? 0 : 1;
  shape.row_strides[kMask] = mask_queries == 1 ? 0 : mask_keys;
  const auto depth = static_cast<double>(std::max<int64_t>(shape.depth, 1));
  shape.scale = attrs.Has("scale") ? attrs.Float("scale") : 1 / std::sqrt(depth);
  shape.zero_weights =
      static_cast<ZeroWeights>(std::ranges::find(kZeroWeightsNames, attrs.String("zero_weights")) -
                               kZeroWeightsNames.begin());
  return shape;
}

absl::StatusOr<RecurrentShape> RecurrentShape::Of(ShapeView x, ShapeView weight, ShapeView bias,
                                                  ShapeView state, const Attrs& attrs) {
  RecurrentShape shape = {.reverse = attrs.Bool("reverse")};
  shape.cell =
      static_cast<Cell>(std::ranges::find(kCellNames, attrs.String("cell")) - kCellNames.begin());
  shape.gates = std::array{4, 3, 3, 1, 1}[shape.cell];
  shape.states = shape.cell == kLstm ? 2 : 1;
  if (x.size() != 3 || state.size() != 3 || state[0] != shape.states || state[1] != x[1]) {
    return Invalid("x ", ToString(x), " must be [steps, rows, gates * width], and state ",
                   ToString(state), " [", shape.states, ", rows, width]");
  }
  shape.steps = x[0];
  shape.rows = x[1];
  shape.width = state[2];
  const int64_t all = shape.gates * shape.width;
  if (x[2] != all || weight != ShapeView{all, shape.width} || bias != ShapeView{all}) {
    return Invalid("for a state of width ", shape.width, ", x ", ToString(x), ", weight ",
                   ToString(weight), " and bias ", ToString(bias), " must have ", all,
                   " gate values");
  }
  if (!attrs.Has("gate_order")) return shape;
  const std::vector<int64_t>& order = attrs.Ints("gate_order");
  if (!std::ranges::is_permutation(order, ShapeView(shape.places).first(shape.gates))) {
    return Invalid("gate_order ", ToString(order), " must hold each number below ", shape.gates);
  }
  std::ranges::copy(order, shape.places.begin());
  return shape;
}

}  // namespace opmux
