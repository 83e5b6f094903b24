// ONNX's operators that make tensors, or move elements without computing on them.
#include <cmath>
#include <numeric>

#include "server/models/onnx/operators.h"
#include "server/models/onnx/tensors.h"

namespace opmux::onnx {
namespace {

// The node's list of axes, or all of them.
Shape AxesOf(const Value& x, const std::optional<Shape>& given, size_t count) {
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  if (given) axes = *given;
  if (axes.size() != count || std::ssize(axes) > x.rank())
    Fail("it has ", axes.size(), " axes for ", count, " entries");
  for (int64_t& axis : axes) axis = x.axis(axis);
  return axes;
}

Results ShapeOf(Node& n) {
  const int rank = n[0].rank();
  const auto bound = [rank](int64_t given) {
    return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  const int64_t start = bound(n.Int("start", 0));
  const int64_t end = std::max(bound(n.Int("end", rank)), start);
  return n.Integers(ShapeView(n[0].shape()).subspan(start, end - start));
}

Results Reshape(Node& n) {
  Shape shape = n[1].ReadInts();
  for (size_t i = 0; i < shape.size() && !n.Flag("allowzero"); ++i) {
    if (shape[i] == 0) shape[i] = n[0].shape().at(i);
  }
  return n[0].Reshape(shape);
}

Results FlattenAt(Node& n) {
  const int64_t given = n.Int("axis", 1);
  const int axis = given == n[0].rank() ? n[0].rank() : n[0].axis(given);
  return n[0].Reshape({n[0].Span(0, axis), n[0].Span(axis, n[0].rank())});
}

Results Squeeze(Node& n) {
  const std::optional<Shape> axes = n.List("axes", 1);
  if (!axes || axes->empty()) return n[0]("squeeze");
  for (const int64_t axis : *axes) {
    if (n[0].dim(axis) != 1)
      Fail("axis ", axis, " of ", ToString(n[0].shape()), " is not of size 1");
  }
  return n[0]("squeeze", {{"dim", *axes}});
}

Results Unsqueeze(Node& n) {
  Shape axes = n.List("axes", 1).value_or(Shape());
  const int64_t rank = n[0].rank() + std::ssize(axes);
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  std::ranges::sort(axes);
  Shape shape = n[0].shape();
  for (const int64_t axis : axes) {
    if (axis < 0 || axis > std::ssize(shape) || rank > kMaxRank)
      Fail("the axes ", ToString(axes), " do not fit");
    shape.insert(shape.begin() + axis, 1);
  }
  return n[0].Reshape(shape);
}

Results Transpose(Node& n) {
  Shape reversed(n[0].rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return n[0].Permute(n.Ints("perm", reversed));
}

Results Concat(Node& n) {
  // Exporters join a cache that is still empty, and whose other sizes they did not know.
  std::vector<Value> parts;
  for (size_t i = 0; i < n.inputs.size(); ++i) {
    if (n[i].shape() != Shape{0}) parts.push_back(n[i]);
  }
  if (parts.size() < 2) return parts.empty() ? n[0] : parts[0];
  return Op("cat", parts, {{"dim", n.Int("axis")}});
}

Results Split(Node& n) {
  const int64_t axis = n.Int("axis", 0);
  const int64_t size = n[0].dim(axis);
  const auto count = static_cast<int64_t>(n.outputs());
  const Shape given = n.List("split", 1).value_or(Shape());
  Results parts;
  int64_t start = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t length =
        given.empty() ? std::min(CeilDiv(size, count), size - start) : given.at(i);
    if (length < 0 || length > size - start) break;
    parts.push_back(n[0].Slice(axis, start, start + length));
    start += length;
  }
  if (start != size || std::ssize(parts) != count)
    Fail("the parts ", ToString(given), " do not add up to ", size);
  return parts;
}

Results Slice(Node& n) {
  const Shape starts = n.List("starts", 1).value_or(Shape());
  const Shape ends = n.List("ends", 2).value_or(Shape());
  const Shape axes = AxesOf(n[0], n.List("axes", 3), starts.size());
  const Shape steps = n.has(4) ? n[4].ReadInts() : Shape(starts.size(), 1);
  Value y = n[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps.at(i) >= 0) {
      y = y.Slice(axes[i], starts[i], ends.at(i), steps[i]);
      continue;
    }
    const int64_t size = y.dim(axes[i]);
    if (size == 0) continue;
    const auto flipped = [size](int64_t given, int64_t lowest) {
      return size - 1 - std::clamp(given < 0 ? given + size : given, lowest, size - 1);
    };
    y = y("flip", {{"dims", axes[i]}})
            .Slice(axes[i], flipped(starts[i], 0), flipped(ends.at(i), -1), -steps[i]);
  }
  return y;
}

Results Expand(Node& n) {
  const Shape wanted = n[1].ReadInts();
  Product(wanted);
  const absl::StatusOr<Shape> shape = Broadcast(n[0].shape(), wanted);
  if (!shape.ok()) throw Refusal{shape.status()};
  return n[0].Expand(*shape);
}

Results Tile(Node& n) {
  const Shape repeats = n[1].ReadInts();
  Value y = n[0];
  for (const int64_t axis : AxesOf(y, std::nullopt, y.rank())) {
    if (repeats.at(axis) == 1) continue;
    Shape shape = y.shape();
    shape[axis] = Product({shape[axis], repeats[axis]});
    const int64_t outer = y.Span(0, static_cast<int>(axis));
    const int64_t inner = y.Span(static_cast<int>(axis), y.rank());
    y = y.Reshape({outer, 1, inner}).Expand({outer, repeats[axis], inner}).Reshape(shape);
  }
  return y;
}

Value PadAxis(const Value& x, int64_t axis, int64_t before, int64_t after, double value) {
  if (before == 0 && after == 0) return x;
  if (std::min(before, after) < -x.dim(axis) && std::max(before, after) > 0) {
    // It cuts into its own border.
    const Value padded =
        PadAxis(x, axis, std::max<int64_t>(before, 0), std::max<int64_t>(after, 0), value);
    return PadAxis(padded, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0), value);
  }
  Shape pad(2 * (x.rank() - axis), 0);
  pad.rbegin()[1] = before;
  pad.back() = after;
  return x("pad", {{"pad", pad}, {"value", value}});
}

// Pads by repeating x's own elements.
Value Extend(const Value& x, int64_t axis, int64_t before, int64_t after, absl::string_view mode) {
  if (before == 0 && after == 0) return x;
  const int64_t size = x.dim(axis);
  if (size == 0) Fail("an empty axis has no elements to pad with");
  x.emitter().CheckRoomFor(before + size + after);
  const int64_t period = mode == "wrap" ? size : std::max<int64_t>(2 * size - 2, 1);
  std::vector<int64_t> indices;
  for (int64_t i = -before; i < size + after; ++i) {
    const int64_t phase = (i % period + period) % period;
    indices.push_back(mode == "edge" ? std::clamp<int64_t>(i, 0, size - 1)
                      : phase < size ? phase
                                     : period - phase);
  }
  return Take(x, static_cast<int>(axis), x.emitter().Integers(indices));
}

Results Pad(Node& n) {
  const absl::string_view mode = n.Choice("mode", {"constant", "edge", "reflect", "wrap"});
  const Shape pads = n.List("pads", 1).value_or(Shape());
  const Shape axes = AxesOf(n[0], n.List("axes", 3), pads.size() / 2);
  const double value = n.has(2) && n[2].elements() > 0 ? n[2].ReadFloat() : n.Float("value", 0);
  if (n[0].dtype() == Dtype::kI64 && std::abs(value) > 0x1p53) Lack("an i64 border beyond 2^53");
  Value y = n[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = pads[i];
    const int64_t after = pads[axes.size() + i];
    const auto cut = [](int64_t amount) { return std::min<int64_t>(amount, 0); };
    y = mode == "constant" ? PadAxis(y, axes[i], before, after, value)
                           : Extend(PadAxis(y, axes[i], cut(before), cut(after), 0), axes[i],
                                    before - cut(before), after - cut(after), mode);
  }
  return y;
}

Results CenterCropPad(Node& n) {
  const Shape sizes = n[1].ReadInts();
  Value y = n[0];
  for (size_t i = 0; const int64_t axis : AxesOf(y, n.List("axes", 2), sizes.size())) {
    const int64_t more = sizes[i++] - y.dim(axis);
    y = PadAxis(y, axis, more / 2, more - more / 2, 0);
  }
  return y;
}

Results MoveBlocks(const Node& n, bool to_space) {
  const Value& x = n[0];
  const int64_t side = n.Int("blocksize");
  if (x.rank() != 4 || side < 1) Fail("it takes images, and a blocksize above 0");
  const int64_t area = Product({side, side});
  const int64_t images = x.dim(0);
  const bool depth_first = n.Choice("mode", {"DCR", "CRD"}) == "DCR";
  if (to_space) {
    const int64_t channels = x.dim(1) / area;
    const Value blocks = depth_first ? x.Reshape({images, side, side, channels, x.dim(2), x.dim(3)})
                                           .Permute({0, 3, 4, 1, 5, 2})
                                     : x.Reshape({images, channels, side, side, x.dim(2), x.dim(3)})
                                           .Permute({0, 1, 4, 2, 5, 3});
    return blocks.Reshape({images, channels, x.dim(2) * side, x.dim(3) * side});
  }
  const Value blocks = x.Reshape({images, x.dim(1), x.dim(2) / side, side, x.dim(3) / side, side});
  return blocks.Permute(depth_first ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4})
      .Reshape({images, x.dim(1) * area, x.dim(2) / side, x.dim(3) / side});
}

