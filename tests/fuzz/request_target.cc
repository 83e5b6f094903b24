#include <cstdlib>
#include <future>
#include <iostream>

#include "server/rpc/batch_job.h"
#include "tests/fuzz/targets.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

class FuzzedJob final : public rpc::BatchJob {
 public:
  FuzzedJob(const rpc::Daemon& daemon, StreamState& state)
      : BatchJob(daemon, rpc::Envelope::kStream), state_(state) {}

  using WireJob::Start;

  std::promise<std::string> reply;  // Empty if the batch failed.

 private:
  const StreamState* stream() const override { return &state_; }

  void Reply(absl::StatusOr<Outcome> outcome) override {
    const bool sound = outcome.ok() && StreamState::Conclude(*outcome);
    const absl::StatusOr<grpc::ByteBuffer> bytes = Serialize(outcome);
    grpc::Slice whole;
    if (!bytes.ok() || !bytes->DumpToSingleSlice(&whole).ok()) return reply.set_value("");
    if (sound) state_.Commit(planned()->batch, planned()->plan, *outcome, lasting());
    reply.set_value({whole.begin(), whole.end()});
  }

  StreamState& state_;
};

class FuzzedDaemon {
 public:
  FuzzedDaemon() {
    region_id_ = engine_.regions().Add(std::make_shared<Region>(
        Region{.data = memory_.data(), .size = memory_.size(), .writable = true, .file = 1}));
  }

  // Twice, so that the second finds the plan, and what the first kept.
  int Run(std::string bytes) {
    if (++runs_ % 256 == 0) engine_.ClearCaches();
    NameTheRegion(bytes);
    const std::unique_ptr<StreamState> state = engine_.OpenStream();
    return Send(bytes, *state) + Send(bytes, *state);
  }

 private:
  // Its id is random, so requests write 1 for it.
  void NameTheRegion(std::string& bytes) const {
    const std::string placeholder("\x09\x01\0\0\0\0\0\0\0", 9);
    for (size_t at = 0; (at = bytes.find(placeholder, at)) != std::string::npos; ++at) {
      bytes.replace(at + 1, 8, reinterpret_cast<const char*>(&region_id_), 8);
    }
  }

  int Send(const std::string& bytes, StreamState& state) {
    const std::array slices = {grpc::Slice(bytes.substr(0, bytes.size() / 3)),
                               grpc::Slice(bytes.substr(bytes.size() / 3))};
    grpc::ByteBuffer request(slices.data(), slices.size());
    const auto job = std::make_shared<FuzzedJob>(daemon_, state);
    job->cancellation().set_deadline(Clock::now() + std::chrono::milliseconds(200));
    rpc::Queue queue;
    job->Start(job, nullptr, request, context_, queue);
    engine_.Poll(/*more_ready=*/false);
    const std::string reply = job->reply.get_future().get();
    v1::ExecuteStreamResponse response;
    if (!response.ParseFromString(reply)) Fail("the reply cannot be parsed");
    int sound = 0;
    for (const v1::Result& result : response.batch().results()) {
      if (result.error().code() == grpc::INTERNAL) Fail(result.error().message());
      sound += result.has_tensor() ? 1 : 0;
    }
    return sound;
  }

  [[noreturn]] static void Fail(const std::string& why) {
    std::cerr << why << "\n";
    std::abort();
  }

  const grpc::ServerContext context_;  // First, since it starts gRPC.
  std::vector<std::byte> memory_ = std::vector(4096, std::byte{1});
  Registry registry_;
  const std::unique_ptr<HostDevice> cpu_ = SetUpCpu(registry_, cpu::SupportedTargets().back(), 1);
  metrics::Counters counters_;
  Engine engine_{registry_, Devices{cpu_.get()}, counters_, {.memory_budget = 4 << 20}};
  rpc::RequestLog log_{counters_, Duration::max()};
  const rpc::Token token_;
  const rpc::Daemon daemon_ = {engine_, counters_, log_, token_, /*max_message=*/1 << 20};
  uint64_t region_id_ = 0;
  int64_t runs_ = 0;
};

}  // namespace

int TryRequest(const std::string& bytes) {
  static auto* const daemon = new FuzzedDaemon;
  return daemon->Run(bytes);
}

}  // namespace opmux::test
