// Builds a Batch from strings.
#pragma once

#include <deque>
#include <memory>
#include <string>

#include "server/graph/batch.h"
#include "tests/support/values.h"

namespace opmux::test {

using Names = std::vector<std::string>;
using RawAttrs = std::vector<RawAttr>;

inline std::vector<double> List(ShapeView numbers) { return {numbers.begin(), numbers.end()}; }

class BatchBuilder {
 public:
  BatchBuilder() { batch.text = text_; }

  BatchBuilder& Input(const std::string& name, const Values& values) {
    return Input(name, values.Pack());
  }
  BatchBuilder& Input(const std::string& name, absl::StatusOr<Tensor> tensor) {
    batch.inputs.push_back({Keep(name), std::move(tensor)});
    return *this;
  }
  BatchBuilder& Op(const std::string& name, const Names& inputs, const Names& outputs,
                   RawAttrs attrs = {}) {
    Batch::Op& op = batch.ops.emplace_back();
    op.name = Keep(name);
    for (const std::string& input : inputs) op.inputs.push_back(Keep(input));
    for (const std::string& output : outputs) op.outputs.push_back(Keep(output));
    op.attrs = std::move(attrs);
    return *this;
  }
  BatchBuilder& Outputs(const Names& names) {
    for (const std::string& name : names) batch.outputs.push_back({Keep(name)});
    return *this;
  }

  Batch batch = {.explain = true};

 private:
  absl::string_view Keep(const std::string& text) { return text_->emplace_back(text); }

  std::shared_ptr<std::deque<std::string>> text_ = std::make_shared<std::deque<std::string>>();
};

}  // namespace opmux::test
