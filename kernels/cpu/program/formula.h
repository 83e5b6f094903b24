// Lets a kernel write an elementwise expression over broadcast arrays, then store or reduce it in
// one pass. A formula is used once, on one thread.
#pragma once

#include <initializer_list>

#include "kernels/cpu/program/fold.h"

namespace opmux::cpu {

// A dense tensor whose shape someone else keeps.
struct Array {
  static Array Of(const TensorRef& tensor) { return {tensor.dtype(), tensor.shape(), tensor.data}; }

  Dtype dtype;
  ShapeView shape;
  std::byte* data;
};

class Formula {
 public:
  using Value = Tape::Value;

  // Every array broadcasts to `shape`.
  Formula(const Loops& loops, ShapeView shape) : tape_(loops), shape_(shape) {}
  Formula(const Formula&) = delete;
  Formula& operator=(const Formula&) = delete;

  Value Load(const Array& array, Dtype as);
  Value Constant(double value, Dtype dtype);

  // The row-major position among `dims`, as an i32 or i64.
  Value Position(DimSet dims, Dtype dtype);

  // Applies a body, in the dtype of the last operand.
  Value operator()(absl::string_view body, std::initializer_list<Value> operands);
  Value operator()(absl::string_view body, std::initializer_list<Value> operands, Dtype dtype,
                   Dtype result);
  Value Cast(Value value, Dtype dtype) { return tape_.Cast(value, dtype); }

  // Casts to the array's dtype. The array has the formula's shape.
  void Store(Value value, const Array& to, RunContext& context) &&;

  // Writes results of the value's compute dtype. `scratch` has FoldScratchBytes.
  void Reduce(Value value, Fold fold, DimSet dims, std::byte* out, Scratch scratch,
              RunContext& context) &&;

 private:
  struct Input {
    Dtype dtype;
    const std::byte* data;
    int64_t elements;
    Shape strides;
  };
  using Sources = absl::InlinedVector<Source, 6>;
  static constexpr size_t kMostConstants = 4;

  Value Add(Input input);
  Sources SourcesInOrder(absl::Span<const int> order) const;

  Tape tape_;
  ShapeView shape_;
  absl::InlinedVector<Input, 6> inputs_;
  std::array<double, kMostConstants> constants_;
  size_t constant_count_ = 0;
};

}  // namespace opmux::cpu
