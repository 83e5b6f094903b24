// Times batches in this process, through the daemon's planner, executor and kernels but without a
// call. Its arguments are a CPU target and a thread count. Each line of input is a command, and is
// answered with one number:
//
//   load JSON     takes an ExecuteBatchRequest; an input that is named *.npy is read from that file
//   run N         runs its plan N times, and gives the seconds
//   whole N       likewise, with decoding and planning each time
//   save FILE     writes its first result as .npy
//   memcpy N      copies its first input N times on all threads, and gives the seconds
#include <google/protobuf/util/json_util.h>

#include <iostream>

#include "client/cli/npy.h"
#include "kernels/cpu/thread_pool.h"
#include "opmux/request.h"
#include "server/rpc/decode.h"
#include "server/rpc/wire_dtype.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

class Bench {
 public:
  Bench(cpu::Target target, int threads)
      : runner_(target, threads, /*guarded=*/false), pool_(cpu::MakeThreadPool(threads)) {}

  double Do(const std::string& command, const std::string& argument) {
    if (command == "load") return Load(argument);
    if (command == "save") return Save(argument);
    if (command == "run") return Repeat(argument, [&] { runner_.Run(batch_, plan_).value(); });
    if (command == "whole") return Repeat(argument, [&] { runner_.Run(Decode()).value(); });
    if (command == "memcpy") return Memcpy(argument);
    throw std::runtime_error("there is no command " + command);
  }

 private:
  static double Repeat(const std::string& count, absl::FunctionRef<void()> action) {
    const Time start = Clock::now();
    for (int left = std::stoi(count); left > 0; --left) action();
    return ToSeconds(Clock::now() - start);
  }

  Batch Decode() const {
    Batch batch;
    if (!rpc::Decode(request_, batch).ok()) throw std::runtime_error("a bad request");
    return batch;
  }

  double Load(const std::string& json) {
    request_ = std::make_shared<v1::ExecuteBatchRequest>();
    if (!google::protobuf::util::JsonStringToMessage(json, request_.get()).ok()) {
      throw std::runtime_error("bad JSON");
    }
    for (v1::Tensor& input : *request_->mutable_inputs()) {
      const std::string name = input.name();
      if (name.ends_with(".npy")) (input = cli::ReadNpy(name).value()).set_name(name);
    }
    batch_ = Decode();
    for (Batch::Input& input : batch_.inputs) {  // Aligned, as the peers' arrays are.
      Tensor& tensor = input.tensor.value();
      const Buffer copy = runner_.cpu().Allocate(tensor.type.bytes());
      std::copy_n(tensor.buffer.get(), tensor.type.bytes(), copy.get());
      tensor.buffer = copy;
    }
    plan_ = runner_.MakePlan(batch_).value();
    copy_ = nullptr;
    return 0;
  }

  double Save(const std::string& path) {
    const Outcome::Result result = runner_.Run(batch_, plan_).value().results.at(0);
    if (!result.fault.status.ok()) throw std::runtime_error(result.fault.status.ToString());
    const TensorType& type = result.tensor.type;
    const auto* bytes = reinterpret_cast<const char*>(result.tensor.buffer.get());
    const v1::Tensor tensor =
        MakeRawTensor(rpc::ToWire(type.dtype), {type.shape.begin(), type.shape.end()},
                      {bytes, bytes + type.bytes()});
    if (!cli::WriteNpy(path, tensor).ok()) throw std::runtime_error("cannot write " + path);
    return 0;
  }

  double Memcpy(const std::string& count) {
    const Tensor& from = batch_.inputs.at(0).tensor.value();
    if (copy_ == nullptr) copy_ = runner_.cpu().Allocate(from.type.bytes());
    const int64_t share = from.type.bytes() / pool_->threads();
    return Repeat(count, [&] {
      pool_->Run(pool_->threads(), [&](int lane) {
        std::memcpy(copy_.get() + lane * share, from.buffer.get() + lane * share, share);
      });
    });
  }

  Runner runner_;
  std::unique_ptr<cpu::ThreadPool> pool_;
  std::shared_ptr<v1::ExecuteBatchRequest> request_;
  Batch batch_;
  Plan plan_;
  Buffer copy_;
};

}  // namespace
}  // namespace opmux::test

// NOLINTNEXTLINE(bugprone-exception-escape): a tool may end with the exception's message.
int main(int argc, char** argv) {
  if (argc != 3) return 2;
  opmux::test::Bench bench(opmux::cpu::ParseTarget(argv[1]).value(), std::stoi(argv[2]));
  for (std::string command, argument; std::cin >> command && std::getline(std::cin, argument);) {
    std::cout << bench.Do(command, argument.erase(0, 1)) << "\n" << std::flush;
  }
}
