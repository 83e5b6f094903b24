// ONNX's convolutions and poolings.
#include <numeric>

#include "server/models/onnx/operators.h"

namespace opmux::onnx {
namespace {

// The node's window on the axes after the first two, with `auto_pad` not yet applied.
struct Sliding {
  Sliding(const Node& n, Shape window)
      : taps(std::move(window)),
        axes(taps.size()),
        strides(n.Ints("strides", Shape(axes, 1))),
        dilations(n.Ints("dilations", Shape(axes, 1))),
        auto_pad(n.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""})),
        pads(auto_pad == "VALID" ? Shape(2 * axes, 0) : n.Ints("pads", Shape(2 * axes, 0))) {
    const auto positive = [this](const Shape& list) {
      return list.size() == axes && std::ranges::min(list) > 0;
    };
    if (axes == 0 || axes + 2 != n[0].shape().size() || pads.size() != 2 * axes ||
        !positive(taps) || !positive(strides) || !positive(dilations)) {
      Fail("its window ", ToString(taps), ", strides, dilations or pads do not fit the input ",
           ToString(n[0].shape()));
    }
    if (axes > 3) Lack("windows in more than 3 dimensions");
  }

  bool pads_itself() const { return auto_pad == "SAME_UPPER" || auto_pad == "SAME_LOWER"; }
  int64_t Reach(size_t i) const { return Product({taps[i] - 1, dilations[i]}) + 1; }

  void SetPads(size_t i, int64_t total, bool more_after) {
    pads[i] = more_after ? total >> 1 : total - (total >> 1);
    pads[axes + i] = total - pads[i];
  }

  Args For(const Value& x) {
    for (size_t i = 0; i < axes && pads_itself(); ++i) {
      const int64_t size = x.shape()[2 + i];
      const int64_t total = (CeilDiv(size, strides[i]) - 1) * strides[i] + Reach(i) - size;
      SetPads(i, std::max<int64_t>(total, 0), auto_pad == "SAME_UPPER");
    }
    return {{"stride", strides}, {"dilation", dilations}, {"padding", pads}};
  }

  Shape taps;
  size_t axes;
  Shape strides;
  Shape dilations;
  absl::string_view auto_pad;
  Shape pads;
};

Shape Trailing(const Value& x) { return {x.shape().begin() + x.axis(1) + 1, x.shape().end()}; }

Results Conv(Node& n) {
  Args attrs = Sliding(n, Trailing(n[1])).For(n[0]);
  attrs.emplace_back("groups", n.Int("group", 1));
  return Op("convolution", {n[0], n[1], n.has(2) ? n[2] : Value()}, attrs);
}

// A convolution of the spread-out input with the mirrored filters.
Results ConvTranspose(Node& n) {
  Sliding window(n, Trailing(n[1]));
  const Shape extra = n.Ints("output_padding", Shape(window.axes, 0));
  const Shape wanted = n.Ints("output_shape");
  Shape mirrored;
  for (size_t i = 0; i < window.axes; ++i) {
    const int64_t size = n[0].shape()[2 + i];
    const int64_t whole = Product({size - 1, window.strides[i]}) + extra.at(i) + window.Reach(i);
    if (!wanted.empty() || window.pads_itself()) {
      const int64_t out =
          wanted.empty() ? size * window.strides[i] : wanted.at(wanted.size() - window.axes + i);
      window.SetPads(i, std::max<int64_t>(whole - out, 0), window.auto_pad == "SAME_UPPER");
      window.pads[window.axes + i] += std::min<int64_t>(whole - out, 0);
    }
    window.pads[i] = window.Reach(i) - 1 - window.pads[i];
    window.pads[window.axes + i] = window.Reach(i) - 1 - window.pads[window.axes + i] + extra[i];
    mirrored.push_back(static_cast<int64_t>(2 + i));
  }
  const int64_t groups = n.Int("group", 1);
  if (groups < 1) Fail("it has ", groups, " groups");
  const Value filters = n.FromWeights([&] {
    Shape shape = n[1].shape();
    const Value grouped =
        n[1].Reshape({groups, shape[0] / groups, shape[1], Elements(window.taps)});
    shape[0] = Product({groups, shape[1]});
    shape[1] = grouped.dim(1);
    return grouped.Permute({0, 2, 1, 3}).Reshape(shape)("flip", {{"dims", mirrored}});
  });
  return Op("convolution", {n[0], filters, n.has(2) ? n[2] : Value()},
            {{"input_dilation", window.strides},
             {"dilation", window.dilations},
             {"padding", window.pads},
             {"groups", groups}});
}

