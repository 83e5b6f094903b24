// Resize and GridSample: each output is a weighted sum of a few inputs.
#include <cmath>

#include "server/models/onnx/operators.h"

namespace opmux::onnx {
namespace {

// A file holds 0.2 as an f32 that is a hair larger, and 5 pixels would then reach to 24.9999.
double IntendedScale(double scale) {
  for (int below = 1; below <= 1000; ++below) {
    const double fraction = std::round(scale * below) / below;
    if (static_cast<float>(fraction) == scale) return fraction;
  }
  return scale;
}

// Keys' cubic filter at a distance of at most 1, and at one from 1 to 2.
template <class T>
T CubicNear(const T& x, double a) {
  return (x * (a + 2) - (a + 3)) * x * x + 1;
}
template <class T>
T CubicFar(const T& x, double a) {
  return ((x * a - 5 * a) * x + 8 * a) * x - 4 * a;
}

// Resizes one axis.
class AxisResizer {
 public:
  AxisResizer(const Node& n, int64_t in, int64_t out, double scale, std::pair<double, double> roi)
      : n_(n),
        mode_(n.Choice("mode", {"nearest", "linear", "cubic"})),
        transformation_(
            n.Choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        in_(static_cast<double>(in)),
        out_(out),
        scale_(IntendedScale(scale)),
        roi_(std::move(roi)),
        squeeze_(n.Flag("antialias") ? std::min(scale, 1.0) : 1),
        radius_(mode_ == "nearest" ? 0 : std::ceil((mode_ == "cubic" ? 2 : 1) / squeeze_)) {}

  Value Apply(const Value& x, int axis) const {
    if (!(radius_ <= 2 * in_ + 2) && out_ > 0) Fail("the scale ", scale_, " is too small");
    const int64_t taps = out_ == 0 ? 1 : std::max<int64_t>(2 * static_cast<int64_t>(radius_), 1);
    x.emitter().CheckRoomFor(Product({2, out_, taps}));
    std::vector<int64_t> indices;
    std::vector<double> weights;
    std::vector<double> inside;
    for (int64_t i = 0; i < out_; ++i) {
      const double place = PlaceOf(static_cast<double>(i));
      if (!std::isfinite(place)) Fail("its roi or scales are not finite");
      inside.push_back(place >= 0 && place <= in_ - 1 ? 1 : 0);
      AddTaps(place, taps, indices, weights);
    }
    Value y = Take(x, axis, x.emitter().Integers(indices));
    Shape shape = x.shape();
    shape[axis] = out_;
    if (taps > 1) {
      const Value terms = y.Reshape({x.Span(0, axis), out_, taps, x.Span(axis + 1, x.rank())});
      const Value factors = x.emitter().Floats(weights, x.dtype()).Reshape({out_, taps, 1});
      y = (terms * factors)("sum", {{"dim", 2}}).Reshape(shape);
    }
    if (transformation_ != "tf_crop_and_resize") return y;
    return Where(x.emitter().Floats(inside, Dtype::kBool).Along(axis, x.rank()), y,
                 y.Like(n_.Float("extrapolation_value", 0)));
  }

 private:
  // Where an output lies among the inputs.
  double PlaceOf(double index) const {
    const auto out = static_cast<double>(out_);
    const double centred = (index + 0.5) / scale_ - 0.5;
    const double share = out_ == 1 ? 0 : index * (in_ - 1) / (out - 1);
    if (transformation_ == "align_corners") return share;
    if (transformation_ == "asymmetric") return index / scale_;
    if (transformation_ == "tf_half_pixel_for_nn") return centred + 0.5;
    if (transformation_ == "pytorch_half_pixel") return out_ == 1 ? 0 : centred;
    if (transformation_ == "half_pixel_symmetric")
      return centred + in_ / 2 * (1 - out / (scale_ * in_));
    if (transformation_ == "half_pixel") return centred;
    return roi_.first * (in_ - 1) +
           (roi_.second - roi_.first) * (out_ == 1 ? (in_ - 1) / 2 : share);
  }

  void AddTaps(double place, int64_t taps, std::vector<int64_t>& indices,
               std::vector<double>& weights) const {
    const auto add = [&](double index) {
      indices.push_back(static_cast<int64_t>(std::clamp(index, 0.0, in_ - 1)));
    };
    if (mode_ == "nearest") {
      const absl::string_view rounding =
          n_.Choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
      // A place that is a whole or a half number may have come out a hair beside it.
      if (const double half = std::round(2 * place) / 2;
          std::abs(place - half) < 1e-9 + 1e-15 * place)
        place = half;
      if (rounding == "floor" || rounding == "ceil")
        return add(rounding == "floor" ? std::floor(place) : std::ceil(place));
      return add(rounding == "round_prefer_floor" ? std::ceil(place - 0.5)
                                                  : std::floor(place + 0.5));
    }
    const double a = n_.Float("cubic_coeff_a", -0.75);
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double index = std::ceil(place) - radius_ + static_cast<double>(tap);
      const double x = std::abs(index - place) * squeeze_;
      const double cubic = x <= 1 ? CubicNear(x, a) : x < 2 ? CubicFar(x, a) : 0;
      const bool excluded = n_.Flag("exclude_outside") && (index < 0 || index >= in_);
      total += weights.emplace_back(excluded ? 0 : mode_ == "cubic" ? cubic : std::max(1 - x, 0.0));
      add(index);
    }
    for (double& weight : absl::MakeSpan(weights).last(taps)) weight /= total;
  }

