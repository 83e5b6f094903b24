// ExecuteStream: order, kept tensors, failures, and clients that stop.
#include <csignal>
#include <thread>

#include "tests/e2e/calls.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using StreamRequest = v1::ExecuteStreamRequest;

StreamRequest Store(const std::string& name, const std::vector<float>& values) {
  StreamRequest request;
  AddInput(*request.mutable_batch(), name, MakeTensor(values));
  Keep(*request.mutable_batch(), name);
  return request;
}

StreamRequest Fetch(const std::string& name) {
  StreamRequest request;
  AddOutput(*request.mutable_batch(), name);
  return request;
}

// m = op(m, x).
StreamRequest Update(const std::string& op, const std::vector<float>& x) {
  StreamRequest request;
  AddInput(*request.mutable_batch(), "x", MakeTensor(x));
  AddOp(*request.mutable_batch(), op, {"m", "x"}, {"m"});
  Keep(*request.mutable_batch(), "m");
  return request;
}

StreamRequest Resuming(StreamRequest request) {
  request.set_resume(true);
  return request;
}

class Streams : public testing::Test {
 protected:
  absl::StatusOr<std::vector<float>> Run(const StreamRequest& request, int result = 0) {
    return Floats(stream_->Execute(request), result);
  }

  SharingDaemon daemon_{{"--memory_budget=64MiB", "--max_message=40MiB", "--keepalive=1s"}};
  std::unique_ptr<BatchStream> stream_ = daemon_.client().OpenStream();
};

TEST_F(Streams, BatchesSentAheadRunInOrderOnOnePlan) {
  stream_->Send(Store("m", {0}));
  const std::jthread sender([this] {
    for (int i = 1; i <= 500; ++i) {
      StreamRequest request = Update("add", {static_cast<float>(i)});
      AddOutput(*request.mutable_batch(), "m");
      stream_->Send(request);
    }
  });
  const v1::Tensor kept = stream_->Receive().value().results(0).tensor();
  EXPECT_THAT(kept.shape(), ElementsAre(1));
  EXPECT_EQ(kept.data(), "");
  for (int i = 1; i <= 500; ++i) {
    ASSERT_THAT(Floats(stream_->Receive(), 1).value(), ElementsAre(i * (i + 1) / 2));
  }
  EXPECT_EQ(MetricValue(daemon_.Metrics(), R"(opmux_plan_cache_total{result="miss"})"), 2);
}

TEST_F(Streams, APlanFollowsTheKeptTensorsOfItsOwnStream) {
  const std::unique_ptr<BatchStream> other = daemon_.client().OpenStream();
  StreamRequest square;
  AddOp(*square.mutable_batch(), "square", {"m"}, {"y"});
  EXPECT_TRUE(IsInvalid(Run(square), "nor kept"));
  ASSERT_TRUE(IsOk(Run(Store("m", {2}))));
  EXPECT_THAT(Run(square).value(), ElementsAre(4));
  EXPECT_TRUE(IsInvalid(Floats(other->Execute(square)), "nor kept"));
  ASSERT_TRUE(IsOk(other->Execute(Store("m", {3, 4}))));
  EXPECT_THAT(Floats(other->Execute(square)).value(), ElementsAre(9, 16));
  EXPECT_THAT(Run(square).value(), ElementsAre(4));
  EXPECT_TRUE(IsInvalid(Floats(daemon_.client().Execute(square.batch())), "\"m\""));
}

TEST_F(Streams, AFailedUpdateChangesNothingAndAbortsWhatWasSentAhead) {
  ASSERT_TRUE(IsOk(Run(Store("m", {1, 2}))) && IsOk(Run(Store("old", {5}))));
  StreamRequest bad = Update("add", {1, 1});
  AddOp(*bad.mutable_batch(), "nope", {"x"}, {"n"});
  Keep(*bad.mutable_batch(), "n");
  bad.add_release("old");
  for (const StreamRequest& request :
       {bad, Update("add", {10, 10}), Fetch("m"), Resuming(Fetch("m"))}) {
    stream_->Send(request);
  }
  const auto failed = stream_->Receive();
  EXPECT_TRUE(Fails(Floats(failed, 0), StatusCode::kAborted, "\"n\" failed"));
  EXPECT_TRUE(Fails(Floats(failed, 1), StatusCode::kNotFound));
  for (int i = 0; i < 2; ++i)
    EXPECT_TRUE(Fails(stream_->Receive(), StatusCode::kAborted, "resume"));
  EXPECT_THAT(Floats(stream_->Receive()).value(), ElementsAre(1, 2));
  EXPECT_THAT(Run(Fetch("old")).value(), ElementsAre(5));
}

