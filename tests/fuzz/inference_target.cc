// What a client of the inference protocol may send: bytes on an HTTP connection, through a real
// door and engine, or a ModelInferRequest as gRPC would hand it over.
#include <future>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "inference/grpc_service.pb.h"
#include "server/http/door.h"
#include "server/inference/infer_call.h"
#include "server/wire/decode.h"
#include "tests/fuzz/fuzzed_daemon.h"
#include "tests/fuzz/targets.h"

namespace opmux::test {
namespace {

constexpr absl::string_view kProtobufMark = "\x01";  // No HTTP request starts with it.

class DirectInferCall final : public inference::InferCall {
 public:
  explicit DirectInferCall(const inference::Service& protocol) : InferCall(protocol, codec_) {}

  std::promise<absl::StatusOr<absl::Cord>> answer;

 private:
  void Reply(const absl::StatusOr<absl::Cord>& reply) override { answer.set_value(reply); }

  inference::ProtobufCodec codec_;
};

class FuzzedProtocol : FuzzedDaemon {
 public:
  FuzzedProtocol() {
    v1::OpDefinition model;
    model.set_name("models.m");
    model.add_inputs("x");
    model.add_inputs("y");
    model.add_outputs("z");
    const auto add = [&](const char* name, const std::vector<std::string>& in, const char* out) {
      v1::Op& op = *model.add_body();
      op.set_op(name);
      op.mutable_inputs()->Add(in.begin(), in.end());
      op.add_outputs(out);
    };
    add("eq", {"x", "y"}, "same");
    add("where", {"same", "x", "y"}, "z");
    Check(engine_.catalog().Register(wire::Decode(model, engine_.regions()).value()).ok(),
          "the model is refused");
  }

  int OverHttp(absl::string_view bytes) {
    const std::string received = Converse(bytes, /*greets=*/false);
    // A reply can hold any of the request's bytes, so a 500 is looked for in the counts.
    using enum absl::StatusCode;
    for (const auto& by_code : counters_.requests) {
      for (const absl::StatusCode code :
           {kUnknown, kAlreadyExists, kPermissionDenied, kAborted, kInternal, kDataLoss}) {
        Check(by_code.at(static_cast<size_t>(code)).total() == 0, received);
      }
    }
    return absl::StartsWith(received, "HTTP/1.1 200 ") ? 1 : 0;
  }

  int AsProtobuf(absl::string_view bytes) {
    CountRun();
    const auto call = std::make_shared<DirectInferCall>(protocol_);
    auto answer = call->answer.get_future();
    call->Start({call, engine_.clients().Named("")}, absl::Cord(bytes), Submitter::kWaiting);
    const absl::StatusOr<absl::Cord> reply = answer.get();
    Check(!absl::IsInternal(reply.status()), reply.status().message());
    ::inference::ModelInferResponse parsed;
    Check(!reply.ok() || parsed.ParseFromString(std::string(*reply)), "a reply is malformed");
    return reply.ok() ? 1 : 0;
  }

 private:
  const inference::Repository repository_;
  const inference::Service protocol_{daemon_, repository_, {}};
  const std::unique_ptr<http::Door> door_ =
      http::Door::Open({*host::Address::Parse("unix:" + path_)}, protocol_).value();
};

struct DrawnTensors {
  explicit DrawnTensors(Draw& draw) {
    constexpr std::array<std::pair<const char*, int>, 10> kTypes = {{{"FP32", 4},
                                                                     {"FP64", 8},
                                                                     {"FP16", 2},
                                                                     {"BF16", 2},
                                                                     {"INT8", 1},
                                                                     {"INT16", 2},
                                                                     {"INT32", 4},
                                                                     {"INT64", 8},
                                                                     {"UINT8", 1},
                                                                     {"BOOL", 1}}};
    const auto [name, width] = kTypes[draw() % kTypes.size()];
    datatype = name;
    for (size_t rank = draw() % 4; shape.size() < rank;) {
      elements *= shape.emplace_back(draw() % 5);
    }
    for (int64_t i = 0; i < elements * width; ++i) raw += static_cast<char>(draw());
  }

  std::string datatype;
  std::vector<int64_t> shape;
  int64_t elements = 1;
  std::string raw;
};

std::string SoundProtobuf(const DrawnTensors& tensors, Draw& draw) {
  ::inference::ModelInferRequest request;
  request.set_model_name("m");
  const bool typed = tensors.datatype == "FP32" && draw() % 2 == 0;
  for (const char* name : {"x", "y"}) {
    auto& input = *request.add_inputs();
    input.set_name(name);
    input.set_datatype(tensors.datatype);
    input.mutable_shape()->Add(tensors.shape.begin(), tensors.shape.end());
    if (typed) {
      input.mutable_contents()->mutable_fp32_contents()->Resize(static_cast<int>(tensors.elements),
                                                                1);
    } else {
      request.add_raw_input_contents(tensors.raw);
    }
  }
  if (draw() % 2 == 0) request.add_outputs()->set_name("z");
  return absl::StrCat(kProtobufMark, request.SerializeAsString());
}

std::string SoundHttp(const DrawnTensors& tensors, Draw& draw) {
  constexpr std::array kPaths = {"",
                                 "/health/ready",
                                 "/models/m",
                                 "/models/m/versions/1/config",
                                 "/models/m/stats",
                                 "/models/m/ready"};
  if (draw() % 8 == 0) {
    return absl::StrCat("GET /v2", kPaths[draw() % kPaths.size()], " HTTP/1.1\r\n\r\n");
  }
  std::vector<std::string> inputs;
  std::string binary;
  for (const char* name : {"x", "y"}) {
    const std::vector<std::string> numbers(tensors.elements,
                                           tensors.datatype == "BOOL" ? "true" : "7");
    const bool as_text = draw() % 2 == 0;
    if (!as_text) binary += tensors.raw;
    inputs.push_back(absl::StrCat(
        R"({"name":")", name, R"(","datatype":")", tensors.datatype, R"(","shape":[)",
        absl::StrJoin(tensors.shape, ","), "],",
        as_text ? absl::StrCat(R"("data":[)", absl::StrJoin(numbers, ","), "]}")
                : absl::StrCat(R"("parameters":{"binary_data_size":)", tensors.raw.size(), "}}")));
  }
  const std::string json = absl::StrCat(
      R"({"id":"a","inputs":[)", absl::StrJoin(inputs, ","), R"(],"outputs":[{"name":"z",)",
      R"("parameters":{"binary_data":)", draw() % 2 == 0 ? "true" : "false", "}}]}");
  const std::string body = json + binary;
  return absl::StrCat(
      "POST /v2/models/m/infer HTTP/1.1\r\nInference-Header-Content-Length: ", json.size(), "\r\n",
      draw() % 4 == 0 ? absl::StrCat("Transfer-Encoding: chunked\r\n\r\n", absl::Hex(body.size()),
                                     "\r\n", body, "\r\n0\r\n\r\n")
                      : absl::StrCat("Content-Length: ", body.size(), "\r\n\r\n", body));
}

}  // namespace

int TryInference(const std::string& bytes) {
  static FuzzedProtocol protocol;
  absl::string_view rest = bytes;
  return absl::ConsumePrefix(&rest, kProtobufMark) ? protocol.AsProtobuf(rest)
                                                   : protocol.OverHttp(rest);
}

std::string SoundInference(Draw& draw) {
  const DrawnTensors tensors(draw);
  return draw() % 3 == 0 ? SoundProtobuf(tensors, draw) : SoundHttp(tensors, draw);
}

}  // namespace opmux::test
