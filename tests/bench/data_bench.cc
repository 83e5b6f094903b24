// Times batches from the C++ client, call included. Its first argument says where the tensors are,
// and the rest are flags for its daemon:
//
//   inline    in the messages, over gRPC
//   echo      likewise, but a bare protobuf server sends the first input back; or stock_echo
//   shared    in shared memory, with the batch prepared once
//   kept      kept on the first GPU, by a stream
//
// Its result is all outputs, joined. Beside the commands of commands.h it has:
//
//   respond N for `shared`: as run, but the client also builds a response with every result
//   build N   for `shared`: as run, but the request is serialised for each call
//   kernel N  for `kept`: as run, but it gives the time that the device measured
#include <set>

#include "tests/bench/commands.h"
#include "tests/support/process.h"

namespace opmux::test {
namespace {

using Request = v1::ExecuteBatchRequest;
using Response = v1::ExecuteBatchResponse;

size_t Padded(size_t bytes) { return (bytes + 63) / 64 * 64; }

size_t BytesOf(const v1::Tensor& tensor) {
  size_t bytes = DtypeSize(tensor.dtype());
  for (const int64_t size : tensor.shape()) bytes *= size;
  return bytes;
}

const Response& Checked(const Response& response) {
  for (const v1::Result& result : response.results()) {
    if (!result.has_tensor()) throw std::runtime_error(result.error().message());
  }
  return response;
}

void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

class Bench {
 public:
  Bench(std::string mode, Arguments flags) : mode_(std::move(mode)) {
    flags.push_back("--memory_socket=" + folder_.File("memory"));
    if (mode_ == "inline") flags.emplace_back("--local_calls=false");
    if (mode_.ends_with("echo")) {
      client_.emplace(
          echo_.emplace(Arguments{Built("echo_server"), "1", mode_}).WordAfter("listening on "));
    } else {
      client_ = daemon_.emplace(flags).client();
    }
  }

  double Do(const std::string& command, const std::string& argument) {
    if (command == "load") return Load(argument);
    if (command == "save") return Save(argument);
    if (command == "run") return Repeat(argument, [&] { Run(); });
    if (command == "respond") return Repeat(argument, [&] { RunWithResponse(); });
    if (command == "build")
      return Repeat(argument, [&] { Checked(client_->Execute(batch()).value()); });
    if (command == "kernel") return KernelSeconds(argument);
    throw std::runtime_error("there is no command " + command);
  }

 private:
  Request& batch() { return *request_.mutable_batch(); }

  double Load(const std::string& json) {
    batch() = LoadRequest(json);
    if (mode_ != "shared" && mode_ != "kept") return 0;
    inputs_ = Share(*batch().mutable_inputs());
    stream_ = client_->OpenStream();
    if (mode_ == "kept") {
      v1::ExecuteStreamRequest upload;
      Request& uploaded = *upload.mutable_batch();
      uploaded.mutable_inputs()->Swap(batch().mutable_inputs());
      for (const v1::Tensor& input : uploaded.inputs()) Keep(uploaded, input.name());
      for (Request* each : {&uploaded, &batch()}) each->set_device("gpu");
      Checked(stream_->Execute(upload).value());
    }
    // The outputs are those that no op reads. Keeping them once shows their sizes.
    std::set<std::string> read;
    for (const v1::Op& op : batch().ops()) read.insert(op.inputs().begin(), op.inputs().end());
    for (const v1::Op& op : batch().ops()) {
      if (!read.contains(op.outputs(0))) Keep(batch(), op.outputs(0));
    }
    const Response kept = Checked(stream_->Execute(request_).value());
    results_.Clear();
    for (const v1::Result& result : kept.results()) *results_.Add() = result.tensor();
    outputs_ = Share(results_);
    if (mode_ == "kept") return 0;
    stream_ = nullptr;
    batch() = WithSharedOutputs(batch());
    prepared_.emplace(batch());
    return 0;
  }

  // Moves the tensors into a new region.
  SharedMemory Share(google::protobuf::RepeatedPtrField<v1::Tensor>& tensors) const {
    size_t end = 0;
    for (const v1::Tensor& tensor : tensors) end += Padded(BytesOf(tensor));
    SharedMemory memory = SharedMemory::Create(end, folder_.File("memory")).value();
    for (end = 0; v1::Tensor & tensor : tensors) {
      tensor.data().copy(memory.data<char>(end), tensor.data().size());
      tensor.clear_data();
      *tensor.mutable_shared() = memory.Span(end, BytesOf(tensor));
      end += Padded(BytesOf(tensor));
    }
    return memory;
  }

  Request WithSharedOutputs(Request request) const {
    request.clear_outputs();
    for (const v1::Tensor& result : results_) AddOutput(request, result.name(), result.shared());
    return request;
  }

  void Run() {
    if (mode_ == "shared") return Check(client_->Execute(*prepared_));
    Checked((mode_ == "kept" ? stream_->Execute(request_) : client_->Execute(batch())).value());
  }

  void RunWithResponse() {
    google::protobuf::Arena arena(arena_block_.data(), arena_block_.size());
    Response& response = *google::protobuf::Arena::CreateMessage<Response>(&arena);
    Check(client_->Execute(*prepared_, response));
    Checked(response);
  }

  double KernelSeconds(const std::string& count) {
    v1::ExecuteStreamRequest explained = request_;
    explained.mutable_batch()->set_explain(true);
    double seconds = 0;
    Repeat(count, [&] {
      const Response response = stream_->Execute(explained).value();
      for (const v1::Step& step : response.steps()) seconds += step.run_seconds();
    });
    return seconds;
  }

  double Save(const std::string& path) {
    if (!outputs_) return SaveTensor(path, client_->Execute(batch()).value().results(0).tensor());
    Run();
    if (mode_ == "kept") {
      v1::ExecuteStreamRequest download;
      *download.mutable_batch() = WithSharedOutputs({});
      Checked(stream_->Execute(download).value());
    }
    std::string bytes;
    for (const v1::Tensor& result : results_) {
      bytes.append(outputs_->data<char>(result.shared().offset()), result.shared().size());
    }
    const v1::Dtype dtype = results_[0].dtype();
    const auto elements = static_cast<int64_t>(bytes.size() / DtypeSize(dtype));
    return SaveTensor(path, MakeRawTensor(dtype, {elements}, std::move(bytes)));
  }

  const std::string mode_;
  TempDir folder_;
  std::optional<Daemon> daemon_;
  std::optional<Process> echo_;
  std::optional<Client> client_;
  std::unique_ptr<BatchStream> stream_;
  v1::ExecuteStreamRequest request_;
  std::optional<PreparedBatch> prepared_;
  google::protobuf::RepeatedPtrField<v1::Tensor> results_;
  std::optional<SharedMemory> inputs_;
  std::optional<SharedMemory> outputs_;
  std::vector<char> arena_block_ = std::vector<char>(1 << 20);
};

}  // namespace
}  // namespace opmux::test

// NOLINTNEXTLINE(bugprone-exception-escape): a tool may end with the exception's message.
int main(int argc, char** argv) {
  if (argc < 2) return 2;
  opmux::test::Bench bench(argv[1], {argv + 2, argv + argc});
  opmux::test::AnswerCommands(bench);
}
