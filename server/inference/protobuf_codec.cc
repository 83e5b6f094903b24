#include <google/protobuf/io/coded_stream.h>

#include "inference/grpc_service.pb.h"
#include "server/inference/datatype.h"
#include "server/inference/tensor_io.h"
#include "server/wire/scan.h"

namespace opmux::inference {
namespace {

// A usual message fits its first block, which saves an allocation for each field.
class SmallArena {
 public:
  template <class Message>
  Message* Make() {
    return google::protobuf::Arena::CreateMessage<Message>(&arena_);
  }

 private:
  alignas(8) std::array<char, 1536> block_;
  google::protobuf::Arena arena_{block_.data(), block_.size()};
};

template <class List>
absl::Status ReadList(const List& list, const char* name, Tensor& tensor,
                      Decoder::Context& context) {
  OPMUX_RETURN_IF_ERROR(CheckElements(tensor.type, list.size(), name));
  OPMUX_RETURN_IF_ERROR(Allocate(tensor, context));
  using Element = typename List::value_type;
  if constexpr (std::is_floating_point_v<Element>) {
    std::ranges::copy(list, reinterpret_cast<Element*>(tensor.buffer.get()));
  } else {
    for (int i = 0; i < list.size(); ++i) OPMUX_RETURN_IF_ERROR(SetInteger(tensor, i, list[i]));
  }
  return absl::OkStatus();
}

absl::Status ReadContents(const pb::InferTensorContents& given, Tensor& tensor,
                          Decoder::Context& context) {
  switch (tensor.type.dtype) {
    case Dtype::kF32:
      return ReadList(given.fp32_contents(), "fp32_contents", tensor, context);
    case Dtype::kF64:
      return ReadList(given.fp64_contents(), "fp64_contents", tensor, context);
    case Dtype::kI64:
      return ReadList(given.int64_contents(), "int64_contents", tensor, context);
    case Dtype::kU8:
      return ReadList(given.uint_contents(), "uint_contents", tensor, context);
    case Dtype::kBool:
      return ReadList(given.bool_contents(), "bool_contents", tensor, context);
    case Dtype::kF16:
    case Dtype::kBF16:
      return CheckBytes(tensor.type, 0, "raw_input_contents");
    default:
      return ReadList(given.int_contents(), "int_contents", tensor, context);
  }
}

absl::StatusOr<Tensor> ReadInput(const std::shared_ptr<const pb::ModelInferRequest>& message, int i,
                                 Decoder::Context& context) {
  const pb::ModelInferRequest::InferInputTensor& input = message->inputs(i);
  for (const auto& [name, value] : input.parameters()) OPMUX_RETURN_IF_ERROR(CheckParameter(name));
  Tensor tensor;
  OPMUX_ASSIGN_OR_RETURN(tensor.type, ParseType(input.datatype(), input.shape()));
  if (message->raw_input_contents().empty()) {
    OPMUX_RETURN_IF_ERROR(ReadContents(input.contents(), tensor, context));
    return tensor;
  }
  if (message->raw_input_contents_size() != message->inputs_size() ||
      input.contents().ByteSizeLong() > 0) {
    return Invalid("raw_input_contents must have one entry for each input, in place of contents");
  }
  // Parsing copied the elements into a string, which is aligned for every dtype.
  const std::string& raw = message->raw_input_contents(i);
  OPMUX_RETURN_IF_ERROR(CheckBytes(tensor.type, raw.size(), "raw_input_contents"));
  tensor.buffer = Buffer(message, Borrow(raw.data()).get());
  return tensor;
}

}  // namespace

absl::StatusOr<InferRequest> ProtobufCodec::Decode(const absl::Cord& bytes,
                                                   Decoder::Context& context) {
  const auto owner = std::make_shared<SmallArena>();
  const std::shared_ptr<pb::ModelInferRequest> message(owner, owner->Make<pb::ModelInferRequest>());
  OPMUX_ASSIGN_OR_RETURN(const int64_t parsed_bytes, wire::Scan(bytes, *message->GetDescriptor()));
  OPMUX_RETURN_IF_ERROR(context.Charge(parsed_bytes));
  OPMUX_RETURN_IF_ERROR(wire::Parse(bytes, *message));
  InferRequest request = {message->model_name(), message->model_version(), message->id()};
  for (int i = 0; i < message->inputs_size(); ++i) {
    const std::string& name = message->inputs(i).name();
    absl::StatusOr<Tensor> tensor = ReadInput(message, i, context);
    if (!tensor.ok()) return WithContext(tensor.status(), "the input " + Quote(name));
    request.inputs.push_back({name, *std::move(tensor)});
  }
  for (const auto& output : message->outputs()) {
    for (const auto& [name, value] : output.parameters())
      OPMUX_RETURN_IF_ERROR(CheckParameter(name));
    request.outputs.push_back({output.name()});
  }
  if (message->raw_input_contents().empty()) context.Refund(parsed_bytes);
  return request;
}

absl::Cord ProtobufCodec::Encode(const InferReply& reply) {
  SmallArena arena;
  pb::ModelInferResponse& message = *arena.Make<pb::ModelInferResponse>();
  message.set_model_name(reply.request.model);
  message.set_model_version(absl::StrCat(reply.version.major));
  message.set_id(reply.request.id);
  (*message.mutable_parameters())[kVersionParameter].set_string_param(reply.version.ToString());
  for (size_t i = 0; i < reply.results.size(); ++i) {
    const TensorType& type = reply.results[i].tensor.type;
    auto& output = *message.add_outputs();
    output.set_name(reply.request.outputs[i].name);
    output.set_datatype(DatatypeOf(type.dtype));
    output.mutable_shape()->Add(type.shape.begin(), type.shape.end());
  }
  absl::Cord bytes(message.SerializeAsString());
  for (const Outcome::Result& result : reply.results) {
    std::array<uint8_t, 11> header = {pb::ModelInferResponse::kRawOutputContentsFieldNumber << 3 |
                                      2};
    const uint8_t* end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
        result.tensor.type.bytes(), &header[1]);
    bytes.Append(absl::string_view(reinterpret_cast<char*>(header.data()), end - header.data()));
    AppendElements(result.tensor, bytes);
  }
  return bytes;
}

}  // namespace opmux::inference
