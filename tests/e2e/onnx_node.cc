#include <algorithm>
#include <stdexcept>

#include "tests/e2e/onnx_operators.h"
#include "tests/e2e/wire_values.h"

namespace opmux::test {

Dtype DtypeFromOnnx(int type) {
  using T = onnx::TensorProto;
  constexpr std::array<int, kAllDtypes.size()> kTypes = {
      T::FLOAT, T::DOUBLE, T::FLOAT16, T::BFLOAT16, T::INT8,
      T::INT16, T::INT32,  T::INT64,   T::UINT8,    T::BOOL};
  const auto* found = std::ranges::find(kTypes, type);
  if (found == kTypes.end()) throw LeftOut{"It uses u16, u32, u64 or strings, which opmux lacks."};
  return kAllDtypes[found - kTypes.begin()];
}

Values FromOnnx(const onnx::TensorProto& tensor, int declared) {
  const TensorType type = {DtypeFromOnnx(declared), {tensor.dims().begin(), tensor.dims().end()}};
  if (tensor.has_raw_data()) return Values::Unpack({type, Borrow(tensor.raw_data().data())});
  Values result = {type.dtype, type.shape};
  std::ranges::copy(tensor.float_data(), std::back_inserter(result.values));
  std::ranges::copy(tensor.double_data(), std::back_inserter(result.values));
  std::ranges::copy(tensor.int32_data(), std::back_inserter(result.values));
  std::ranges::copy(tensor.int64_data(), std::back_inserter(result.values));
  return result;
}

const onnx::AttributeProto* OnnxNode::Attr(const std::string& name) const {
  const auto found = std::ranges::find(proto.attribute(), name, &onnx::AttributeProto::name);
  return found == proto.attribute().end() ? nullptr : &*found;
}

int64_t OnnxNode::Int(const std::string& name, int64_t absent) const {
  return Attr(name) != nullptr ? Attr(name)->i() : absent;
}

double OnnxNode::Float(const std::string& name, double absent) const {
  return Attr(name) != nullptr ? Attr(name)->f() : absent;
}

std::string OnnxNode::String(const std::string& name, const std::string& absent) const {
  return Attr(name) != nullptr ? Attr(name)->s() : absent;
}

std::vector<int64_t> OnnxNode::Ints(const std::string& name, size_t input) const {
  if (Attr(name) != nullptr) return {Attr(name)->ints().begin(), Attr(name)->ints().end()};
  if (!Has(input)) return {};
  return {(*this)[input].values.begin(), (*this)[input].values.end()};
}

std::vector<Values> OnnxNode::RunAll(const std::string& op, const std::vector<Values>& operands,
                                     const OpAttrs& attrs,
                                     const std::vector<std::string>& outputs) const {
  std::vector<v1::Tensor> tensors;
  std::ranges::transform(operands, std::back_inserter(tensors), ToWire);
  const v1::ExecuteBatchResponse response =
      client.Execute(OneOp(op, tensors, attrs, outputs)).value();
  std::vector<Values> results;
  for (const v1::Result& result : response.results()) {
    if (result.has_error()) throw std::runtime_error(result.error().message());
    results.push_back(FromWire(result.tensor()));
  }
  return results;
}

}  // namespace opmux::test
