// What one version of an op is, whatever device runs it. Immutable once registered.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/core/attrs.h"
#include "kernels/core/tensor.h"
#include "kernels/core/version.h"

namespace opmux {

enum class OpKind : uint8_t {
  kGeneral,      // Runs as a Kernel of its own.
  kElementwise,  // Broadcasts, and runs as an instruction of a Program.
  kView,         // Its output is its first input's bytes under another shape.
  kPlanning,     // Settled while the graph is built, so it has no kernel.
};

enum class Complexity : uint8_t { kSimple, kModerate, kComplex, kAdvanced };

absl::string_view Name(Complexity complexity);

// The time that a unit of work is taken to need until it has been measured.
double PriorSeconds(Complexity complexity);

struct ArgDef {
  std::string name;
  bool optional = false;
  bool variadic = false;  // One or more. Last argument only.
  DtypeSet own_dtypes;    // For a condition or an index. Empty: it has the op's dtype.
};

// One application of an op, as its rules see it. The number of inputs, their dtypes and the
// attributes have been checked.
struct OpCall {
  const Shape& shape(size_t input) const { return inputs[input]->shape; }

  absl::Span<const TensorType* const> inputs;
  const Attrs& attrs;
  Dtype dtype;
};

using OutputTypes = absl::InlinedVector<TensorType, 2>;
using ShapeRule = std::function<absl::StatusOr<OutputTypes>(const OpCall&)>;

// Says whether an op keeps apart the indices of dimension `dim` of its outputs, which have that
// rank. If so, it gives for each input the dimension that runs along with it, or broadcasts; or
// kNoRows if every index reads all of that input.
inline constexpr int kNoRows = -1;
using RowDims = absl::InlinedVector<int, 4>;
using RowRule = std::optional<RowDims> (*)(const OpCall&, int dim, int rank);

// The rule of an elementwise op with that result dtype.
absl::StatusOr<OutputTypes> BroadcastTo(Dtype dtype, const OpCall& call);

struct OpDef {
  // "add@1.0.0".
  std::string Id() const;

  // What devices call the formulas of an elementwise op, in the order of its string attribute's
  // choices: "gelu", "gelu:tanh".
  std::vector<std::string> VariantNames() const;

  std::string name;
  Version version;
  std::string category;
  std::string doc;
  OpKind kind = OpKind::kGeneral;
  std::vector<ArgDef> inputs;
  std::vector<ArgDef> outputs;
  std::vector<AttrDef> attrs;
  DtypeSet dtypes;
  DtypeSet fallible_dtypes;  // On these an elementwise op can fail on its data, so is not fused.
  ShapeRule shape_rule;
  RowRule row_rule = nullptr;  // Without one, calls that use the op are not stacked.
  Complexity complexity = Complexity::kSimple;

  // Units of work for each output element. Unset: the work is the largest tensor's element count.
  std::function<double(const OpCall&)> work_per_output;

  bool commutative = false;
  bool associative = false;
  std::string deprecation;
  std::optional<Version> replaces_from;  // For a model: updates have replaced these up to itself.
};

struct Signature {
  Dtype dtype;  // Selects the kernel.
  OutputTypes outputs;
  double work;
};

absl::Status CheckArity(const OpDef& op, size_t given, size_t outputs);

// Checks an application of `op` that passed CheckArity, and finds what it gives. Kernels trust the
// result.
absl::StatusOr<Signature> Infer(const OpDef& op, absl::Span<const TensorType* const> inputs,
                                const Attrs& attrs);

}  // namespace opmux
