#include "server/rpc/decode.h"

#include <algorithm>

#include "kernels/core/element.h"
#include "kernels/core/status.h"
#include "server/rpc/wire_dtype.h"

namespace opmux::rpc {
namespace {

using Owner = std::shared_ptr<const v1::ExecuteBatchRequest>;

absl::Status Unsupported(absl::string_view what, absl::string_view instead) {
  return absl::UnimplementedError(absl::StrCat("this daemon has no ", what, "; ", instead));
}

absl::Status CheckInput(const v1::Tensor& input) {
  if (input.has_shared()) return Unsupported("shared memory", "send the elements in data");
  if (input.shape_size() <= kMaxRank) return absl::OkStatus();
  return WithContext(CheckShape(input.shape()), absl::StrCat("input ", Quote(input.name())));
}

absl::StatusOr<Buffer> FromList(const v1::Tensor& wire, const TensorType& type) {
  const bool floats = kFloats.contains(type.dtype);
  if (floats == wire.floats().empty()) {
    return Invalid("dtype ", Name(type.dtype), " takes its elements in ",
                   floats ? "floats or data, not ints" : "ints or data, not floats");
  }
  const int count = floats ? wire.floats_size() : wire.ints_size();
  if (count != type.elements()) {
    return Invalid("shape ", ToString(type.shape), " has ", type.elements(), " elements, but ",
                   floats ? "floats" : "ints", " holds ", count);
  }
  const auto storage = std::make_shared<std::vector<std::byte>>(type.bytes());
  for (int i = 0; i < count; ++i) {
    std::byte* element = storage->data() + i * SizeOf(type.dtype);
    if (floats) {
      StoreDouble(type.dtype, wire.floats(i), element);
      continue;
    }
    StoreInteger(type.dtype, wire.ints(i), element);
    if (type.dtype != Dtype::kBool && LoadInteger(type.dtype, element) != wire.ints(i)) {
      return Invalid(wire.ints(i), " does not fit dtype ", Name(type.dtype));
    }
  }
  return Buffer(storage, storage->data());
}

absl::StatusOr<Tensor> DecodeTensor(const v1::Tensor& wire, const Owner& owner) {
  const std::optional<Dtype> dtype = FromWire(wire.dtype());
  if (!dtype) {
    return Invalid("its dtype is ", wire.dtype() == 0 ? "unset" : "unknown", "; use one of ",
                   kAnyDtype.ToString());
  }
  Tensor tensor = {{*dtype, {wire.shape().begin(), wire.shape().end()}}};
  OPMUX_RETURN_IF_ERROR(CheckShape(tensor.type.shape));
  const std::array used = {!wire.data().empty(), !wire.floats().empty(), !wire.ints().empty()};
  if (std::ranges::count(used, true) > 1) {
    return Invalid("its elements must be in only one of data, floats and ints");
  }
  if (!wire.floats().empty() || !wire.ints().empty()) {
    OPMUX_ASSIGN_OR_RETURN(tensor.buffer, FromList(wire, tensor.type));
  } else if (std::ssize(wire.data()) == tensor.type.bytes()) {
    // Parsing copied the bytes into a string, which is aligned for every dtype.
    tensor.buffer = Buffer(owner, Borrow(wire.data().data()).get());
  } else {
    return Invalid("shape ", ToString(tensor.type.shape), " of ", Name(*dtype), " takes ",
                   tensor.type.bytes(), " bytes, but data holds ", wire.data().size());
  }
  return tensor;
}

RawAttr DecodeAttr(const std::string& name, const google::protobuf::Value& value) {
  if (value.has_number_value()) return {name, value.number_value()};
  if (value.has_bool_value()) return {name, value.bool_value()};
  if (value.has_string_value()) return {name, value.string_value()};
  if (value.has_struct_value()) return {name, RawAttr::Unusable()};
  if (!value.has_list_value()) return {name};
  std::vector<double> numbers;
  for (const google::protobuf::Value& item : value.list_value().values()) {
    if (!item.has_number_value()) return {name, RawAttr::Unusable()};
    numbers.push_back(item.number_value());
  }
  return {name, std::move(numbers)};
}

void DecodeOp(const v1::Op& wire, Batch::Op& op) {
  op.name = wire.op();
  op.version = wire.version();
  op.device = wire.device();
  op.inputs.assign(wire.inputs().begin(), wire.inputs().end());
  op.outputs.assign(wire.outputs().begin(), wire.outputs().end());
  if (!wire.has_attrs()) return;
  for (const auto& [name, value] : wire.attrs().fields())
    op.attrs.push_back(DecodeAttr(name, value));
  // A map has no order, and the same request should get the same error.
  std::ranges::sort(op.attrs, {}, &RawAttr::name);
}

}  // namespace

absl::Status Decode(const Owner& request, Batch& batch) {
  if (!request->definitions().empty()) {
    return Unsupported("composite ops", "send the ops of the definition's body");
  }
  if (!v1::Accuracy_IsValid(request->accuracy())) {
    return Unsupported(absl::StrCat("accuracy ", request->accuracy()), "upgrade it");
  }
  batch.inputs.reserve(request->inputs_size());
  for (const v1::Tensor& input : request->inputs()) {
    OPMUX_RETURN_IF_ERROR(CheckInput(input));
    batch.inputs.push_back({input.name(), DecodeTensor(input, request)});
  }
  batch.ops.reserve(request->ops_size());
  for (const v1::Op& op : request->ops()) DecodeOp(op, batch.ops.emplace_back());
  for (const v1::Output& output : request->outputs()) {
    if (output.has_shared()) return Unsupported("shared memory", "take the result in the response");
    if (output.keep())
      return Invalid("output ", Quote(output.name()), ": keep needs ExecuteStream");
    batch.outputs.emplace_back(output.name());
  }
  batch.text = request;
  batch.readable = request->readable();
  batch.device = request->device();
  batch.priority = request->priority();
  batch.fast = request->accuracy() == v1::ACCURACY_FAST;
  batch.explain = request->explain();
  batch.flush = request->flush();
  return absl::OkStatus();
}

}  // namespace opmux::rpc
