// Reads a ModelInfer request from JSON, in two passes. The first makes an outline of all but the
// tensors' elements. The second reads those straight into buffers, whose types are known by then.
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "kernels/core/element.h"
#include "server/inference/datatype.h"
#include "server/inference/json_outline.h"
#include "server/inference/service.h"
#include "server/inference/tensor_io.h"

namespace opmux::inference {
namespace {

using Json = JsonOutline;
using rapidjson::SizeType;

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
    return kFloats.contains(dtype_) ? StoreFloat(text) : StoreInteger(text);
  }

  bool StoreInteger(absl::string_view text) {
    if (int64_t whole = 0; absl::SimpleAtoi(text, &whole)) {
      return (status_ = SetInteger(tensor_, count_, whole)).ok();
    }
    if (text.find_first_of(".eE") == text.npos) return Refuse(Printable(text));
    return Refuse(Printable(text) + " and not written as an integer");
  }

  bool StoreFloat(absl::string_view text) {
    double value = 0;
    if (!absl::SimpleAtod(text, &value)) return Refuse(Printable(text));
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

// Null if the object or its member is absent.
absl::StatusOr<const Json*> MemberOf(const Json* object, absl::string_view name, Json::Kind kind) {
  constexpr std::array kKinds = {"null",     "a boolean", "an integer", "a number",
                                 "a string", "a list",    "an object"};
  if (object == nullptr) return nullptr;
  if (object->kind != Json::Kind::kObject) return Invalid("it must be a JSON object");
  const Json* found = object->Find(name);
  if (found == nullptr || found->kind == kind) return found;
  return Invalid("\"", name, "\" must be ", kKinds.at(static_cast<size_t>(kind)));
}

absl::StatusOr<std::string> TextOf(const Json& object, const char* name, bool needed) {
  OPMUX_ASSIGN_OR_RETURN(const Json* text, MemberOf(&object, name, Json::Kind::kString));
  if (text == nullptr && needed) return Invalid("\"", name, "\" is missing");
  return text == nullptr ? "" : text->text;
}

absl::StatusOr<const Json*> ParametersOf(const Json& object) {
  OPMUX_ASSIGN_OR_RETURN(const Json* all, MemberOf(&object, "parameters", Json::Kind::kObject));
  if (all == nullptr) return all;
  for (const Json& each : all->items) OPMUX_RETURN_IF_ERROR(CheckParameter(each.key));
  return all;
}

absl::StatusOr<bool> FlagOf(const Json& object, const char* name, bool otherwise) {
  OPMUX_ASSIGN_OR_RETURN(const Json* parameters, ParametersOf(object));
  OPMUX_ASSIGN_OR_RETURN(const Json* flag, MemberOf(parameters, name, Json::Kind::kBool));
  return flag == nullptr ? otherwise : flag->number != 0;
}

absl::StatusOr<TensorType> TypeOf(const Json& input) {
  OPMUX_ASSIGN_OR_RETURN(const std::string datatype, TextOf(input, "datatype", true));
  OPMUX_ASSIGN_OR_RETURN(const Json* sizes, MemberOf(&input, "shape", Json::Kind::kList));
  if (sizes == nullptr) return Invalid("\"shape\" is missing");
  Shape shape;
  for (const Json& size : sizes->items) {
    if (size.kind != Json::Kind::kInteger) return Invalid("\"shape\" must have only integers");
    shape.push_back(size.number);
  }
  return ParseType(datatype, shape);
}

class RequestReader {
 public:
  RequestReader(absl::string_view text, absl::Cord binary, Decoder::Context& context)
      : text_(text), binary_(std::move(binary)), context_(context) {}

  absl::Status Read(InferRequest& request) {
    OPMUX_ASSIGN_OR_RETURN(const Json root, Json::Parse(text_));
    if (root.kind != Json::Kind::kObject) return Invalid("the request must be a JSON object");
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
    OPMUX_ASSIGN_OR_RETURN(const Json* list, MemberOf(&root, kind + "s", Json::Kind::kList));
    for (size_t i = 0; list != nullptr && i < list->items.size(); ++i) {
      const absl::StatusOr<std::string> name = TextOf(list->items[i], "name", true);
      if (!name.ok()) return WithContext(name.status(), absl::StrCat(kind, " ", i));
      if (const absl::Status status = read(list->items[i], *name); !status.ok()) {
        return WithContext(status, absl::StrCat("the ", kind, " ", Quote(*name)));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadInput(const Json& input, Tensor& tensor) {
    OPMUX_ASSIGN_OR_RETURN(const Json* parameters, ParametersOf(input));
    OPMUX_ASSIGN_OR_RETURN(tensor.type, TypeOf(input));
    OPMUX_ASSIGN_OR_RETURN(const Json* bytes,
                           MemberOf(parameters, "binary_data_size", Json::Kind::kInteger));
    const Json* data = input.Find("data");
    if (data != nullptr && bytes == nullptr) return ReadText(text_.substr(data->number), tensor);
    if (data == nullptr && bytes != nullptr && bytes->number >= 0)
      return ReadBinary(bytes->number, tensor);
    return Invalid("it needs either \"data\" or a size in the parameter binary_data_size");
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
