// Reads a ModelInfer request from JSON, in two passes. The first makes a document of all but the
// tensors' elements. The second reads those straight into buffers, whose types are known by then.
#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "kernels/core/element.h"
#include "server/inference/datatype.h"
#include "server/inference/service.h"
#include "server/inference/tensor_io.h"

namespace opmux::inference {
namespace {

using Json = rapidjson::Value;
using rapidjson::SizeType;

// Numbers come as text, since RapidJSON's own conversion does not always round correctly.
constexpr unsigned kJsonFlags = rapidjson::kParseNumbersAsStringsFlag |
                                rapidjson::kParseNanAndInfFlag |
                                rapidjson::kParseValidateEncodingFlag;

// Passes a text on to a document, with the offset of each tensor's "data" in place of its value.
class Outliner : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Outliner> {
 public:
  Outliner(const rapidjson::MemoryStream& stream, rapidjson::Document& document)
      : stream_(stream), document_(document) {}

  const char* complaint() const { return complaint_; }

  bool Null() { return Skips() || (Keep(0) && document_.Null()); }
  bool Bool(bool value) { return Skips() || (Keep(0) && document_.Bool(value)); }
  bool String(const char* text, SizeType length, bool /*copy*/) {
    return Skips() || (Keep(length) && document_.String(text, length, true));
  }
  bool RawNumber(const char* text, SizeType length, bool /*copy*/) {
    if (Skips()) return true;
    int64_t value = 0;  // No member that is read takes any other number.
    const bool whole = absl::SimpleAtoi({text, length}, &value);
    return Keep(0) && (whole ? document_.Int64(value) : document_.Double(NAN));
  }
  bool Key(const char* text, SizeType length, bool /*copy*/) {
    if (skipping_) return true;
    skipping_ = depth_ == kTensorDepth && absl::string_view(text, length) == "data";
    return Keep(length) && document_.Key(text, length, true) &&
           (!skipping_ || document_.Uint64(stream_.Tell()));
  }
  bool StartObject() { return Enter() && (skipping_ || (Keep(0) && document_.StartObject())); }
  bool StartArray() { return Enter() && (skipping_ || (Keep(0) && document_.StartArray())); }
  bool EndObject(SizeType count) { return Leave() || document_.EndObject(count); }
  bool EndArray(SizeType count) { return Leave() || document_.EndArray(count); }

 private:
  static constexpr int kTensorDepth = 3;

  // For a value that has ended.
  bool Skips() { return std::exchange(skipping_, skipping_ && depth_ > kTensorDepth); }

  bool Leave() {
    --depth_;
    return Skips();
  }

  bool Enter() {
    if (++depth_ > 32) complaint_ = "It nests more than 32 deep.";
    return complaint_ == nullptr;
  }

  bool Keep(int64_t text_bytes) {
    kept_ += text_bytes + 16;
    if (kept_ > 1 << 20) complaint_ = "Without its tensors' data, it may have at most 1 MiB.";
    return complaint_ == nullptr;
  }

  const rapidjson::MemoryStream& stream_;
  rapidjson::Document& document_;
  int depth_ = 0;
  bool skipping_ = false;
  int64_t kept_ = 0;
  const char* complaint_ = nullptr;
};

absl::Status ParseOutline(absl::string_view text, rapidjson::Document& outline) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  Outliner outliner(stream, outline);
  rapidjson::ParseResult result;
  auto parse = [&](rapidjson::Document& /*outline*/) {
    result = rapidjson::Reader().Parse<kJsonFlags>(stream, outliner);
    return !result.IsError();
  };
  outline.Populate(parse);
  if (!result.IsError() && stream.Tell() < text.size()) {  // It takes a zero byte for the end.
    result.Set(rapidjson::kParseErrorDocumentRootNotSingular, stream.Tell());
  }
  if (!result.IsError()) return absl::OkStatus();
  const char* cause = outliner.complaint() != nullptr ? outliner.complaint()
                                                      : rapidjson::GetParseError_En(result.Code());
  return Invalid("the request's JSON is malformed at byte ", result.Offset(), ", before ",
                 QuoteBytes(text.substr(std::min(result.Offset(), text.size()), 16)), ": ", cause);
}

// Takes the numbers of arrays that may be nested in any way. It counts those that find no room.
class ElementReader : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, ElementReader> {
 public:
  explicit ElementReader(const Tensor& tensor)
      : tensor_(tensor),
        dtype_(tensor.type.dtype),
        room_(tensor.buffer == nullptr ? 0 : tensor.type.elements()) {}

  absl::Status Finish() const {
    return status_.ok() ? CheckElements(tensor_.type, count_, "its data") : status_;
  }