Args PoolingArgs(const Node& n) {
  Sliding window(n, n.Ints("kernel_shape"));
  Args attrs = window.For(n[0]);
  attrs.emplace_back("kernel_size", window.taps);
  attrs.emplace_back("ceil_mode",
                     n.Flag("ceil_mode") && !window.pads_itself() && window.auto_pad != "VALID");
  return attrs;
}

// ONNX counts an index through all images and channels.
Results MaxPool(Node& n) {
  const Value& x = n[0];
  const Value y = x("max_pool", PoolingArgs(n));
  if (!n.wants(1)) return y;
  if (n.Flag("storage_order")) Lack("MaxPool's indices in column-major order");
  Shape planes(x.rank(), 1);
  std::copy_n(x.shape().begin(), 2, planes.begin());
  const Value starts =
      n.Arange(x.Span(0, 2)).Reshape(planes) * static_cast<double>(x.Span(2, x.rank()));
  return {y, x("max_pool_indices", PoolingArgs(n)) + starts};
}

Results AveragePool(Node& n) {
  // ONNX's reference then counts what lies beyond the padding too, and PyTorch's pooling does not.
  const bool dilated =
      std::ranges::any_of(n.Ints("dilations"), [](int64_t each) { return each > 1; });
  if (dilated && n.Flag("ceil_mode") && n.Flag("count_include_pad")) {
    Lack("AveragePool with dilations and ceil_mode and count_include_pad");
  }
  Args attrs = PoolingArgs(n);
  attrs.emplace_back("count_include_pad", n.Flag("count_include_pad"));
  return n[0]("avg_pool", attrs);
}

Results LpPool(Node& n) {
  if (n.Flag("ceil_mode")) Lack("LpPool with ceil_mode");
  const auto p = static_cast<double>(n.Int("p", 2));
  const Value mean = Op("pow", {n[0]("abs"), n[0].Like(p)})("avg_pool", PoolingArgs(n));
  return Op("pow", {mean * static_cast<double>(Product(n.Ints("kernel_shape"))), mean.Like(1 / p)});
}

Value PoolAll(const char* op, const Value& x, Args attrs = {}) {
  Shape axes(x.rank() - x.axis(1) - 1);
  std::iota(axes.begin(), axes.end(), 2);
  if (axes.empty()) return PoolAll(op, x.Unsqueeze(2), attrs).Reshape(x.shape());
  attrs.insert(attrs.end(), {{"dim", axes}, {"keepdim", true}});
  return x(op, attrs);
}

Results CausalConvWithState(Node& n) {
  const Value& x = n[0];
  const int64_t dilation = n.Int("dilation", 1);
  const int64_t kept = Product({n[1].dim(2) - 1, dilation});
  const Value all =
      n.has(3) ? Op("cat", {n[3], x}, {{"dim", 2}}) : x("pad", {{"pad", Shape{kept, 0}}});
  Value y = x;
  if (x.elements() > 0)
    y = Op("convolution", {all, n[1], n.has(2) ? n[2] : Value()},
           {{"dilation", dilation}, {"groups", x.dim(1)}});
  if (n.Choice("activation", {"none", "silu", "swish"}) != "none") y = y("silu");
  return {y, all.Slice(2, x.dim(2), x.dim(2) + kept)};
}

}  // namespace

void AddWindows(OperatorTable& table) {
  table.Add("Conv", 3, "auto_pad dilations group kernel_shape pads strides", Conv);
  table.Add("ConvTranspose", 3,
            "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
            ConvTranspose);
  table.AddInF32("CausalConvWithState", 4, "activation dilation", CausalConvWithState);
  table.Add("MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
            MaxPool);
  table.Add("AveragePool", 1,
            "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
            AveragePool);
  table.AddInF32("LpPool", 1, "auto_pad ceil_mode dilations kernel_shape p pads strides", LpPool)
      .first_opset = 2;
  table.Add("GlobalAveragePool", 1, "", [](Node& n) { return PoolAll("mean", n[0]); });
  table.Add("GlobalMaxPool", 1, "", [](Node& n) { return PoolAll("amax", n[0]); });
  table
      .Add("GlobalLpPool", 1, "p",
           [](Node& n) { return PoolAll("norm", n[0], {{"p", n.Int("p", 2)}}); })
      .first_opset = 2;
}

}  // namespace opmux::onnx
