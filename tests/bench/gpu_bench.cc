// What grouping gains on a GPU, call included. Its argument is cuda or opencl, and it prints one
// JSON object. All traffic is on loopback and stops after a fixed count.
#include <numeric>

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

void MeasureGrouping(const std::string& api, Figures& figures) {
  const Daemon on({"--devices=" + api});
  const Daemon off({"--devices=" + api, "--batch_enabled=false"});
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
      figures[absl::StrCat("batch_", name)].push_back(
          drive(*daemon, thousand, 1, 9).median_seconds);
      figures[absl::StrCat("rate_", name)].push_back(
          drive(*daemon, one, 64, 2000).calls_per_second);
    }
  }
  figures["mean_group_size"] = {on.client().GetStats()->batcher().mean_group_size()};
  std::cerr << on.client().GetStats()->devices(1).description() << "\n";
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
