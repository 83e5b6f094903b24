// Lets an operator be written as arithmetic: `x * Tanh(x)` adds two ops to the graph.
//
// So that such code reads straight, failures here are exceptions. lowering.cc turns each into a
// fault of the node.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "kernels/core/status.h"
#include "server/graph/expander.h"

namespace opmux::onnx {

struct Refusal {
  absl::Status status;
};

// An op has failed, and the graph has its fault.
struct Faulted {
  int fault;
};

template <class... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  throw Refusal{Invalid(parts...)};
}

template <class... Parts>
[[noreturn]] void Lack(const Parts&... parts) {
  throw Refusal{absl::UnimplementedError(absl::StrCat("opmux lacks ", parts...))};
}

inline int64_t Bounded(int64_t number) { return std::clamp(number, -kMaxElements, kMaxElements); }

// The product of sizes. It fails if one is negative, or the product too large.
int64_t Product(ShapeView sizes);

// An attribute of one of our ops.
struct Arg : RawAttr {
  Arg(const char* key, bool given) : RawAttr{key, given} {}
  Arg(const char* key, const char* given) : RawAttr{key, std::string(given)} {}
  Arg(const char* key, const Shape& given)
      : RawAttr{key, std::vector<double>(given.begin(), given.end())} {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Arg(const char* key, Number given) : RawAttr{key, static_cast<double>(given)} {}
};
using Args = std::vector<Arg>;

using BuiltIns = absl::flat_hash_map<absl::string_view, std::shared_ptr<const RegisteredOp>>;

class Emitter;

// A tensor of the graph. One that was default-constructed is false, and stands for none.
class Value {
 public:
  Value() = default;
  Value(Emitter& emitter, int id, TensorType type)
      : emitter_(&emitter), id_(id), type_(std::move(type)) {}

  explicit operator bool() const { return emitter_ != nullptr; }
  Emitter& emitter() const { return *emitter_; }
  int id() const { return id_; }
  Dtype dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t elements() const { return type_.elements(); }
  int rank() const { return static_cast<int>(shape().size()); }

  // These count a negative axis from the end, and fail if there is no such axis.
  int axis(int64_t given) const;
  int64_t dim(int64_t given) const { return shape()[axis(given)]; }

  // The product of the sizes from `first` to before `end`.
  int64_t Span(int first, int end) const {
    return Elements(ShapeView(shape()).subspan(first, end - first));
  }

  // Its elements, which must be known while planning. Integers are Bounded.
  std::vector<double> ReadFloats() const;
  Shape ReadInts() const;
  double ReadFloat() const;  // It has one element.
  int64_t ReadInt() const;
  bool is_constant() const;

  // Each of these adds no op if that would change nothing.
  Value operator()(const char* op, const Args& attrs = {}) const;
  Value To(Dtype dtype) const;
  Value Widened() const { return kHalves.contains(dtype()) ? To(Dtype::kF32) : *this; }
  Value Reshape(const Shape& shape) const;
  Value Expand(const Shape& shape) const;
  Value Permute(const Shape& order) const;
  Value Slice(int64_t along, int64_t start, int64_t end, int64_t step = 1) const;
  Value Unsqueeze(int64_t place) const { return (*this)("unsqueeze", {{"dim", place}}); }
  Value At(int64_t along, int64_t index) const;  // Without that dimension.
  Value MoveAxis(int from, int to) const;

  // A vector as a tensor of that rank, with its elements along that axis.
  Value Along(int along, int rank) const;

  // A scalar that ops take beside this value.
  Value Like(double number) const;

 private:
  Tensor Read() const;

  Emitter* emitter_ = nullptr;
  int id_ = kNone;
  TensorType type_;
};

// Adds ops and constants to the graph, for one node of the model.
class Emitter {
 public:
  Emitter(Expander& expander, const BuiltIns& built_ins, Graph::Node like)
      : expander_(expander), built_ins_(built_ins), like_(std::move(like)) {}

  Expander& expander() const { return expander_; }
  Value Wrap(int id) { return {*this, id, expander_.graph().values[id].type}; }

  // Inputs that are false are left out.
  std::vector<Value> Apply(const char* op, absl::Span<const Value> inputs, const Args& attrs);

  Value Scalar(double number, Dtype dtype);
  Value Floats(absl::Span<const double> numbers, Dtype dtype);
  Value Integers(absl::Span<const int64_t> numbers);
  Value Arange(int64_t count);  // As i64.

  // Gives what `derive` gives. That must take no size from the model's inputs, so whatever it
  // computes from weights alone is the same for every call, and is computed once.
  Value FromWeights(absl::FunctionRef<Value()> derive);

  // Fails unless a list of that many numbers is small enough to be a constant of the plan.
  void CheckRoomFor(int64_t numbers) const;

 private:
  Value Add(Tensor tensor);

  Expander& expander_;
  const BuiltIns& built_ins_;
  Graph::Node like_;
};

Value Op(const char* op, const std::vector<Value>& inputs, const Args& attrs = {});
inline Value Where(const Value& condition, const Value& a, const Value& b) {
  return Op("where", {condition, a, b});
}

// Either operand may be a number.
#define OPMUX_BINARY(symbol, op)                                                            \
  inline Value operator symbol(const Value& a, const Value& b) { return Op(op, {a, b}); }   \
  inline Value operator symbol(const Value& a, double b) { return Op(op, {a, a.Like(b)}); } \
  inline Value operator symbol(double a, const Value& b) { return Op(op, {b.Like(a), b}); }
OPMUX_BINARY(+, "add")
OPMUX_BINARY(-, "sub")
OPMUX_BINARY(*, "mul")
OPMUX_BINARY(/, "div")
OPMUX_BINARY(<, "lt")
OPMUX_BINARY(>, "gt")
OPMUX_BINARY(<=, "le")
OPMUX_BINARY(>=, "ge")
OPMUX_BINARY(&, "logical_and")
#undef OPMUX_BINARY

// x's slices at those indices, whose shape takes the place of the axis. None may be negative.
Value Take(const Value& x, int along, const Value& indices);

// As i64, with negative indices counted from `size`.
Value FromStart(const Value& indices, int64_t size);

// Unlike our op, it keeps the digits of a result near 0, as ONNX demands.
Value LogSoftmax(const Value& x, int axis);

// Reads a transposed operand where it lies.
Value Matmul(Value a, Value b, bool transpose_a = false, bool transpose_b = false);

}  // namespace opmux::onnx
