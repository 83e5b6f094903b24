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
  if (std::min({query.size(), key.size(), value.size()}) < 2 || query.back() != key.back() ||
      key.rbegin()[1] != value.rbegin()[1]) {
    return Invalid(given(), " must be [..., L, E], [..., S, E] and [..., S, V]");
  }
  AttentionShape shape = {.queries = query.rbegin()[1],
                          .keys = key.rbegin()[1],
                          .depth = query.back(),
                          .value_depth = value.back()};
  const std::array operands = {query, key, value, mask};
  const int64_t heads = query.size() > 2 ? query.rbegin()[2] : 1;
  const int64_t key_heads = key.size() > 2 ? key.rbegin()[2] : 1;
  const bool grouped = key_heads > 1 && heads > key_heads && heads % key_heads == 0;
  std::array<Shape, 4> batches;
  for (size_t i = 0; i < operands.size(); ++i) {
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
  shape.mask_key_stride = mask_keys == 1 ? 0 : 1;
  shape.mask_query_stride = mask_queries == 1 ? 0 : mask_keys;
  for (size_t i = 0; i < operands.size(); ++i) {
    shape.strides[i] = BroadcastStrides(batches[i], shape.batch);
    const int64_t matrix = Elements(operands[i].subspan(Leading(operands[i]).size()));
    for (int64_t& stride : shape.strides[i]) stride *= matrix;
  }
  const auto depth = static_cast<double>(std::max<int64_t>(shape.depth, 1));
  shape.scale = attrs.Has("scale") ? attrs.Float("scale") : 1 / std::sqrt(depth);
  shape.result = shape.batch;
  if (grouped) {
    shape.result.pop_back();
    shape.result.back() = heads;
  }
  shape.result.insert(shape.result.end(), {shape.queries, shape.value_depth});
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
