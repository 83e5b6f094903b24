// Convolution and pooling.
#include "kernels/core/status.h"
#include "kernels/core/window.h"
#include "kernels/ops/op_table.h"

namespace opmux {
namespace {

absl::StatusOr<OutputTypes> Convolution(const OpCall& call) {
  OPMUX_ASSIGN_OR_RETURN(Window window,
                         Window::OfConvolution(call.shape(0), call.shape(1), call.attrs));
  if (call.inputs.size() == 3 && call.shape(2) != Shape{call.shape(1)[0]}) {
    return Invalid("bias has shape ", ToString(call.shape(2)), " but must have shape [",
                   call.shape(1)[0], "]");
  }
  const bool last = call.attrs.Bool("channels_last");
  if (last && call.dtype != Dtype::kF32) return Invalid("channels_last takes only f32");
  if (call.attrs.Bool("winograd") &&
      !(last && window.SuitsWinograd() && call.attrs.Int("groups") == 1)) {
    return Invalid(
        "winograd needs channels_last, one group, and a 3x3 window with stride and dilation 1");
  }
  return OneOutput(call.dtype, std::move(window.result));
}

// Few filters in a group are bound by gathering their inputs, not by arithmetic.
double ConvolutionWork(const OpCall& call) {
  const Shape& weight = call.shape(1);
  const auto filters =
      static_cast<double>(std::max<int64_t>(weight[0] / call.attrs.Int("groups"), 1));
  const auto terms = static_cast<double>(Elements(ShapeView(weight).subspan(1)));
  return (terms + 4) * (1 + 8 / filters) / kMultiplyAddsPerUnit;
}

template <bool kIndices>
absl::StatusOr<OutputTypes> Pooling(const OpCall& call) {
  OPMUX_ASSIGN_OR_RETURN(Window window, Window::OfPooling(call.shape(0), call.attrs));
  return OneOutput(kIndices ? Dtype::kI64 : call.dtype, std::move(window.result));
}

double PoolingWork(const OpCall& call) {
  const Window window = *Window::OfPooling(call.shape(0), call.attrs);
  return static_cast<double>(std::min(window.taps(), window.inputs()));
}

}  // namespace

void AddWindowOps(OpTable& table) {
  constexpr AttrType kInts = AttrType::kIntList;
  constexpr const char* kPadding =
      "For both ends of each dimension, or for all beginnings and then all ends; 0 when absent.";
  constexpr const char* kDilation = "The distance between a window's elements; 1 when absent.";
  const auto pooling = [&](const char* name, DtypeSet dtypes, const char* doc) {
    return table.Add(name, dtypes, Complexity::kModerate, doc)
        .Optional("kernel_size", kInts, "The window, on as many last dimensions as it has numbers.")
        .Optional("stride", kInts, "The distance between windows; kernel_size when absent.")
        .Optional("padding", kInts, kPadding)
        .Optional("dilation", kInts, kDilation)
        .Bool("ceil_mode", false, "Keeps a last window that reaches beyond the padding.")
        .Optional("output_size", kInts, "Instead of the others: windows that adapt to the input.")
        .Rule(Pooling<false>)
        .Work(PoolingWork);
  };

  table.Category("network");
  table
      .Add(
          "convolution", kFloats, Complexity::kAdvanced,
          "Convolves [batch, channels, ...] in 1 to 3 dimensions, as conv1d, conv2d and conv3d do.")
      .Inputs({"x", "weight", "bias?"})
      .Optional("stride", kInts, "The distance between windows; 1 when absent.")
      .Optional("padding", kInts, kPadding)
      .Optional("dilation", kInts, kDilation)
      .Optional("input_dilation", kInts,
                "Puts x's elements this far apart, with zeros between: a transposed convolution.")
      .Int("groups", 1, "How many separate groups the channels form.")
      .Bool("channels_last", false,
            "x and the result are [batch, ..., channels], which is faster. For f32.")
      .Bool("winograd", false,
            "Lets the CPU use Winograd's F(2x2, 3x3), which pays with constant weights.")
      .Rule(Convolution)
      .Work(ConvolutionWork);
  pooling("max_pool", kNumbers, "The largest element of each window.");
  pooling("max_pool_indices", kNumbers,
          "Where max_pool finds each result, as an i64 index into the pooled dimensions.")
      .Rule(Pooling<true>);
  pooling("avg_pool", kFloats, "The mean of each window.")
      .Bool("count_include_pad", true, "The padding counts among a window's elements.");
}

}  // namespace opmux