// For each element of the last two axes, how far right of the main diagonal it lies.
Value Diagonals(const Value& x) {
  return x.emitter().Arange(x.dim(-1)) - x.emitter().Arange(x.dim(-2)).Along(0, 2);
}

Results Trilu(Node& n) {
  const Value k = n.has(1) ? n[1].To(Dtype::kI64).Reshape({}) : n.Scalar(0, Dtype::kI64);
  const Value kept = n.Flag("upper", true) ? Diagonals(n[0]) >= k : Diagonals(n[0]) <= k;
  return Where(kept, n[0], n[0].Like(0));
}

Results Range(Node& n) {
  const double count = std::ceil((n[1].ReadFloat() - n[0].ReadFloat()) / n[2].ReadFloat());
  if (!(count <= static_cast<double>(kMaxElements))) Fail("it has no end");
  const Value steps = n.Arange(static_cast<int64_t>(std::max(count, 0.0))).To(n[0].dtype());
  return steps * n[2].Reshape({}) + n[0].Reshape({});
}

}  // namespace

void AddLayout(OperatorTable& table) {
  table.Add("Shape", 1, "start end", ShapeOf);
  table.Add("Size", 1, "", [](Node& n) { return n.Integers({n[0].elements()}).Reshape({}); });
  table.Add("Reshape", 2, "allowzero", Reshape);
  table.Add("Flatten", 1, "axis", FlattenAt);
  table.Add("Squeeze", 2, "axes", Squeeze);
  table.Add("Unsqueeze", 2, "axes", Unsqueeze);
  table.Add("Transpose", 1, "perm", Transpose);
  table.Add("Concat", OperatorTable::kAny, "axis", Concat);
  table.Add("Split", 2, "axis split num_outputs", Split);
  table.Add("Slice", 5, "starts ends axes", Slice);
  table.Add("Expand", 2, "", Expand);
  table.Add("Tile", 2, "", Tile);
  table.Add("Pad", 4, "mode pads value", Pad);
  table.Add("CenterCropPad", 2, "axes", CenterCropPad);
  table.Add("DepthToSpace", 1, "blocksize mode",
            [](Node& n) { return MoveBlocks(n, /*to_space=*/true); });
  table.Add("SpaceToDepth", 1, "blocksize mode",
            [](Node& n) { return MoveBlocks(n, /*to_space=*/false); });
  table.Add("Trilu", 2, "upper", Trilu);
  table.AddInF32("Range", 3, "stash_type", Range);
  table.Add("ConstantOfShape", 1, "value", [](Node& n) {
    return (n.has(1) ? n[1].Reshape({}) : n.Scalar(0, Dtype::kF32)).Expand(n[0].ReadInts());
  });
  table.Add("EyeLike", 1, "dtype k", [](Node& n) {
    const Value ones = Op("eq", {Diagonals(n[0]), n.Integers({n.Int("k", 0)})});
    return ones.To(DtypeOf(n.Int("dtype", 0)).value_or(n[0].dtype()));
  });
}

}  // namespace opmux::onnx
