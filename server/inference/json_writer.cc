#include "server/inference/json_writer.h"

#include <rapidjson/writer.h>

#include "kernels/core/element.h"
#include "server/inference/datatype.h"
#include "server/inference/tensor_io.h"

namespace opmux::inference {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// RapidJSON's output stream.
struct CordStream {
  using Ch = char;

  void Put(char c) {
    pending.push_back(c);
    if (pending.size() == 60 << 10) Flush();
  }
  void Flush() { written.Append(std::exchange(pending, {})); }

  std::string pending;
  absl::Cord written;
};

class JsonWriter
    : CordStream,
      public rapidjson::Writer<CordStream, rapidjson::UTF8<>, rapidjson::UTF8<>,
                               rapidjson::CrtAllocator, rapidjson::kWriteNanAndInfFlag> {
 public:
  JsonWriter() { Reset(*this); }

  absl::Cord Finish() && { return std::move(written); }

  void Text(absl::string_view text) { String(text.data(), text.size()); }
  void Member(const char* name, absl::string_view text) {
    Key(name);
    Text(text);
  }

  void Object(const Message& message) {
    StartObject();
    for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
      const FieldDescriptor& field = *message.GetDescriptor()->field(i);
      const bool absent =
          field.has_presence() && !message.GetReflection()->HasField(message, &field);
      if (absent || field.is_map()) continue;  // No description fills a map.
      Text(field.name());
      Field(message, field);
    }
    EndObject();
  }

  void Field(const Message& message, const FieldDescriptor& field) {
    if (!field.is_repeated()) return Value(message, &field, -1);
    StartArray();
    for (int i = 0; i < message.GetReflection()->FieldSize(message, &field); ++i) {
      Value(message, &field, i);
    }
    EndArray();
  }

  // A float is written as the double that it equals, so that every parser gets its bits back.
  void Elements(const Tensor& tensor) {
    const Dtype dtype = tensor.type.dtype;
    StartArray();
    for (int64_t at = 0, bytes = tensor.type.bytes(); at < bytes; at += SizeOf(dtype)) {
      const std::byte* element = tensor.buffer.get() + at;
      if (kFloats.contains(dtype)) {
        Double(LoadDouble(dtype, element));
      } else if (dtype == Dtype::kBool) {
        Bool(LoadInteger(dtype, element) != 0);
      } else {
        Int64(LoadInteger(dtype, element));
      }
    }
    EndArray();
  }

 private:
  // `index` is negative for a field that is not repeated. No description has a float.
  void Value(const Message& message, const FieldDescriptor* field, int index) {
    const google::protobuf::Reflection& of = *message.GetReflection();
#define OPMUX_GET(Type) \
  (index < 0 ? of.Get##Type(message, field) : of.GetRepeated##Type(message, field, index))
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return Object(OPMUX_GET(Message));
      case FieldDescriptor::CPPTYPE_STRING:
        return Text(OPMUX_GET(String));
      case FieldDescriptor::CPPTYPE_ENUM:
        return Text(OPMUX_GET(Enum)->name());
      case FieldDescriptor::CPPTYPE_BOOL:
        return static_cast<void>(Bool(OPMUX_GET(Bool)));
      case FieldDescriptor::CPPTYPE_INT32:
        return static_cast<void>(Int64(OPMUX_GET(Int32)));
      case FieldDescriptor::CPPTYPE_INT64:
        return static_cast<void>(Int64(OPMUX_GET(Int64)));
      case FieldDescriptor::CPPTYPE_UINT32:
        return static_cast<void>(Uint64(OPMUX_GET(UInt32)));
      default:
        return static_cast<void>(Uint64(OPMUX_GET(UInt64)));
    }
#undef OPMUX_GET
  }
};

void WriteOutput(const InferRequest::Output& output, const Tensor& tensor, JsonWriter& json) {
  json.StartObject();
  json.Member("name", output.name);
  json.Member("datatype", DatatypeOf(tensor.type.dtype));
  json.Key("shape");
  json.StartArray();
  for (const int64_t size : tensor.type.shape) json.Int64(size);
  json.EndArray();
  if (output.as_text) {
    json.Key("data");
    json.Elements(tensor);
  } else {
    json.Key("parameters");
    json.StartObject();
    json.Key("binary_data_size");
    json.Int64(tensor.type.bytes());
    json.EndObject();
  }
  json.EndObject();
}

}  // namespace

absl::Cord ToJson(const Message& message) {
  JsonWriter json;
  json.Object(message);
  return std::move(json).Finish();
}

absl::Cord ToJson(const Message& message, const FieldDescriptor& field) {
  JsonWriter json;
  json.Field(message, field);
  return std::move(json).Finish();
}

absl::Cord ErrorAsJson(const absl::Status& status) {
  JsonWriter json;
  json.StartObject();
  json.Member("error", status.message());
  json.EndObject();
  return std::move(json).Finish();
}

absl::Cord JsonCodec::Encode(const InferReply& reply) {
  const std::vector<InferRequest::Output>& outputs = reply.request.outputs;
  JsonWriter json;
  json.StartObject();
  json.Member("model_name", reply.request.model);
  json.Member("model_version", absl::StrCat(reply.version.major));
  if (!reply.request.id.empty()) json.Member("id", reply.request.id);
  json.Key("parameters");
  json.StartObject();
  json.Member(kVersionParameter, reply.version.ToString());
  json.EndObject();
  json.Key("outputs");
  json.StartArray();
  for (size_t i = 0; i < outputs.size(); ++i)
    WriteOutput(outputs[i], reply.results[i].tensor, json);
  json.EndArray();
  json.EndObject();
  absl::Cord body = std::move(json).Finish();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].as_text) continue;
    if (!reply_json_bytes_) reply_json_bytes_ = body.size();
    AppendElements(reply.results[i].tensor, body);
  }
  return body;
}

}  // namespace opmux::inference
