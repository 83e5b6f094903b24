// What a call costs: one add of 256 floats beside a bare echo of the same bytes, and the idle
// daemon. Prints one JSON object. All traffic is on loopback and stops after a fixed count.
#include <numeric>
#include <thread>

#include "tests/bench/drive.h"

namespace opmux::test {
namespace {

void Run() {
  std::vector<float> x(256);
  std::iota(x.begin(), x.end(), 0.0F);
  const v1::ExecuteBatchRequest request = OneOp("add", {MakeTensor(x), MakeTensor(x)});
  for (float& value : x) value += value;
  const std::string sum = MakeTensor(x).data();
  const grpc::Slice slice(request.SerializeAsString());
  const grpc::ByteBuffer bytes(&slice, 1);

  using Side = std::function<Sample(int in_flight, int calls)>;
  Daemon batching;
  const Daemon unbatched({"--batch_preset=disabled"});
  Process echo_one({Built("echo_server"), "1"});
  Process echo_all({Built("echo_server"), std::to_string(std::thread::hardware_concurrency())});

  // The same client code sends the same bytes to each server, and checks how its reply ends.
  const auto raw = [&](const Client& client, const std::string& ending) -> Side {
    return [&bytes, client, ending](int in_flight, int calls) {
      return Drive<grpc::ByteBuffer, grpc::ByteBuffer>(
          client, bytes, in_flight, calls,
          [&](const grpc::ByteBuffer& reply) { return TextOf(reply).ends_with(ending); });
    };
  };
  const Side with_protobuf = [&](int in_flight, int calls) {
    return Drive<v1::ExecuteBatchRequest, v1::ExecuteBatchResponse>(
        batching.client(), request, in_flight, calls,
        [&](const auto& reply) { return reply.results(0).tensor().data() == sum; });
  };
  const std::string echoed = request.SerializeAsString();
  const std::map<std::string, Side> sides = {
      {"opmux", raw(batching.client(), sum)},
      {"protobuf", with_protobuf},
      {"unbatched", raw(unbatched.client(), sum)},
      {"echo_one", raw(Client(echo_one.WordAfter("listening on ")), echoed)},
      {"echo_all", raw(Client(echo_all.WordAfter("listening on ")), echoed)}};

  // Many short turns, so that a slow spell of the machine falls on every side alike.
  Figures samples;
  for (int round = 0; round < 61; ++round) {
    for (const auto& [name, side] : sides)
      samples[name + "_latency"].push_back(side(1, 250).median_seconds);
    for (const auto& [name, side] : sides)
      samples[name + "_rate"].push_back(side(64, 2000).calls_per_second);
  }

  const double busy = batching.CpuSeconds();
  const Clock::time_point start = Clock::now();
  std::this_thread::sleep_for(std::chrono::seconds(5));
  samples["idle_cores"] = {(batching.CpuSeconds() - busy) / SecondsSince(start)};
  samples["idle_bytes"] = {static_cast<double>(batching.Memory("VmRSS"))};
  samples.Print();
}

}  // namespace
}  // namespace opmux::test

// NOLINTNEXTLINE(bugprone-exception-escape): a tool may end with the exception's message.
int main() { opmux::test::Run(); }
