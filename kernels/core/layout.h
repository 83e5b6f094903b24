// Where the elements of an op's result come from, for the kernels of every device. The calls have
// passed Infer. Offsets and strides count elements.
#pragma once

#include "kernels/core/geometry.h"
#include "kernels/core/kernel.h"
#include "kernels/core/walk.h"

namespace opmux {

// The `dim` attribute, for the first input.
inline int DimOf(const KernelCall& call) {
  return *ResolveDim(call.attrs->Int("dim"), call.inputs[0].shape().size());
}

// A part of a tensor, in some order.
struct Strided {
  int64_t offset = 0;
  Walk walk;
};

// The elements of the input that these ops give.
Strided Permuted(const KernelCall& call);
Strided Flipped(const KernelCall& call);
Strided Expanded(const KernelCall& call);
Strided Sliced(const KernelCall& call);

// The elements that pad keeps: where they are in its input, and in its output.
struct Padding {
  static Padding Of(const KernelCall& call);

  int64_t kept;
  Strided from;
  Strided to;
};

// For cat and stack: where `input` goes in the output, after inputs with `before` elements in all.
Strided Joined(const KernelCall& call, const TensorRef& input, int64_t before);

// A scatter, as the lines of src along its dimension. src has elements.
struct Scattering {
  enum Reduce : uint8_t { kReplace, kSum, kProd, kMax, kMin };
  static constexpr std::array kReduceNames = {"replace", "sum", "prod", "amax", "amin"};

  struct Lines {
    Walk starts;
    int64_t stride;
  };

  static Scattering Of(const KernelCall& call);

  Reduce reduce;
  int64_t lines;
  int64_t length;
  int64_t size;  // Of the output's dimension, which the indices must stay below.
  Lines y;
  Lines index;
  Lines src;
};

// Of matmul, or of linear. Where b has no batch, a's is folded into its rows.
MatmulShape ProductShape(const KernelCall& call, bool linear);

// What an index op says about the first index that is not below `size`.
absl::Status IndexOutOfRange(int64_t index, int64_t position, int64_t size);

// What elementwise ops say about the integers that they fail on.
inline constexpr const char* kDividedByZero = "an integer is divided by zero";
inline constexpr const char* kNegativePower =
    "an integer is raised to a negative power; cast it to a float first";

}  // namespace opmux
