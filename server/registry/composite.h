// Ops that are made of other ops. All here is immutable once it is made, and thread-safe.
#pragma once

#include <mutex>

#include "kernels/core/device.h"
#include "server/registry/op_scope.h"

namespace opmux {

inline constexpr size_t kMaxBatchEntries = 65536;  // Of inputs, of ops and of outputs.
inline constexpr size_t kMaxNameBytes = 256;

absl::Status CheckNameLength(absl::string_view name);

// An op applied to named tensors, as a batch or a definition gives it.
struct NamedOp {
  absl::string_view name;
  absl::InlinedVector<absl::string_view, 3> inputs;
  absl::InlinedVector<absl::string_view, 1> outputs;
  std::vector<RawAttr> attrs;
  absl::string_view version;
  absl::string_view device;
};

// What a composite demands of an input.
struct InputType {
  absl::Status Check(const TensorType& given) const;

  std::optional<Dtype> dtype;
  std::optional<size_t> rank;
};

// A composite op as a client or a file gives it. It borrows its text.
struct Definition {
  std::string Id() const;

  absl::string_view name;
  Version version;
  std::vector<absl::string_view> inputs;
  std::vector<absl::string_view> outputs;
  std::vector<NamedOp> body;
  std::vector<std::pair<absl::string_view, Tensor>> constants;
  absl::string_view doc;
  absl::string_view deprecation;
  std::vector<InputType> input_types;  // For each input, or empty.

  // Equal only for definitions that are alike but for their constants' elements.
  std::string fingerprint;
};

// A tensor that is held once on the host, and once on each GPU that uses it.
struct Constant {
  struct Copy {
    std::mutex mutex;
    Buffer buffer;  // Guarded by `mutex`.
  };

  Tensor host;
  mutable absl::flat_hash_map<Accelerator*, std::shared_ptr<Copy>> copies;  // ConstantCopies' own.
};

// How much a batch grows by expanding ops.
struct Extent {
  void Add(const Extent& other) { *this = {ops + other.ops, words + other.words}; }
  absl::Status Check() const;

  int64_t ops = 0;
  int64_t words = 0;  // Their operands, and the entries of their attributes' lists.
};

// Its values are numbered: the inputs, then the constants, then the outputs of each op in turn.
struct Composite {
  struct Op {
    std::shared_ptr<const RegisteredOp> op;
    Attrs attrs;
    std::string device;
    std::vector<int> inputs;
  };

  bool Matches(const Definition& definition) const;

  std::vector<Constant> constants;
  std::vector<Op> body;
  std::vector<int> outputs;
  Extent extent;
  int depth = 1;
  std::vector<InputType> input_types;
  std::string fingerprint;
  std::shared_ptr<void> charge;  // Its share of the memory budget.
};

// About the memory that its Composite takes.
int64_t BytesOf(const Definition& definition);

// Checks all that does not depend on the inputs' types, fixes the versions of the body's ops, and
// copies the constants.
absl::StatusOr<std::shared_ptr<const RegisteredOp>> Compose(const Definition& definition,
                                                            const OpScope& scope, HostDevice& cpu,
                                                            std::shared_ptr<void> charge);

}  // namespace opmux
