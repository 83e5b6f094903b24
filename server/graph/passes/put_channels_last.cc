#include "server/graph/passes/put_channels_last.h"

#include <cmath>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "kernels/core/geometry.h"
#include "kernels/core/window.h"
#include "server/graph/passes/rewriter.h"

namespace opmux {
namespace {

// Each op that it turns is followed by a permute back, which is unused if all readers are turned.
class ChannelTurner : Rewriter {
 public:
  static void Rewrite(Graph& graph) {
    ChannelTurner turner(graph);
    for (const Graph::Node& node : graph.nodes) {
      if (Is(node, "convolution") && node.dtype == Dtype::kF32)
        turner.convolving_.insert(node.site.call);
    }
    if (!turner.convolving_.empty())
      turner.Run([&](const Graph::Node& node) { return turner.Turn(node); });
  }

 private:
  using Node = Graph::Node;
  using Rewriter::Rewriter;

  // Fewer channels would leave most of a vector idle.
  static constexpr int64_t kLeastChannels = 8;

  // With `left`, dimension 1 goes last. Otherwise it comes back.
  static Shape Rotation(int rank, bool left) {
    Shape order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 1, left ? order.begin() + 2 : order.end() - 1, order.end());
    return order;
  }

  int Turn(const Node& node) {
    const int rank = RankOf(node.outputs[0]);
    if (Is(node, "mean") && !node.attrs().Bool("keepdim")) return Mean(node);
    if (rank < 3 || rank > 5) return kNone;
    const int turned = Turned(node, rank);
    const int back = Permute(turned, Rotation(rank, /*left=*/false));
    if (back != kNone) twins_[back] = turned;
    return back;
  }

  int Turned(const Node& node, int rank) {
    if (Is(node, "convolution")) return Convolution(node);
    if (Is(node, "mean")) return Mean(node);
    if (Is(node, "avg_pool") || Is(node, "max_pool")) return Pooling(node, rank);
    // Turning these pays only if an operand that is not broadcast is turned already.
    const Shape result = ShapeOf(node.outputs[0]);
    const bool elementwise = node.def().kind == OpKind::kElementwise;
    const auto leads = [&](int id) {
      return twins_.contains(id) && (!elementwise || ShapeOf(id) == result);
    };
    if (!Is(node, node.def().name) || std::ranges::none_of(node.inputs, leads)) return kNone;
    AttrList changes;
    if (Is(node, "cat") || Is(node, "slice")) {
      const int dim = *ResolveDim(node.attrs().Int("dim"), rank);
      changes = {{"dim", static_cast<double>(Rotation(rank, /*left=*/false)[dim])}};
    } else if (Is(node, "pad") && std::ssize(node.attrs().Ints("pad")) <= 2 * (rank - 2)) {
      std::vector<int64_t> amounts = node.attrs().Ints("pad");
      amounts.insert(amounts.begin(), 2, 0);
      changes = {Ints("pad", amounts)};
    } else if (!elementwise) {
      return kNone;
    }
    Ids inputs;
    for (const int id : node.inputs) inputs.push_back(TwinOf(id, rank));
    return Repeat(node, inputs, changes);
  }

  // The value with its channels last, as an operand of that rank.
  int TwinOf(int id, int rank) {
    Shape shape = ShapeOf(id);
    if (shape.empty()) return id;
    if (std::ssize(shape) < rank) {
      shape.insert(shape.begin(), rank - shape.size(), 1);
      return Permute(Reshape(id, shape), Rotation(rank, /*left=*/true));
    }
    if (const auto found = twins_.find(id); found != twins_.end()) return found->second;
    const auto [entry, added] = copies_.try_emplace(id);
    if (added) entry->second = Permute(id, Rotation(rank, /*left=*/true));
    return entry->second;
  }

  int Convolution(const Node& node) {
    if (node.dtype != Dtype::kF32 || node.attrs().Bool("channels_last")) return kNone;
    const Shape weight = ShapeOf(node.inputs[1]);
    const Window window = *Window::OfConvolution(ShapeOf(node.inputs[0]), weight, node.attrs());
    const int64_t groups = node.attrs().Int("groups");
    const bool depthwise = weight[0] == groups && weight[1] == 1 && weight.size() <= 4 &&
                           !node.attrs().Has("input_dilation");
    if ((depthwise ? groups : weight[0] / groups) < kLeastChannels) return kNone;
    if (groups == 1 && weight[1] < kLeastChannels && !twins_.contains(node.inputs[0])) {
      if (const int result = ReadPlanes(node, window); result != kNone) return result;
    }
    // Half-empty squares at the edges can cost more than Winograd saves.
    const int64_t squares = CeilDiv(window.dims[1].out, 2) * CeilDiv(window.dims[2].out, 2);
    const bool winograd = window.SuitsWinograd() && groups == 1 &&
                          std::min(weight[0], weight[1]) >= 16 && window.outputs() > 2 * squares &&
                          HasEvenTaps(node.inputs[1]);
    Ids inputs = node.inputs;
    inputs[0] = TwinOf(inputs[0], RankOf(inputs[0]));
    return Repeat(node, inputs, {{"channels_last", true}, {"winograd", winograd}});
  }