  static bool StartArray() { return true; }
  static bool EndArray(SizeType /*count*/) { return true; }
  bool Default() { return Refuse("no number"); }
  bool Bool(bool value) {
    if (dtype_ != Dtype::kBool) return Default();
    return RawNumber(value ? "1" : "0", 1, false);
  }
  bool RawNumber(const char* digits, SizeType length, bool /*copy*/) {
    const bool stored = count_ >= room_ || Store({digits, length});
    ++count_;
    return stored;
  }

 private:
  bool Store(absl::string_view text) {
    if (int64_t whole = 0; !kFloats.contains(dtype_) && absl::SimpleAtoi(text, &whole)) {
      return (status_ = SetInteger(tensor_, count_, whole)).ok();
    }
    if (!kFloats.contains(dtype_) && text.find_first_of(".eE") != text.npos) {
      return Refuse(Printable(text) + " and not written as an integer");
    }
    double value = 0;
    if (!kFloats.contains(dtype_) || !absl::SimpleAtod(text, &value))
      return Refuse(Printable(text));
    std::byte* element = tensor_.buffer.get() + count_ * SizeOf(dtype_);
    StoreDouble(dtype_, value, element);
    const bool overflows = std::isinf(LoadDouble(dtype_, element)) && !absl::StrContains(text, 'I');
    return !overflows || Refuse(Printable(text));
  }

  bool Refuse(absl::string_view what) {
    status_ =
        Invalid("its element ", count_, " is ", what, ", which does not fit ", DatatypeOf(dtype_));
    return false;
  }

  const Tensor& tensor_;
  const Dtype dtype_;
  const int64_t room_;
  int64_t count_ = 0;
  absl::Status status_;
};

// Null if the member is absent or null.
absl::StatusOr<const Json*> MemberOf(const Json* object, const char* name,
                                     bool (Json::*is_right)() const, const char* right) {
  if (object == nullptr) return nullptr;
  if (!object->IsObject()) return Invalid("it must be a JSON object");
  const auto found = object->FindMember(name);
  if (found == object->MemberEnd() || found->value.IsNull()) return nullptr;
  if ((found->value.*is_right)()) return &found->value;
  return Invalid("\"", name, "\" must be ", right);
}

absl::StatusOr<std::string> TextOf(const Json& object, const char* name, bool needed) {
  OPMUX_ASSIGN_OR_RETURN(const Json* text, MemberOf(&object, name, &Json::IsString, "a string"));
  if (text == nullptr && needed) return Invalid("\"", name, "\" is missing");
  return text == nullptr ? "" : std::string(text->GetString(), text->GetStringLength());
}

absl::StatusOr<const Json*> ParametersOf(const Json& object) {
  OPMUX_ASSIGN_OR_RETURN(const Json* all,
                         MemberOf(&object, "parameters", &Json::IsObject, "an object"));
  if (all == nullptr) return all;
  for (const auto& each : all->GetObject()) {
    OPMUX_RETURN_IF_ERROR(CheckParameter(each.name.GetString()));
  }
  return all;
}

absl::StatusOr<bool> FlagOf(const Json& object, const char* name, bool otherwise) {
  OPMUX_ASSIGN_OR_RETURN(const Json* parameters, ParametersOf(object));
  OPMUX_ASSIGN_OR_RETURN(const Json* flag, MemberOf(parameters, name, &Json::IsBool, "a boolean"));
  return flag == nullptr ? otherwise : flag->GetBool();
}

absl::StatusOr<TensorType> TypeOf(const Json& input) {
  OPMUX_ASSIGN_OR_RETURN(const std::string datatype, TextOf(input, "datatype", true));
  OPMUX_ASSIGN_OR_RETURN(const Json* sizes, MemberOf(&input, "shape", &Json::IsArray, "a list"));
  if (sizes == nullptr) return Invalid("\"shape\" is missing");
  Shape shape;
  for (const Json& size : sizes->GetArray()) {
    if (!size.IsInt64()) return Invalid("\"shape\" must have only integers");
    shape.push_back(size.GetInt64());
  }
  return ParseType(datatype, shape);
}

class RequestReader {
 public:
  RequestReader(absl::string_view text, absl::Cord binary, Decoder::Context& context)
      : text_(text), binary_(std::move(binary)), context_(context) {}

  absl::Status Read(InferRequest& request) {
    rapidjson::Document root;
    OPMUX_RETURN_IF_ERROR(ParseOutline(text_, root));
    if (!root.IsObject()) return Invalid("the request must be a JSON object");
    OPMUX_ASSIGN_OR_RETURN(request.id, TextOf(root, "id", false));
    OPMUX_ASSIGN_OR_RETURN(const bool binary, FlagOf(root, "binary_data_output", false));
    request.all_as_text = !binary;
    OPMUX_RETURN_IF_ERROR(ForEach(root, "input", [&](const Json& input, std::string name) {
      return ReadInput(input, request.inputs.emplace_back(std::move(name)).tensor);
    }));
    if (!binary_.empty()) {
      return Invalid("the body has ", binary_.size(), " bytes beyond its JSON and binary inputs");
    }
    return ForEach(root, "output", [&](const Json& output, std::string name) -> absl::Status {
      OPMUX_ASSIGN_OR_RETURN(const bool own, FlagOf(output, "binary_data", binary));
      request.outputs.push_back({std::move(name), !own});
      return absl::OkStatus();
    });
  }

