// Helps to fill in requests and to read results.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "opmux/v1/opmux.pb.h"

namespace opmux {

// "f32", "bool".
std::string DtypeName(v1::Dtype dtype);
std::optional<v1::Dtype> DtypeFromName(const std::string& name);

// In bytes; 0 for an unknown dtype.
size_t DtypeSize(v1::Dtype dtype);

template <class T>
constexpr v1::Dtype DtypeOf() {
  if constexpr (std::is_same_v<T, float>) {
    return v1::DTYPE_F32;
  } else if constexpr (std::is_same_v<T, double>) {
    return v1::DTYPE_F64;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return v1::DTYPE_U8;
  } else {
    static_assert(std::is_integral_v<T> && std::is_signed_v<T>, "use MakeRawTensor for this type");
    if (sizeof(T) <= 2) return sizeof(T) == 1 ? v1::DTYPE_I8 : v1::DTYPE_I16;
    return sizeof(T) == 4 ? v1::DTYPE_I32 : v1::DTYPE_I64;
  }
}

// For any dtype. `data` is little-endian and row-major.
v1::Tensor MakeRawTensor(v1::Dtype dtype, const std::vector<int64_t>& shape, std::string data);

v1::Tensor MakeSharedTensor(v1::Dtype dtype, const std::vector<int64_t>& shape,
                            v1::SharedSpan span);

template <class T>
v1::Tensor MakeTensor(const std::vector<T>& values, const std::vector<int64_t>& shape) {
  const auto* bytes = reinterpret_cast<const char*>(values.data());
  return MakeRawTensor(DtypeOf<T>(), shape, {bytes, bytes + values.size() * sizeof(T)});
}

// Of rank 1.
template <class T>
v1::Tensor MakeTensor(const std::vector<T>& values) {
  return MakeTensor(values, {static_cast<int64_t>(values.size())});
}

// Of rank 0.
template <class T>
v1::Tensor MakeScalar(T value) {
  return MakeTensor(std::vector<T>{value}, {});
}

// The elements, from data or from a readable result. T must be the tensor's own type.
template <class T>
absl::StatusOr<std::vector<T>> ValuesOf(const v1::Tensor& tensor) {
  if (tensor.dtype() != DtypeOf<T>()) {
    return absl::InvalidArgumentError("the tensor is " + DtypeName(tensor.dtype()) + ", not " +
                                      DtypeName(DtypeOf<T>()));
  }
  if (!tensor.floats().empty())
    return std::vector<T>(tensor.floats().begin(), tensor.floats().end());
  if (tensor.data().empty()) return std::vector<T>(tensor.ints().begin(), tensor.ints().end());
  std::vector<T> values(tensor.data().size() / sizeof(T));
  std::memcpy(values.data(), tensor.data().data(), values.size() * sizeof(T));
  return values;
}

// The result's tensor, or its error.
absl::StatusOr<v1::Tensor> TensorOf(v1::Result result);

// Likewise for the result at an index, such as BatchBuilder::Output returns. It copies the tensor.
absl::StatusOr<v1::Tensor> OutputOf(const v1::ExecuteBatchResponse& response, int index);

template <class T>
absl::StatusOr<std::vector<T>> OutputValues(const v1::ExecuteBatchResponse& response, int index) {
  const absl::StatusOr<v1::Tensor> tensor = OutputOf(response, index);
  if (!tensor.ok()) return tensor.status();
  return ValuesOf<T>(*tensor);
}

// A number, a bool, a string or a list of integers, as in {{"dim", 1}, {"shape", {2, 3}}}.
class OpAttr {
 public:
  // NOLINTBEGIN(google-explicit-constructor): they are there to convert.
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  OpAttr(Number number) {
    value_.set_number_value(static_cast<double>(number));
  }
  OpAttr(bool flag) { value_.set_bool_value(flag); }
  OpAttr(const char* text) { value_.set_string_value(text); }
  OpAttr(const std::string& text) { value_.set_string_value(text); }
  OpAttr(const std::vector<int64_t>& list);
  OpAttr(std::initializer_list<int64_t> list) : OpAttr(std::vector(list)) {}
  OpAttr(google::protobuf::Value value) : value_(std::move(value)) {}
  // NOLINTEND(google-explicit-constructor)

  const google::protobuf::Value& value() const { return value_; }

 private:
  google::protobuf::Value value_;
};

using OpAttrs = std::map<std::string, OpAttr>;

void AddInput(v1::ExecuteBatchRequest& request, const std::string& name, v1::Tensor tensor);

v1::Op& AddOp(v1::ExecuteBatchRequest& request, const std::string& op,
              const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
              const OpAttrs& attrs = {});

// Likewise, to the body of a composite.
v1::Op& AddOp(v1::OpDefinition& definition, const std::string& op,
              const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
              const OpAttrs& attrs = {});

void AddConstant(v1::OpDefinition& definition, const std::string& name, v1::Tensor tensor);

// Asks for a tensor in the response, in shared memory, or kept on the stream under its name.
void AddOutput(v1::ExecuteBatchRequest& request, const std::string& name);
void AddOutput(v1::ExecuteBatchRequest& request, const std::string& name, v1::SharedSpan span);
void Keep(v1::ExecuteBatchRequest& request, const std::string& name);

// A batch of one op. Its inputs are named "x0", "x1" and so on.
v1::ExecuteBatchRequest OneOp(const std::string& op, std::vector<v1::Tensor> inputs,
                              const OpAttrs& attrs = {},
                              const std::vector<std::string>& outputs = {"y"});

}  // namespace opmux
