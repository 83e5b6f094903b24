// What a request asks to have computed, free of any wire format. Everything here borrows its text.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "kernels/core/attrs.h"
#include "kernels/core/status.h"
#include "kernels/core/tensor.h"
#include "kernels/core/version.h"
#include "server/graph/declared_type.h"

namespace opmux {

// An op applied to named tensors.
struct NamedOp {
  absl::string_view name;
  absl::InlinedVector<absl::string_view, 3> inputs;
  absl::InlinedVector<absl::string_view, 1> outputs;
  std::vector<RawAttr> attrs;
  absl::string_view version;
  absl::string_view device;
  // These two are for a definition's body.
  std::vector<std::pair<absl::string_view, absl::string_view>> attr_tensors;
  absl::string_view label;
};

// A composite op as a client or a file describes it.
struct Definition {
  // How an error message refers to it.
  std::string Id() const {
    return absl::StrCat("the definition of ", Quote(name), " at ", version.ToString());
  }

  absl::string_view name;
  Version version;
  std::vector<absl::string_view> inputs;
  std::vector<absl::string_view> outputs;
  std::vector<NamedOp> body;
  std::vector<std::pair<absl::string_view, Tensor>> constants;
  absl::string_view doc;
  absl::string_view deprecation;
  std::vector<DeclaredType> input_types;  // One for each input, or none.
  std::vector<DeclaredType> output_types;

  // Equal only for definitions that differ in nothing but their constants' elements.
  std::string fingerprint;
};

enum class Destination : uint8_t { kReply, kShared, kKept };

// The part of a request that its plan follows from. The rest is its Payload.
struct Batch {
  using Op = NamedOp;
  struct Input {
    absl::string_view name;
    // An error fails only the results that depend on this input. If the tensor has no buffer, its
    // elements are in the Payload.
    absl::StatusOr<Tensor> tensor;
    bool shared = false;
  };
  struct Output {
    absl::string_view name;
    Destination destination = Destination::kReply;

    // These describe the span of an output that goes to shared memory.
    absl::Status fault;
    uint64_t room = 0;
    int misalignment = 0;  // The span's offset, modulo 8.
  };

  // Whether it changes anything that a later batch of its stream could read.
  bool Mutates() const {
    const auto elsewhere = [](const Output& out) { return out.destination != Destination::kReply; };
    return !release.empty() || std::ranges::any_of(outputs, elsewhere);
  }

  std::shared_ptr<const void> text;  // Owns what the views here, and in an Outcome, refer to.
  std::vector<Input> inputs;
  std::vector<Op> ops;
  std::vector<Output> outputs;
  std::vector<Definition> definitions;
  std::vector<absl::string_view> release;
  absl::string_view device;
  int priority = 0;
  bool fast = false;
  bool explain = false;
  bool flush = false;
  bool readable = false;
  bool resume = false;
};

}  // namespace opmux
