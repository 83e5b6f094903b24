// Times batches in this process, through the daemon's planner, executor and kernels but without a
// call. Its arguments are a CPU target and a thread count. Beside the commands of commands.h it
// has:
//
//   whole N       as run, with decoding and planning each time
//   memcpy N      copies its first input N times on all threads, and gives the seconds
#include "kernels/cpu/tile_context.h"
#include "opmux/request.h"
#include "server/wire/decode.h"
#include "server/wire/dtype.h"
#include "tests/bench/commands.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

class Bench {
 public:
  Bench(cpu::Target target, int threads)
      : runner_(target, threads, /*guarded=*/false), pool_(threads) {}

  double Do(const std::string& command, const std::string& argument) {
    if (command == "load") return Load(argument);
    if (command == "save") return Save(argument);
    if (command == "run") return Repeat(argument, [&] { runner_.Run(batch_, plan_).value(); });
    if (command == "whole") return Repeat(argument, [&] { runner_.Run(Decode()).value(); });
    if (command == "memcpy") return Memcpy(argument);
    throw std::runtime_error("there is no command " + command);
  }

 private:
  Batch Decode() const {
    Batch batch;
    if (!wire::Decode(request_, {}, Regions(), batch).ok())
      throw std::runtime_error("a bad request");
    return batch;
  }

  double Load(const std::string& json) {
    request_ = LoadRequest(json);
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
    return SaveTensor(
        path, MakeRawTensor(wire::ToWire(type.dtype), {type.shape.begin(), type.shape.end()},
                            {bytes, bytes + type.bytes()}));
  }

  double Memcpy(const std::string& count) {
    const Tensor& from = batch_.inputs.at(0).tensor.value();
    if (copy_ == nullptr) copy_ = runner_.cpu().Allocate(from.type.bytes());
    const int64_t share = from.type.bytes() / pool_.threads();
    return Repeat(count, [&] {
      cpu::TileContext(&pool_, nullptr, meter_)
          .ForEachTile(pool_.threads(), [&](int64_t part, Lane) {
            std::memcpy(copy_.get() + part * share, from.buffer.get() + part * share, share);
          });
    });
  }

  Runner runner_;
  cpu::ThreadPool pool_;
  UtilizationMeter meter_{Clock::now()};
  v1::ExecuteBatchRequest request_;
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
  opmux::test::AnswerCommands(bench);
}