TEST_F(Streams, OnlyAFailureThatCouldChangeStateAborts) {
  const SharedMemory memory = daemon_.Share(4);
  StreamRequest unknown_op;
  AddOp(*unknown_op.mutable_batch(), "nope", {}, {"y"});
  StreamRequest unknown_field = Fetch("y");
  unknown_field.GetReflection()->MutableUnknownFields(&unknown_field)->AddVarint(77, 1);
  for (const StreamRequest& failing : {unknown_op, Fetch("undefined"), unknown_field}) {
    std::vector requests(4, failing);
    Keep(*requests[1].mutable_batch(), "y");
    requests[2].add_release("y");
    AddOutput(*requests[3].mutable_batch(), "y", memory.Span(0, 4));
    for (const StreamRequest& request : requests) {
      EXPECT_FALSE(Run(Resuming(request)).ok());
      EXPECT_EQ(stream_->Execute({}).ok(), &request == requests.data());
    }
  }
  EXPECT_FALSE(stream_->ended());
}

TEST_F(Streams, ReleasesComeBeforeKeepsAndTheMemoryReturns) {
  const std::vector<float> large(1 << 20, 3);
  ASSERT_TRUE(IsOk(Run(Store("m", large))));
  StreamRequest rename;
  AddOp(*rename.mutable_batch(), "reshape", {"m"}, {"view"}, {{"shape", {2, -1}}});
  for (const char* name : {"view", "m"}) Keep(*rename.mutable_batch(), name);
  for (const char* name : {"m", "never kept"}) rename.add_release(name);
  ASSERT_TRUE(IsOk(Run(rename)));
  StreamRequest release;
  release.add_release("m");
  ASSERT_TRUE(IsOk(stream_->Execute(release)));
  EXPECT_EQ(Run(Fetch("view")).value(), large);
  EXPECT_TRUE(Eventually([&] { return CpuOf(daemon_.client()).memory_used_bytes() >> 20 == 4; }));
  release.set_release(0, "view");
  ASSERT_TRUE(IsOk(stream_->Execute(release)));
  EXPECT_TRUE(Eventually([&] { return CpuOf(daemon_.client()).memory_used_bytes() == 0; }));
}

TEST_F(Streams, WhatIsKeptFromSharedMemoryIsACopy) {
  const SharedMemory memory = daemon_.Share(4);
  *memory.data<float>() = 3;
  StreamRequest request;
  AddInput(*request.mutable_batch(), "x", MakeSharedTensor(v1::DTYPE_F32, {1}, memory.Span(0, 4)));
  AddOp(*request.mutable_batch(), "flatten", {"x"}, {"m"});
  Keep(*request.mutable_batch(), "m");
  ASSERT_TRUE(IsOk(Run(request)));
  *memory.data<float>() = 4;
  request.Clear();
  AddOutput(*request.mutable_batch(), "m", memory.Span(0, 4));
  ASSERT_TRUE(IsOk(Run(request)));
  EXPECT_EQ(*memory.data<float>(), 3);
}

TEST_F(Streams, KeptTensorsLeaveRoomForOthers) {
  const std::vector<float> large(1 << 20);
  int kept = 0;
  while (Run(Store(std::to_string(kept), large)).ok()) ++kept;
  EXPECT_EQ(kept, 11);
  EXPECT_TRUE(
      Fails(Run(Resuming(Store("more", large))), StatusCode::kResourceExhausted, "release"));
  EXPECT_TRUE(IsOk(daemon_.client().Run("neg", {MakeTensor(large)})));
  EXPECT_TRUE(Fails(daemon_.client().Run("expand", {MakeScalar(1.0F)}, {{"shape", 8 << 20}}),
                    StatusCode::kResourceExhausted, "kept tensors"));
  stream_ = nullptr;
  EXPECT_TRUE(ComesToRest(daemon_.client()));
}

