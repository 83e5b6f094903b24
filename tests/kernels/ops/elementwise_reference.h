// What each elementwise op must give, and how closely. One table drives the conformance suite and
// the sweep over every f32.
#pragma once

#include "tests/support/batch_builder.h"

namespace opmux::test {

enum class Bound : uint8_t {
  kRounded,     // Correctly rounded.
  kMath,        // f32: 2 ULP. f64: 1 ULP.
  kTanh,        // 2 ULP.
  kSigmoid,     // 8 ULP.
  kActivation,  // 8 ULP, or 4 epsilon * max(1, |x|).
  kOperands,    // 2 epsilon of the largest of the operands and the result.
};

struct Reference {
  // The error that is allowed. For f16 and bf16 it is at most 1 ULP, or that absolute bound. On
  // a GPU, activations get 32 ULP and functions what OpenCL 1.2 allows, which is no less than CUDA.
  Real Allowed(Dtype dtype, Real exact, Real largest_operand, bool gpu = false) const;

  std::string op;
  Bound bound;
  Real (*exact)(Real a, Real b, Real c);
  double (*quick)(double a, double b, double c);  // The same, which is enough for f32.

  // Where `exact`, wrapped, is not right for integers.
  __int128_t (*integer)(__int128_t a, __int128_t b) = nullptr;

  RawAttrs attrs;
};

// Every elementwise op but cast, some with several sets of attributes.
const std::vector<Reference>& References();

Real ReferenceCast(Real value, Dtype from, Dtype to);

// The bound of ACCURACY_FAST.
inline Real AllowedWhenFast(Real exact) { return std::max(1e-3L * std::abs(exact), 1e-5L); }

}  // namespace opmux::test
