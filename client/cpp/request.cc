#include "opmux/request.h"

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace opmux {
namespace {

v1::Op& Fill(v1::Op& added, const std::string& op, const std::vector<std::string>& inputs,
             const std::vector<std::string>& outputs, const OpAttrs& attrs) {
  added.set_op(op);
  added.mutable_inputs()->Add(inputs.begin(), inputs.end());
  added.mutable_outputs()->Add(outputs.begin(), outputs.end());
  for (const auto& [name, attr] : attrs) {
    (*added.mutable_attrs()->mutable_fields())[name] = attr.value();
  }
  return added;
}

}  // namespace

std::string DtypeName(v1::Dtype dtype) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::Dtype_Name(dtype), "DTYPE_"));
}

std::optional<v1::Dtype> DtypeFromName(const std::string& name) {
  v1::Dtype dtype = v1::DTYPE_UNSPECIFIED;
  v1::Dtype_Parse("DTYPE_" + absl::AsciiStrToUpper(name), &dtype);
  return dtype == v1::DTYPE_UNSPECIFIED ? std::nullopt : std::optional(dtype);
}

size_t DtypeSize(v1::Dtype dtype) {
  constexpr std::array<size_t, v1::Dtype_ARRAYSIZE> kSizes = {0, 4, 8, 2, 2, 1, 2, 4, 8, 1, 1};
  return v1::Dtype_IsValid(dtype) ? kSizes[dtype] : 0;
}

v1::Tensor MakeRawTensor(v1::Dtype dtype, const std::vector<int64_t>& shape, std::string data) {
  v1::Tensor tensor;
  tensor.set_dtype(dtype);
  tensor.mutable_shape()->Add(shape.begin(), shape.end());
  tensor.set_data(std::move(data));
  return tensor;
}

v1::Tensor MakeSharedTensor(v1::Dtype dtype, const std::vector<int64_t>& shape,
                            v1::SharedSpan span) {
  v1::Tensor tensor = MakeRawTensor(dtype, shape, "");
  *tensor.mutable_shared() = std::move(span);
  return tensor;
}

absl::StatusOr<v1::Tensor> TensorOf(v1::Result result) {
  if (result.has_tensor()) return std::move(*result.mutable_tensor());
  if (result.error().code() == 0) return absl::InternalError("the result is empty");
  return absl::Status(static_cast<absl::StatusCode>(result.error().code()),
                      result.error().message());
}

absl::StatusOr<v1::Tensor> OutputOf(const v1::ExecuteBatchResponse& response, int index) {
  if (index >= 0 && index < response.results_size()) return TensorOf(response.results(index));
  return absl::OutOfRangeError(
      absl::StrCat("there is no result ", index, "; the reply has ", response.results_size()));
}

OpAttr::OpAttr(const std::vector<int64_t>& list) {
  google::protobuf::ListValue& values = *value_.mutable_list_value();
  for (const int64_t number : list)
    values.add_values()->set_number_value(static_cast<double>(number));
}

void AddInput(v1::ExecuteBatchRequest& request, const std::string& name, v1::Tensor tensor) {
  tensor.set_name(name);
  *request.add_inputs() = std::move(tensor);
}

v1::Op& AddOp(v1::ExecuteBatchRequest& request, const std::string& op,
              const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
              const OpAttrs& attrs) {
  return Fill(*request.add_ops(), op, inputs, outputs, attrs);
}

v1::Op& AddOp(v1::OpDefinition& definition, const std::string& op,
              const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
              const OpAttrs& attrs) {
  return Fill(*definition.add_body(), op, inputs, outputs, attrs);
}

void AddConstant(v1::OpDefinition& definition, const std::string& name, v1::Tensor tensor) {
  tensor.set_name(name);
  *definition.add_constants() = std::move(tensor);
}

void AddOutput(v1::ExecuteBatchRequest& request, const std::string& name) {
  request.add_outputs()->set_name(name);
}

void AddOutput(v1::ExecuteBatchRequest& request, const std::string& name, v1::SharedSpan span) {
  AddOutput(request, name);
  *request.mutable_outputs()->rbegin()->mutable_shared() = std::move(span);
}

void Keep(v1::ExecuteBatchRequest& request, const std::string& name) {
  AddOutput(request, name);
  request.mutable_outputs()->rbegin()->set_keep(true);
}

v1::ExecuteBatchRequest OneOp(const std::string& op, std::vector<v1::Tensor> inputs,
                              const OpAttrs& attrs, const std::vector<std::string>& outputs) {
  v1::ExecuteBatchRequest request;
  std::vector<std::string> names;
  for (v1::Tensor& input : inputs) {
    names.push_back("x" + std::to_string(names.size()));
    AddInput(request, names.back(), std::move(input));
  }
  AddOp(request, op, names, outputs, attrs);
  return request;
}

}  // namespace opmux