 private:
  static absl::Status ForEach(const Json& root, const std::string& kind,
                              absl::FunctionRef<absl::Status(const Json&, std::string)> read) {
    OPMUX_ASSIGN_OR_RETURN(const Json* list,
                           MemberOf(&root, (kind + "s").c_str(), &Json::IsArray, "a list"));
    for (SizeType i = 0; list != nullptr && i < list->Size(); ++i) {
      const absl::StatusOr<std::string> name = TextOf((*list)[i], "name", true);
      if (!name.ok()) return WithContext(name.status(), absl::StrCat(kind, " ", i));
      if (const absl::Status status = read((*list)[i], *name); !status.ok()) {
        return WithContext(status, absl::StrCat("the ", kind, " ", Quote(*name)));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadInput(const Json& input, Tensor& tensor) {
    OPMUX_ASSIGN_OR_RETURN(const Json* parameters, ParametersOf(input));
    OPMUX_ASSIGN_OR_RETURN(tensor.type, TypeOf(input));
    OPMUX_ASSIGN_OR_RETURN(const Json* bytes, MemberOf(parameters, "binary_data_size",
                                                       &Json::IsUint64, "a number of bytes"));
    const auto data = input.FindMember("data");
    if ((bytes != nullptr) == (data != input.MemberEnd())) {
      return Invalid("it needs either \"data\" or the parameter binary_data_size");
    }
    return bytes != nullptr ? ReadBinary(bytes->GetUint64(), tensor)
                            : ReadText(text_.substr(data->value.GetUint64()), tensor);
  }

  absl::Status ReadBinary(uint64_t bytes, Tensor& tensor) {
    OPMUX_RETURN_IF_ERROR(CheckBytes(tensor.type, bytes, "binary_data_size"));
    OPMUX_RETURN_IF_ERROR(
        CheckBytes(tensor.type, std::min(bytes, binary_.size()), "the rest of the body"));
    OPMUX_RETURN_IF_ERROR(Allocate(tensor, context_));
    const absl::Cord own = binary_.Subcord(0, bytes);
    char* to = reinterpret_cast<char*>(tensor.buffer.get());
    for (const absl::string_view chunk : own.Chunks()) to += chunk.copy(to, chunk.size());
    binary_.RemovePrefix(bytes);
    return absl::OkStatus();
  }

  // `rest` begins after the key.
  absl::Status ReadText(absl::string_view rest, Tensor& tensor) {
    rest.remove_prefix(rest.find(':') + 1);
    // A shape that the text cannot fill gets no memory, and its elements are only counted.
    if (2 * tensor.type.elements() <= std::ssize(rest)) {
      OPMUX_RETURN_IF_ERROR(Allocate(tensor, context_));
    }
    rapidjson::MemoryStream stream(rest.data(), rest.size());
    ElementReader reader(tensor);
    rapidjson::Reader().Parse<kJsonFlags | rapidjson::kParseStopWhenDoneFlag>(stream, reader);
    return reader.Finish();
  }

  const absl::string_view text_;
  absl::Cord binary_;  // What is left of it.
  Decoder::Context& context_;
};

}  // namespace

absl::StatusOr<InferRequest> JsonCodec::Decode(const absl::Cord& bytes, Decoder::Context& context) {
  const uint64_t json_bytes = json_bytes_.value_or(bytes.size());
  if (json_bytes_ == 0) return NotServed("a raw binary request, which has no JSON");
  if (json_bytes > bytes.size()) {
    return Invalid("Inference-Header-Content-Length is ", json_bytes, ", but the body has ",
                   bytes.size(), " bytes");
  }
  // For the text in one piece, and for the parser's copy of its longest string, which grows.
  const auto working_bytes = static_cast<int64_t>(3 * json_bytes);
  OPMUX_RETURN_IF_ERROR(context.Charge(working_bytes));
  absl::Cord json = bytes.Subcord(0, json_bytes);
  InferRequest request = {model_, version_};
  RequestReader reader(absl::StripPrefix(json.Flatten(), "\xEF\xBB\xBF"),
                       bytes.Subcord(json_bytes, bytes.size()), context);
  OPMUX_RETURN_IF_ERROR(reader.Read(request));
  context.Refund(working_bytes);
  return request;
}

}  // namespace opmux::inference
