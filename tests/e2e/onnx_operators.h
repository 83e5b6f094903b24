// ONNX operators in terms of opmux's ops. Every computation is a call to the daemon; only constants
// and shapes are made here.
#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <map>
#include <optional>

#include "opmux/client.h"
#include "tests/support/values.h"

namespace opmux::test {

// Thrown for a case that opmux, by its own rules, does not run.
struct LeftOut {
  std::string reason;
};

Dtype DtypeFromOnnx(int type);

// `declared` is the graph's type for it, which differs for bf16.
Values FromOnnx(const onnx::TensorProto& tensor, int declared);

struct OnnxNode {
  bool Has(size_t input) const { return input < inputs.size() && inputs[input].has_value(); }
  const Values& operator[](size_t input) const {
    return inputs.at(input).value();
  }  // NOLINT(bugprone-unchecked-optional-access)

  const onnx::AttributeProto* Attr(const std::string& name) const;
  int64_t Int(const std::string& name, int64_t absent) const;
  double Float(const std::string& name, double absent) const;
  std::string String(const std::string& name, const std::string& absent) const;

  // From that attribute, or else from that input.
  std::vector<int64_t> Ints(const std::string& name, size_t input) const;

  std::vector<Values> RunAll(const std::string& op, const std::vector<Values>& operands,
                             const OpAttrs& attrs, const std::vector<std::string>& outputs) const;
  Values Run(const std::string& op, const std::vector<Values>& operands,
             const OpAttrs& attrs = {}) const {
    return RunAll(op, operands, attrs, {"y"})[0];
  }

  const Client& client;
  const onnx::NodeProto& proto;
  std::vector<std::optional<Values>> inputs;
};

using OnnxOperators = std::map<std::string, std::function<std::vector<Values>(const OnnxNode&)>>;

OnnxOperators MakeOnnxOperators();

}  // namespace opmux::test
