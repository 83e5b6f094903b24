// The GPU's code for each elementwise op. docs/adding-an-op.md shows how to add one.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"

namespace opmux::gpu {

// Statements that set `y` from the operands a, b and c. T is the compute type, and for integers U
// is its unsigned twin, in which arithmetic wraps. Either text is empty if the op lacks those
// dtypes.
struct Expression {
  std::string for_floats;
  std::string for_integers;       // Also used for bool.
  const char* failure = nullptr;  // What it means when the integer text sets `failed`.
};

// By op name; "gelu:tanh" is gelu with that choice.
const absl::flat_hash_map<std::string, Expression>& Expressions();

}  // namespace opmux::gpu