TEST_F(Streams, OnlyARequestOverTheMessageSizeEndsIt) {
  StreamRequest wide;
  *wide.mutable_batch() = OneOp("expand", {MakeScalar(1.0F)}, {{"shape", 11 << 20}});
  EXPECT_TRUE(Fails(Run(wide), StatusCode::kResourceExhausted, "--max_message"));
  EXPECT_FALSE(stream_->ended());
  EXPECT_TRUE(Fails(Run(Store("m", std::vector<float>(11 << 20))), StatusCode::kResourceExhausted));
  EXPECT_TRUE(stream_->ended());
  EXPECT_TRUE(ComesToRest(daemon_.client()));
}

TEST_F(Streams, StreamsThatAreCancelledAtAnyPointLeakNothing) {
  stream_ = nullptr;
  StreamRequest slow;
  *slow.mutable_batch() = LongWork(2);
  for (int i = 0; i < 300; ++i) {
    const auto stream = daemon_.client().OpenStream({std::chrono::microseconds(100 + 37 * i)});
    stream->Send(Store("m", std::vector<float>(1 << i % 16)));
    for (int more = 0; more < i % 4; ++more) stream->Send(i % 7 == 0 ? slow : Update("add", {1}));
    for (int read = 0; read < i % 3 && read <= i % 4; ++read) stream->Receive().IgnoreError();
  }
  EXPECT_TRUE(ComesToRest(daemon_.client()));
}

TEST_F(Streams, AKilledOrFrozenClientsMemoryReturns) {
  stream_ = nullptr;
  for (const int signal : {SIGKILL, SIGSTOP}) {
    Process client({Built("holding_client"), daemon_.address(), daemon_.socket()});
    client.WordAfter("holding ");
    const v1::GetStatsResponse stats = daemon_.client().GetStats().value();
    EXPECT_GE(stats.devices(0).memory_used_bytes(), 1 << 20);
    EXPECT_EQ(stats.shared_regions(), 1);
    client.Signal(signal);
    EXPECT_TRUE(Eventually([&] { return CpuOf(daemon_.client()).memory_used_bytes() == 0; }));
  }
  EXPECT_TRUE(ComesToRest(daemon_.client()));
}

TEST(StreamsUnderLoad, AClientThatNeverReadsIsHeldBack) {
  SharingDaemon daemon;
  Process client({Built("holding_client"), daemon.address(), daemon.socket(), "flood"});
  client.WordAfter("holding ");
  const auto answered = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return MetricValue(daemon.Metrics(),
                       R"(opmux_requests_total{method="ExecuteStream",code="OK"})");
  };
  double count = 0;
  EXPECT_TRUE(Eventually([&] { return (count = answered()) == answered(); }));
  EXPECT_THAT(count, testing::AllOf(testing::Gt(1), testing::Lt(500)));
  EXPECT_LT(CpuOf(daemon.client()).memory_used_bytes(), 8 << 20);
  EXPECT_LT(daemon.Memory("VmRSS"), 400 << 20);
  EXPECT_TRUE(IsOk(daemon.client().Run("neg", {MakeScalar(1.0F)})));
  client.Signal(SIGKILL);
  EXPECT_TRUE(ComesToRest(daemon.client()));
}

TEST_F(Streams, SigtermAnswersTheRunningBatchAndEndsEveryStream) {
  const std::unique_ptr<BatchStream> idle = daemon_.client().OpenStream();
  ASSERT_TRUE(IsOk(idle->Execute(Store("m", {1}))));
  StreamRequest slow;
  *slow.mutable_batch() = LongWork(15);
  stream_->Send(slow);
  ASSERT_TRUE(Eventually([&] { return daemon_.client().GetStats()->registry().op_lookups() > 0; }));
  daemon_.Signal(SIGTERM);
  EXPECT_TRUE(IsOk(Floats(stream_->Receive())));
  for (BatchStream* stream : {stream_.get(), idle.get()}) {
    EXPECT_TRUE(Fails(stream->Receive(), StatusCode::kUnavailable, "shutting down"));
  }
  EXPECT_EQ(daemon_.Wait(), 0);
}

}  // namespace
}  // namespace opmux::test
