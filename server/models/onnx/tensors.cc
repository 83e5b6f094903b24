#include "server/models/onnx/tensors.h"

#include <cstring>

#include "absl/strings/numbers.h"
#include "kernels/core/status.h"

namespace opmux::onnx {
namespace {

absl::Status WrongSize(const TensorType& type, uint64_t bytes) {
  return Invalid("its shape ", ToString(type.shape), " of ", Name(type.dtype), " takes ",
                 type.bytes(), " bytes, but it has ", bytes);
}

absl::StatusOr<ExternalData> Locate(const v1::Tensor& proto, const TensorType& type) {
  constexpr size_t kLongestPath = 4096;
  ExternalData data = {.bytes = type.bytes()};
  uint64_t length = data.bytes;
  for (const v1::Tensor::Entry& entry : proto.external_data()) {
    if (entry.key() == "location") data.location = entry.value();
    if (entry.key() != "offset" && entry.key() != "length") continue;
    uint64_t& number = entry.key() == "offset" ? data.offset : length;
    if (!absl::SimpleAtoi(entry.value(), &number) || number > uint64_t{1} << 62) {
      return Invalid("its external data has the ", entry.key(), " ", QuoteBytes(entry.value()));
    }
  }
  if (data.location.empty() || data.location.size() > kLongestPath) {
    return Invalid("its external data has no usable location");
  }
  if (length != static_cast<uint64_t>(data.bytes)) return WrongSize(type, length);
  return data;
}

// A list's entries are at least as wide as the elements. It holds halves as their bits.
template <class T>
absl::StatusOr<Tensor> FromList(google::protobuf::RepeatedField<T>& list, const TensorType& type,
                                WeightStore& store) {
  const int64_t width = SizeOf(type.dtype);
  if (list.size() != type.elements()) return WrongSize(type, list.size() * width);
  OPMUX_ASSIGN_OR_RETURN(Tensor tensor, store.Allocate(type));
  for (int i = 0; i < list.size(); ++i)
    std::memcpy(tensor.buffer.get() + i * width, &list[i], width);
  list.Clear();
  return tensor;
}

}  // namespace

std::optional<Dtype> DtypeOf(int64_t element_type) {
  using enum Dtype;
  constexpr std::array<std::pair<int, Dtype>, 10> kCodes = {{{1, kF32},
                                                             {2, kU8},
                                                             {3, kI8},
                                                             {5, kI16},
                                                             {6, kI32},
                                                             {7, kI64},
                                                             {9, kBool},
                                                             {10, kF16},
                                                             {11, kF64},
                                                             {16, kBF16}}};
  for (const auto& [code, dtype] : kCodes) {
    if (code == element_type) return dtype;
  }
  return std::nullopt;
}

std::string NameOfType(int64_t element_type) {
  constexpr std::array<std::pair<int, const char*>, 10> kNames = {{{4, "uint16"},
                                                                   {8, "string"},
                                                                   {12, "uint32"},
                                                                   {13, "uint64"},
                                                                   {14, "complex64"},
                                                                   {15, "complex128"},
                                                                   {21, "uint4"},
                                                                   {22, "int4"},
                                                                   {23, "float4"},
                                                                   {24, "float8"}}};
  if (element_type >= 17 && element_type <= 20) return "float8";
  for (const auto& [code, name] : kNames) {
    if (code == element_type) return name;
  }
  return absl::StrCat("number ", element_type);
}

absl::StatusOr<Tensor> TakeTensor(v1::Tensor& proto, WeightStore& store,
                                  std::vector<ExternalData>& external_data) {
  OPMUX_RETURN_IF_ERROR(CheckShape(proto.dims()));
  const TensorType type = {*DtypeOf(proto.data_type()), {proto.dims().begin(), proto.dims().end()}};
  if (proto.data_location() == 1) {
    OPMUX_ASSIGN_OR_RETURN(ExternalData data, Locate(proto, type));
    OPMUX_ASSIGN_OR_RETURN(Tensor tensor, store.Allocate(type));
    data.destination = tensor.buffer.get();
    if (data.bytes > 0) external_data.push_back(std::move(data));
    proto.clear_external_data();
    return tensor;
  }
  if (!proto.raw_data().empty()) {
    if (std::ssize(proto.raw_data()) != type.bytes())
      return WrongSize(type, proto.raw_data().size());
    const auto bytes = std::make_shared<std::string>();
    bytes->swap(*proto.mutable_raw_data());
    return store.Adopt({type, Buffer(bytes, reinterpret_cast<std::byte*>(bytes->data()))});
  }
  if (type.dtype == Dtype::kF32) return FromList(*proto.mutable_float_data(), type, store);
  if (type.dtype == Dtype::kF64) return FromList(*proto.mutable_double_data(), type, store);
  if (type.dtype == Dtype::kI64) return FromList(*proto.mutable_int64_data(), type, store);
  return FromList(*proto.mutable_int32_data(), type, store);
}

}  // namespace opmux::onnx
