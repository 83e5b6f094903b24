// What grouping gains on a GPU, call included. Its argument is cuda or opencl, and it prints one
// JSON object. All traffic is on loopback and stops after a fixed count.
#include "tests/bench/drive.h"

namespace opmux::test {
namespace {

using Request = v1::ExecuteBatchRequest;
using Response = v1::ExecuteBatchResponse;

std::vector<float> Ramp(float first, float step) {
  std::vector<float> values(256);
  for (size_t i = 0; i < values.size(); ++i) values[i] = first + step * static_cast<float>(i);
  return values;
}

// Add number i gives Ramp(i, 2).
Request Adds(int count) {
  Request request;
  request.set_device("gpu");
  for (int i = 0; i < count; ++i) {
    const std::string n = std::to_string(i);
    AddInput(request, "a" + n, MakeTensor(Ramp(static_cast<float>(i), 1)));
    AddInput(request, "b" + n, MakeTensor(Ramp(0, 1)));
    AddOp(request, "add", {"a" + n, "b" + n}, {"c" + n});
  }
  return request;
}

// The same adds, with all their tensors in shared memory.
class SharedAdds {
 public:
  SharedAdds(Request request, const std::string& socket)
      : request_(std::move(request)),
        memory_(SharedMemory::Create(3 * kBytes * request_.ops_size(), socket).value()) {
    size_t end = 0;
    for (const v1::Op& op : request_.ops()) {
      AddOutput(request_, op.outputs(0), memory_.Span(std::exchange(end, end + kBytes), kBytes));
    }
    for (v1::Tensor& input : *request_.mutable_inputs()) {
      std::exchange(*input.mutable_data(), "").copy(memory_.data<char>(end), kBytes);
      *input.mutable_shared() = memory_.Span(std::exchange(end, end + kBytes), kBytes);
    }
  }

  double Seconds(const Client& client, const std::string& sums) const {
    std::fill_n(memory_.data<char>(), sums.size(), 0);
    return Drive<Request, Response>(client, request_, 1, 9,
                                    [&](const Response& /*reply*/) {
                                      return std::string_view(memory_.data<char>(), sums.size()) ==
                                             sums;
                                    })
        .median_seconds;
  }

 private:
  static constexpr size_t kBytes = 256 * sizeof(float);

  Request request_;
  SharedMemory memory_;
};

void MeasureGrouping(const std::string& api, Figures& figures) {
  const TempDir sockets;
  const Daemon on({"--devices=" + api, "--memory_socket=" + sockets.File("on")});
  const Daemon off(
      {"--devices=" + api, "--memory_socket=" + sockets.File("off"), "--batch_enabled=false"});
  std::vector<std::string> sums(1000);
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] = MakeTensor(Ramp(static_cast<float>(i), 2)).data();
  const auto drive = [&](const Daemon& daemon, const Request& request, int in_flight, int calls) {
    return Drive<Request, Response>(daemon.client(), request, in_flight, calls, [&](auto& reply) {
      const auto data = [](const v1::Result& result) -> auto& { return result.tensor().data(); };
      return std::ranges::equal(reply.results(), absl::MakeSpan(sums).first(request.ops_size()), {},
                                data);
    });
  };
  const Request one = Adds(1);
  const Request thousand = Adds(1000);
  for (int round = 0; round < 15; ++round) {
    for (const auto& [name, daemon] : {std::pair{"on", &on}, {"off", &off}}) {
      figures[absl::StrCat("shared_", name)].push_back(
          SharedAdds(thousand, sockets.File(name))
              .Seconds(daemon->client(), absl::StrJoin(sums, "")));
      figures[absl::StrCat("batch_", name)].push_back(
          drive(*daemon, thousand, 1, 9).median_seconds);
      figures[absl::StrCat("rate_", name)].push_back(
          drive(*daemon, one, 64, 2000).calls_per_second);
    }
  }
}

}  // namespace
}  // namespace opmux::test

// NOLINTNEXTLINE(bugprone-exception-escape): a tool may end with the exception's message.
int main(int argc, char** argv) {
  if (argc != 2) return 2;
  opmux::test::Figures figures;
  opmux::test::MeasureGrouping(argv[1], figures);
  figures.Print();
}
