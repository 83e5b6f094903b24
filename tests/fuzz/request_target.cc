#include <cstdlib>
#include <future>
#include <iostream>

#include "opmux/v1/opmux.pb.h"
#include "server/engine/engine.h"
#include "server/wire/encode.h"
#include "server/wire/message_decoder.h"
#include "tests/fuzz/targets.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

using wire::Envelope;

class FuzzedCall final : public Responder {
 public:
  FuzzedCall(const std::string& bytes, Envelope envelope) : decoder(InTwoChunks(bytes), envelope) {}

  wire::MessageDecoder decoder;
  std::promise<std::string> reply;  // Empty if the batch failed.

 private:
  static absl::Cord InTwoChunks(absl::string_view bytes) {
    absl::Cord cord = absl::MakeCordFromExternal(bytes.substr(0, bytes.size() / 3), [] {});
    cord.Append(absl::MakeCordFromExternal(bytes.substr(bytes.size() / 3), [] {}));
    return cord;
  }

  absl::StatusOr<double> ReplyBytes(const Batch& batch, const Plan& plan) const override {
    const wire::ReplySize size = wire::ReplySize::Of(batch, plan);
    if (size.least_on_wire > 1 << 20) return absl::ResourceExhaustedError("the reply is too large");
    return size.most_memory;
  }
  absl::Status Encode(const Outcome& outcome) override {
    // Every envelope's batch is read back as a stream's.
    encoded_ = std::string(wire::Encode(outcome, Envelope::kStream));
    return absl::OkStatus();
  }
  void Send(const absl::Status& status) override { reply.set_value(status.ok() ? encoded_ : ""); }

  std::string encoded_;
};

class FuzzedEngine {
 public:
  FuzzedEngine() {
    region_id_ = engine_.regions().Add(std::make_shared<Region>(
        Region{.data = memory_.data(), .size = memory_.size(), .writable = true, .file = 1}));
  }

  // Twice, so that the second finds the plan, and what the first kept.
  int Run(std::string bytes) {
    if (++runs_ % 256 == 0) engine_.ClearCaches();
    NameTheRegion(bytes);
    const std::unique_ptr<StreamState> state = engine_.OpenStream();
    int sound = 0;
    for (int i = 0; i < 2; ++i) {
      state->aborted = false;
      sound += Send(bytes, Envelope::kStream, state.get());
    }
    if (sound > 0) RunPrepared(bytes);
    return sound;
  }

 private:
  // Its id is random, so requests write 1 for it.
  void NameTheRegion(std::string& bytes) const {
    const std::string placeholder("\x09\x01\0\0\0\0\0\0\0", 9);
    for (size_t at = 0; (at = bytes.find(placeholder, at)) != std::string::npos; ++at) {
      bytes.replace(at + 1, 8, reinterpret_cast<const char*>(&region_id_), 8);
    }
  }

  // Runs the batch by its handle, as it was and then with its spans moved.
  void RunPrepared(const std::string& bytes) {
    v1::ExecuteStreamRequest request;
    v1::ExecutePreparedRequest run;
    if (!request.ParseFromString(bytes)) return;
    v1::ExecuteBatchRequest& batch = *request.mutable_batch();
    batch.set_prepare(*run.mutable_handle() = std::string(PreparedCalls::kHandleBytes, 'h'));
    Send(batch.SerializeAsString(), Envelope::kBatch);
    for (const v1::Tensor& input : batch.inputs()) {
      if (!input.data().empty()) run.add_data(input.data());
    }
    Send(run.SerializeAsString(), Envelope::kPrepared);
    const auto move = [&](const auto& tensors, auto& moved) {
      for (int i = 0; i < tensors.size(); ++i) {
        if (!tensors[i].has_shared()) continue;
        v1::MovedSpan& span = *moved.Add();
        span.set_index(i);
        *span.mutable_span() = tensors[i].shared();
        span.mutable_span()->set_offset(tensors[i].shared().offset() + bytes.size() % 64 * i);
      }
    };
    move(batch.inputs(), *run.mutable_inputs());
    move(batch.outputs(), *run.mutable_outputs());
    Send(run.SerializeAsString(), Envelope::kPrepared);
  }

  int Send(const std::string& bytes, Envelope envelope, StreamState* stream = nullptr) {
    const auto call = std::make_shared<FuzzedCall>(bytes, envelope);
    const Time deadline = Clock::now() + std::chrono::milliseconds(200);
    const Engine::JobHandle job = engine_.Submit(call->decoder, {call, nullptr, deadline, stream});
    v1::ExecuteStreamResponse response;
    if (!response.ParseFromString(call->reply.get_future().get())) {
      Fail("the reply cannot be parsed");
    }
    int sound = 0;
    for (const v1::Result& result : response.batch().results()) {
      const auto code = static_cast<absl::StatusCode>(result.error().code());
      if (code == absl::StatusCode::kInternal) Fail(result.error().message());
      sound += result.has_tensor() ? 1 : 0;
    }
    return sound;
  }

  [[noreturn]] static void Fail(const std::string& why) {
    std::cerr << why << "\n";
    std::abort();
  }

  std::vector<std::byte> memory_ = std::vector(4096, std::byte{1});
  Registry registry_;
  const std::unique_ptr<HostDevice> cpu_ = SetUpCpu(registry_, cpu::SupportedTargets().back(), 1);
  metrics::Counters counters_;
  Engine engine_{registry_, Devices{cpu_.get()}, counters_, {.memory_budget = 4 << 20}};
  uint64_t region_id_ = 0;
  int64_t runs_ = 0;
};

}  // namespace

int TryRequest(const std::string& bytes) {
  static auto* const daemon = new FuzzedEngine;
  return daemon->Run(bytes);
}

}  // namespace opmux::test
