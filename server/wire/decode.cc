#include "server/wire/decode.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>

#include "kernels/core/element.h"
#include "kernels/core/status.h"
#include "server/wire/dtype.h"

namespace opmux::wire {
namespace {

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

absl::Status CheckSize(const TensorType& type, uint64_t size, const char* where) {
  if (size == static_cast<uint64_t>(type.bytes())) return absl::OkStatus();
  return Invalid("shape ", ToString(type.shape), " of ", Name(type.dtype), " takes ", type.bytes(),
                 " bytes, but ", where, " holds ", size);
}

absl::StatusOr<TensorType> DecodeType(const v1::Tensor& wire) {
  const std::optional<Dtype> dtype = FromWire(wire.dtype());
  if (!dtype) {
    return Invalid("its dtype is ", wire.dtype() == 0 ? "unset" : "unknown", "; use one of ",
                   kAnyDtype.ToString());
  }
  OPMUX_RETURN_IF_ERROR(CheckShape(wire.shape()));
  return TensorType{*dtype, {wire.shape().begin(), wire.shape().end()}};
}

// It has a buffer only if its elements were typed out. Otherwise they are at `place`.
absl::StatusOr<Tensor> DecodeTensor(const v1::Tensor& wire, const Payload::Place& place) {
  Tensor tensor;
  OPMUX_ASSIGN_OR_RETURN(tensor.type, DecodeType(wire));
  const std::array used = {place.data_size > 0, !wire.floats().empty(), !wire.ints().empty(),
                           place.shared};
  if (std::ranges::count(used, true) > 1) {
    return Invalid("its elements must be in only one of data, floats, ints and shared");
  }
  if (!wire.floats().empty() || !wire.ints().empty()) {
    OPMUX_ASSIGN_OR_RETURN(tensor.buffer, FromList(wire, tensor.type));
  } else if (place.shared) {
    OPMUX_RETURN_IF_ERROR(place.fault);
    OPMUX_RETURN_IF_ERROR(CheckSize(tensor.type, place.size, "its span"));
    OPMUX_RETURN_IF_ERROR(CheckAlignment(place.offset, tensor.type.dtype));
  } else {
    OPMUX_RETURN_IF_ERROR(CheckSize(tensor.type, place.data_size, "data"));
  }
  return tensor;
}

// For a message that was not split.
absl::StatusOr<Tensor> DecodeWhole(const v1::Tensor& wire, const Regions& regions) {
  Payload payload;
  Payload::Place& place = payload.inputs.emplace_back();
  place = {.data_size = wire.data().size(),
           .shared = wire.has_shared(),
           .size = wire.shared().size(),
           .region = wire.shared().region(),
           .offset = wire.shared().offset()};
  regions.Attach(payload);
  OPMUX_ASSIGN_OR_RETURN(Tensor tensor, DecodeTensor(wire, place));
  if (tensor.buffer != nullptr) return tensor;
  // Parsing copied `data` into a string, which is aligned for every dtype.
  tensor.buffer =
      place.shared ? Buffer(payload.regions[0], place.data.get()) : Borrow(wire.data().data());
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
  op.label = wire.label();
  for (const auto& [attr, tensor] : wire.attr_tensors()) op.attr_tensors.emplace_back(attr, tensor);
  std::ranges::sort(op.attr_tensors);
  if (!wire.has_attrs()) return;
  for (const auto& [name, value] : wire.attrs().fields())
    op.attrs.push_back(DecodeAttr(name, value));
  // A map has no order, and the same request should get the same error.
  std::ranges::sort(op.attrs, {}, &RawAttr::name);
}

Batch::Output DecodeOutput(const v1::Output& wire, const Payload::Place* span) {
  if (span == nullptr || !span->shared) {
    return {wire.name(), wire.keep() ? Destination::kKept : Destination::kReply};
  }
  return {wire.name(), Destination::kShared, span->fault, span->size,
          static_cast<int>(span->offset % 8)};
}

absl::StatusOr<DeclaredType> DecodeDeclared(const v1::InputType& wire) {
  DeclaredType type = {FromWire(wire.dtype())};
  if (!type.dtype && wire.dtype() != v1::DTYPE_UNSPECIFIED) {
    return Invalid("has the unknown dtype ", wire.dtype());
  }
  if (wire.has_rank()) type.rank = wire.rank();
  if (wire.dims().empty()) return type;
  if (wire.dims_size() > kMaxRank ||
      type.rank.value_or(wire.dims_size()) != static_cast<size_t>(wire.dims_size())) {
    return Invalid("has ", wire.dims_size(), " dims, which is not its rank or above ", kMaxRank);
  }
  type.rank = wire.dims_size();
  for (const v1::InputType::Dim& dim : wire.dims()) {
    type.dims.push_back(
        {dim.has_size() ? std::optional(dim.size()) : std::nullopt, Printable(dim.name())});
  }
  return type;
}

absl::StatusOr<ModelHeader> DecodeHeader(const v1::ModelHeader& wire, const Regions& regions) {
  using enum ModelHeader::Source;
  ModelHeader header = {.onnx_bytes = wire.onnx_bytes(), .least_patch = wire.least_patch()};
  OPMUX_ASSIGN_OR_RETURN(header.definition, Decode(wire.definition(), regions));
  if (wire.has_onnx_bytes()) header.source = kOnnx;
  if (wire.update()) header.source = wire.definition().version().empty() ? kUpdateLatest : kUpdate;
  if (header.source != kDefinition &&
      !(header.definition.body.empty() && header.definition.constants.empty())) {
    return Invalid("the definition of an ONNX model or an update has no body and no constants");
  }
  for (const v1::Tensor& weight : wire.weights()) {
    absl::StatusOr<TensorType> type = DecodeType(weight);
    if (!weight.data().empty() || !weight.floats().empty() || !weight.ints().empty() ||
        weight.has_shared()) {
      type = Invalid("its elements belong in the pieces that follow the header");
    }
    if (!type.ok()) return WithContext(type.status(), "weight " + Quote(weight.name()));
    header.weights.push_back({weight.name(), {*std::move(type)}});
  }
  return header;
}

std::string Fingerprint(const v1::OpDefinition& wire) {
  v1::OpDefinition outline;
  *outline.mutable_inputs() = wire.inputs();
  *outline.mutable_outputs() = wire.outputs();
  *outline.mutable_body() = wire.body();
  *outline.mutable_input_types() = wire.input_types();
  *outline.mutable_output_types() = wire.output_types();
  outline.set_doc(wire.doc());
  outline.set_deprecation(wire.deprecation());
  for (const v1::Tensor& constant : wire.constants()) {
    outline.add_constants()->set_name(constant.name());
  }
  std::string bytes;
  google::protobuf::io::StringOutputStream stream(&bytes);
  google::protobuf::io::CodedOutputStream coded(&stream);
  coded.SetSerializationDeterministic(true);
  outline.SerializeToCodedStream(&coded);
  coded.Trim();
  return bytes;
}

}  // namespace

absl::Status Decode(const v1::ExecuteBatchRequest& message, const Payload& payload,
                    const Regions& regions, Batch& batch) {
  if (!v1::Accuracy_IsValid(message.accuracy())) {
    return absl::UnimplementedError(
        absl::StrCat("this daemon has no accuracy ", message.accuracy(), "; upgrade it"));
  }
  batch.inputs.reserve(message.inputs_size());
  for (size_t i = 0; const v1::Tensor& input : message.inputs()) {
    if (input.shape_size() > kMaxRank) {
      return WithContext(CheckShape(input.shape()), absl::StrCat("input ", Quote(input.name())));
    }
    batch.inputs.push_back({input.name(),
                            payload.inputs.empty() ? DecodeWhole(input, regions)
                                                   : DecodeTensor(input, payload.inputs[i++]),
                            input.has_shared()});
  }
  batch.ops.reserve(message.ops_size());
  for (const v1::Op& op : message.ops()) DecodeOp(op, batch.ops.emplace_back());
  batch.outputs.reserve(message.outputs_size());
  for (const v1::Output& output : message.outputs()) {
    const size_t i = batch.outputs.size();
    batch.outputs.push_back(
        DecodeOutput(output, i < payload.outputs.size() ? &payload.outputs[i] : nullptr));
  }
  for (const v1::OpDefinition& definition : message.definitions()) {
    OPMUX_ASSIGN_OR_RETURN(batch.definitions.emplace_back(), Decode(definition, regions));
  }
  batch.readable = message.readable();
  batch.device = message.device();
  batch.priority = message.priority();
  batch.fast = message.accuracy() == v1::ACCURACY_FAST;
  batch.explain = message.explain();
  batch.flush = message.flush();
  return absl::OkStatus();
}

absl::StatusOr<Definition> Decode(const v1::OpDefinition& message, const Regions& regions) {
  const absl::StatusOr<Version> version = Version::Parse(message.version());
  if (!version.ok()) {
    return WithContext(version.status(), absl::StrCat("the definition of ", Quote(message.name())));
  }
  Definition definition = {.name = message.name(),
                           .version = *version,
                           .inputs = {message.inputs().begin(), message.inputs().end()},
                           .outputs = {message.outputs().begin(), message.outputs().end()},
                           .doc = message.doc(),
                           .deprecation = message.deprecation(),
                           .fingerprint = Fingerprint(message)};
  for (const v1::Op& op : message.body()) DecodeOp(op, definition.body.emplace_back());
  for (const bool inputs : {true, false}) {
    for (const v1::InputType& wire : inputs ? message.input_types() : message.output_types()) {
      absl::StatusOr<DeclaredType> type = DecodeDeclared(wire);
      if (!type.ok()) {
        return Invalid(definition.Id(), inputs ? ": input_types " : ": output_types ",
                       type.status().message());
      }
      (inputs ? definition.input_types : definition.output_types).push_back(*std::move(type));
    }
  }
  for (const v1::Tensor& constant : message.constants()) {
    absl::StatusOr<Tensor> tensor = DecodeWhole(constant, regions);
    if (!tensor.ok()) {
      return WithContext(tensor.status(),
                         absl::StrCat(definition.Id(), ": constant ", Quote(constant.name())));
    }
    definition.constants.emplace_back(constant.name(), *std::move(tensor));
  }
  return definition;
}

absl::StatusOr<LoadRequest> Decode(const std::shared_ptr<const v1::LoadModelRequest>& message,
                                   const Regions& regions) {
  if (message->has_header()) {
    OPMUX_ASSIGN_OR_RETURN(ModelHeader header, DecodeHeader(message->header(), regions));
    header.text = message;
    return LoadRequest{std::move(header)};
  }
  if (!message->has_shared()) {
    return LoadRequest{.piece = Buffer(message, Borrow(message->data().data()).get()),
                       .size = message->data().size()};
  }
  const v1::SharedSpan& span = message->shared();
  Payload payload;
  payload.inputs.push_back(
      {.shared = true, .size = span.size(), .region = span.region(), .offset = span.offset()});
  if (!regions.Attach(payload)) return payload.inputs[0].fault;
  return LoadRequest{.piece = Buffer(payload.regions[0], payload.inputs[0].data.get()),
                     .size = span.size()};
}

PreparedRequest Decode(const std::shared_ptr<const v1::ExecutePreparedRequest>& message) {
  const auto moved = [](const auto& spans) {
    std::vector<PreparedRequest::MovedSpan> list;
    for (const v1::MovedSpan& each : spans) {
      list.push_back(
          {each.index(), each.span().region(), each.span().offset(), each.span().size()});
    }
    return list;
  };
  PreparedRequest request = {.handle = message->handle(),
                             .inputs = moved(message->inputs()),
                             .outputs = moved(message->outputs()),
                             .priority = message->priority()};
  request.data.reserve(message->data_size());
  for (const std::string& data : message->data()) {
    request.data.push_back({Buffer(message, Borrow(data.data()).get()), data.size()});
  }
  return request;
}

}  // namespace opmux::wire
