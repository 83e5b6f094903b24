// The table of ONNX's operators. Each is a short function that adds our ops to the graph.
#pragma once

#include <functional>
#include <map>

#include "absl/strings/str_split.h"
#include "server/models/onnx/lowering.h"

namespace opmux::onnx {

struct Results : std::vector<Value> {
  using vector::vector;
  Results(const Value& only) : vector{only} {}  // NOLINT(google-explicit-constructor)
};

struct Operator {
  std::function<Results(Node&)> lower;
  size_t inputs = 0;                          // The most that it takes.
  std::vector<absl::string_view> attributes;  // All that `lower` heeds, or may ignore.
  bool in_f32 = false;  // It takes several ops, so halves are widened for it and rounded once.
  int64_t first_opset = 1;
};

class OperatorTable {
 public:
  static constexpr size_t kAny = kMaxBatchEntries;

  // `attributes` has their names, with spaces between them.
  Operator& Add(const char* type, size_t inputs, const char* attributes,
                std::function<Results(Node&)> lower) {
    return operators_[type] = {std::move(lower), inputs,
                               absl::StrSplit(attributes, ' ', absl::SkipEmpty())};
  }
  Operator& AddInF32(const char* type, size_t inputs, const char* attributes,
                     std::function<Results(Node&)> lower) {
    Operator& added = Add(type, inputs, attributes, std::move(lower));
    added.in_f32 = true;
    return added;
  }

  // In the order of the alphabet.
  std::vector<absl::string_view> Types() const {
    std::vector<absl::string_view> types;
    for (const auto& [type, op] : operators_) types.push_back(type);
    return types;
  }

  // Null if opmux lacks it.
  const Operator* Find(absl::string_view type) const {
    const auto found = operators_.find(type);
    return found == operators_.end() ? nullptr : &found->second;
  }

 private:
  std::map<absl::string_view, Operator> operators_;
};

void AddElementwise(OperatorTable& table);
void AddReductions(OperatorTable& table);
void AddLayout(OperatorTable& table);
void AddIndexing(OperatorTable& table);
void AddEinsum(OperatorTable& table);
void AddNetwork(OperatorTable& table);
void AddWindows(OperatorTable& table);
void AddSequences(OperatorTable& table);
void AddResampling(OperatorTable& table);

const OperatorTable& AllOperators();

}  // namespace opmux::onnx