  // An image with few channels need not be turned, unless padding makes the kernel copy it anyway.
  // Its planes become one more dimension of the window, over a single channel.
  int ReadPlanes(const Node& node, const Window& window) {
    const auto plain = [](const Window::Dim& dim) {
      return dim.before == 0 && dim.after == 0 && dim.dilation == 1 && dim.spread == 1;
    };
    Shape x = ShapeOf(node.inputs[0]);
    Shape weight = ShapeOf(node.inputs[1]);
    if (x.size() != 4 || !std::ranges::all_of(window.dims, plain)) return kNone;
    x.push_back(1);
    weight.insert(weight.begin() + 1, 1);
    Ids inputs = node.inputs;
    inputs[0] = Reshape(inputs[0], x);
    inputs[1] = Reshape(inputs[1], weight);
    const auto& [deep, down, across] = window.dims;
    const int result =
        Add("convolution", inputs,
            {Ints("stride", {1, down.stride, across.stride}), {"channels_last", true}});
    return Reshape(result, {x[0], down.out, across.out, weight[0]});
  }

  // For constant 3x3 weights. Winograd's rounding treats a pixel as if it met the largest tap, so
  // it would carry a trace of that pixel past a tap that is masked, or nearly so.
  bool HasEvenTaps(int id) const {
    const Graph::Value& weight = graph().values[id];
    if (weight.owner == nullptr || weight.constant == nullptr) return false;
    const auto* taps = reinterpret_cast<const float*>(weight.constant->host().buffer.get());
    const int64_t windows = weight.type.elements() / 9;
    std::array<double, 9> sums = {};
    for (int64_t window = 0; window < windows; window += (windows / 512) | 1) {
      for (int tap = 0; tap < 9; ++tap) sums[tap] += std::abs(taps[9 * window + tap]);
    }
    return std::ranges::min(sums) * 8 > std::ranges::max(sums);
  }

  // The layout decides the order of a sum, so it must not follow from a size that could be the
  // rows.
  bool IsImage(const Node& node) const {
    const int x = node.inputs[0];
    return convolving_.contains(node.site.call) && node.dtype == Dtype::kF32 && RankOf(x) >= 3 &&
           (!Is(node, "max_pool") || ShapeOf(x)[1] >= kLeastChannels);
  }

  int Mean(const Node& node) {
    if (!IsImage(node) || RankOf(node.inputs[0]) != 4 ||
        *ReducedDims(node.attrs(), 4) != DimSet().set(2).set(3))
      return kNone;
    return Repeat(node, {TwinOf(node.inputs[0], 4)}, {Ints("dim", {1, 2})});
  }

  // The channels become one more dimension of the window, along which it has one element.
  int Pooling(const Node& node, int rank) {
    const Attrs& attrs = node.attrs();
    const bool adaptive = attrs.Has("output_size");
    const size_t dims = attrs.Ints(adaptive ? "output_size" : "kernel_size").size();
    if (!IsImage(node) || dims > 2 || static_cast<int>(dims) != rank - 2) return kNone;
    const Shape shape = ShapeOf(node.inputs[0]);
    const Window window = *Window::OfPooling(shape, attrs);
    const auto list = [&](int64_t Window::Dim::* field, int64_t for_channels) {
      Shape numbers;
      for (const Window::Dim& dim : absl::MakeSpan(window.dims).last(dims))
        numbers.push_back(dim.*field);
      numbers.push_back(for_channels);
      return numbers;
    };
    const Ids inputs = {TwinOf(node.inputs[0], rank)};
    if (adaptive)
      return Repeat(node, inputs, {Ints("output_size", list(&Window::Dim::out, shape[1]))});
    Shape padding = list(&Window::Dim::before, 0);
    for (const int64_t after : list(&Window::Dim::after, 0)) padding.push_back(after);
    return Repeat(node, inputs,
                  {Ints("kernel_size", list(&Window::Dim::taps, 1)),
                   Ints("stride", list(&Window::Dim::stride, 1)),
                   Ints("dilation", list(&Window::Dim::dilation, 1)), Ints("padding", padding)});
  }

  absl::flat_hash_set<int> convolving_;   // The graph's calls that have a convolution.
  absl::flat_hash_map<int, int> twins_;   // For a value that a turned op gave: its turned form.
  absl::flat_hash_map<int, int> copies_;  // The same for any other value that has been permuted.
};

}  // namespace

void PutChannelsLast(Graph& graph) { ChannelTurner::Rewrite(graph); }

}  // namespace opmux