  const Node& n_;
  absl::string_view mode_;
  absl::string_view transformation_;
  double in_;
  int64_t out_;
  double scale_;
  std::pair<double, double> roi_;
  double squeeze_;  // Below 1, the filter is widened against aliasing.
  double radius_;
};

Results Resize(Node& n) {
  const Value& x = n[0];
  Shape axes = n.Ints("axes");
  for (int axis = 0; n.Find("axes") == nullptr && axis < x.rank(); ++axis) axes.push_back(axis);
  const bool sized = n.has(3) && n[3].elements() > 0;
  const std::vector<double> given = n[sized ? 3 : 2].ReadFloats();
  if (given.size() != axes.size() || axes.empty() || std::ssize(axes) > x.rank())
    Fail("it needs a scale or a size for each axis");
  std::vector<double> scales = given;
  for (size_t i = 0; sized && i < axes.size(); ++i)
    scales[i] /= static_cast<double>(x.dim(axes[i]));
  const absl::string_view policy =
      n.Choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (sized && policy != "stretch") {
    scales.assign(axes.size(),
                  policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
  }
  const Attribute* transformation = n.Find("coordinate_transformation_mode");
  const bool crops = transformation != nullptr && transformation->s == "tf_crop_and_resize";
  const std::vector<double> roi = crops ? n[1].ReadFloats() : std::vector<double>();
  const bool blends = n.Choice("mode", {"nearest", "linear", "cubic"}) != "nearest";
  if (blends && !kFloats.contains(x.dtype())) Lack("blending integers in Resize");
  Value y = x;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t in = x.dim(axes[i]);
    if (in == 0 && (!sized || given[i] == 0)) continue;
    const double exact = scales[i] * static_cast<double>(in);
    const double out = !sized                ? std::floor(static_cast<float>(exact))
                       : policy == "stretch" ? given[i]
                                             : std::floor(exact + 0.5);
    if (in == 0 || !(out >= 0 && out <= static_cast<double>(kMaxElements)))
      Fail("it cannot resize ", in, " elements to ", out);
    if (scales[i] == 1 && !crops) continue;
    const auto range = crops ? std::pair(roi.at(i), roi.at(axes.size() + i)) : std::pair(0.0, 1.0);
    y = AxisResizer(n, in, static_cast<int64_t>(out), scales[i], range).Apply(y, x.axis(axes[i]));
  }
  return y;
}

// One of the inputs that each point of a grid reads. `index` counts through the axes so far.
struct GridTap {
  Value index;
  Value weight;
};

std::vector<GridTap> TapsAlong(const Node& n, const Value& coordinate, double size) {
  const bool corners = n.Flag("align_corners");
  const absl::string_view mode =
      n.Choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const absl::string_view padding = n.Choice("padding_mode", {"zeros", "border", "reflection"});
  const auto clamped = [&](const Value& x) {
    return Op("clamp", {x, x.Like(0), x.Like(size - 1)});
  };
  const auto folded = [&](const Value& x) {
    if (padding == "zeros") return x;
    const double low = corners ? 0 : -0.5;
    const double span = corners ? size - 1 : size;
    if (padding == "border" || span == 0) return clamped(x);
    return clamped(span + low - (Op("remainder", {x - low, x.Like(2 * span)}) - span)("abs"));
  };
  const Value place =
      corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  std::vector<GridTap> taps;
  if (mode == "nearest") {
    taps = {{folded(place)("round"), place.Like(1)}};
  } else if (mode == "linear" || mode == "bilinear") {
    const Value inside = folded(place);
    const Value left = inside("floor");
    taps = {{left, left + 1 - inside}, {left + 1, inside - left}};
  } else {
    constexpr double kA = -0.75;
    const Value left = place("floor");
    const Value t = place - left;
    taps = {{folded(left - 1), CubicFar(t + 1, kA)},
            {folded(left), CubicNear(t, kA)},
            {folded(left + 1), CubicNear(1 - t, kA)},
            {folded(left + 2), CubicFar(2 - t, kA)}};
  }
  for (GridTap& tap : taps) {
    const Value within = (tap.index >= 0) & (tap.index <= size - 1);
    tap = {clamped(tap.index).To(Dtype::kI64), Where(within, tap.weight, place.Like(0))};
  }
  return taps;
}

Results GridSample(Node& n) {
  const Value& x = n[0];
  const int axes = x.rank() - 2;
  if (axes < 1 || n[1].rank() != x.rank() || n[1].dim(-1) != axes)
    Fail("the grid ", ToString(n[1].shape()), " does not fit ", ToString(x.shape()));
  if (axes > 3 || !kFloats.contains(x.dtype()))
    Lack("GridSample on integers, or in more than 3 dimensions");
  const int64_t points = n[1].Span(1, axes + 1);
  const Value grid = n[1].To(x.dtype()).Reshape({x.dim(0), 1, points, axes});
  std::vector<GridTap> taps = {{n.Scalar(0, Dtype::kI64), x.Like(1)}};
  for (int axis = 0; axis < axes; ++axis) {
    const auto size = static_cast<double>(x.dim(2 + axis));
    std::vector<GridTap> more;
    for (const GridTap& own : TapsAlong(n, grid.At(3, axes - 1 - axis), size)) {
      for (const GridTap& tap : taps)
        more.push_back({tap.index * size + own.index, tap.weight * own.weight});
    }
    taps = std::move(more);
  }
  const Value planes = x.Reshape({x.dim(0), x.dim(1), x.Span(2, x.rank())});
  Value sum = x.Like(0);
  for (const auto& [index, weight] : taps) {
    const Value picked =
        Op("gather", {planes, index.Expand({x.dim(0), x.dim(1), points})}, {{"dim", 2}});
    sum = sum + Where(Op("eq", {weight, x.Like(0)}), x.Like(0), picked * weight);
  }
  Shape shape = {x.dim(0), x.dim(1)};
  shape.insert(shape.end(), n[1].shape().begin() + 1, n[1].shape().end() - 1);
  return sum.Reshape(shape);
}

}  // namespace

void AddResampling(OperatorTable& table) {
  table
      .AddInF32("Resize", 4,
                "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
                Resize)
      .first_opset = 11;
  table.AddInF32("GridSample", 2, "align_corners mode padding_mode", GridSample);
}

}  // namespace opmux::onnx
