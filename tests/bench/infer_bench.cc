// infer_bench ADDRESS: the model "mlp" of that daemon through ModelInfer, beside ExecuteBatch. One
// client sends both as prebuilt bytes. Prints one JSON object, after a fixed count of calls.
#include "absl/strings/match.h"
#include "inference/grpc_service.pb.h"
#include "tests/bench/drive.h"

namespace opmux::test {
namespace {

void Run(const Client& client) {
  v1::Tensor x = MakeTensor(std::vector<float>(256, 0.5F));
  x.mutable_shape()->Resize(2, 256);
  x.set_shape(0, 1);
  const v1::ExecuteBatchRequest batch = OneOp("models.mlp", {x});
  const std::string y = client.Execute(batch).value().results(0).tensor().data();

  inference::ModelInferRequest infer;
  infer.set_model_name("mlp");
  auto& input = *infer.add_inputs();
  input.set_name("x");
  input.set_datatype("FP32");
  *input.mutable_shape() = x.shape();
  infer.add_raw_input_contents(x.data());

  const auto drive = [&](const google::protobuf::Message& request, const char* method,
                         int in_flight) {
    const grpc::Slice slice(request.SerializeAsString());
    const auto right = [&](const grpc::ByteBuffer& reply) {
      return absl::StrContains(TextOf(reply), y);
    };
    return Drive<grpc::ByteBuffer, grpc::ByteBuffer>(client, {&slice, 1}, in_flight,
                                                     in_flight == 1 ? 250 : 2000, right, method)
        .calls_per_second;
  };
  Figures samples;
  for (int round = 0; round < 41; ++round) {
    for (const int in_flight : {1, 16}) {
      samples[absl::StrCat("batch_", in_flight)].push_back(drive(batch, kExecuteBatch, in_flight));
      samples[absl::StrCat("infer_", in_flight)].push_back(
          drive(infer, "/inference.GRPCInferenceService/ModelInfer", in_flight));
    }
  }
  samples.Print();
}

}  // namespace
}  // namespace opmux::test

// NOLINTNEXTLINE(bugprone-exception-escape): a tool may end with the exception's message.
int main(int argc, char** argv) {
  if (argc != 2) return 2;
  opmux::test::Run(opmux::Client(argv[1]));
}
