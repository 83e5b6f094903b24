// Prepared calls: the protocol by hand, and PreparedBatch.
#include <csignal>
#include <thread>

#include "opmux/v1/opmux.grpc.pb.h"
#include "tests/e2e/calls.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

double Answered(Daemon& daemon, const std::string& method) {
  return MetricValue(daemon.Metrics(),
                     R"(opmux_requests_total{method=")" + method + R"(",code="OK"})");
}

// Multiplies by a factor that is a constant of the op.
v1::OpDefinition Scaling(const std::string& version, float factor) {
  v1::OpDefinition definition;
  definition.set_name("test.scale");
  definition.set_version(version);
  definition.add_inputs("x");
  definition.add_outputs("y");
  AddConstant(definition, "k", MakeScalar(factor));
  AddOp(definition, "mul", {"x", "k"}, {"y"});
  return definition;
}

class Prepared : public testing::Test {
 protected:
  // One float, by its index in the region.
  v1::SharedSpan At(size_t index) const { return memory_.Span(4 * index, 4); }
  v1::Tensor TensorAt(size_t index) const {
    return MakeSharedTensor(v1::DTYPE_F32, {1}, At(index));
  }

  // floats[1] = floats[0] + the inline input. The negated sum comes back in the reply.
  v1::ExecuteBatchRequest Sum() const {
    v1::ExecuteBatchRequest batch = OneOp("add", {TensorAt(0), MakeScalar(1.0F)});
    AddOp(batch, "neg", {"y"}, {"z"});
    AddOutput(batch, "y", At(1));
    AddOutput(batch, "z");
    return batch;
  }

  bool Prepare(v1::ExecuteBatchRequest batch) {
    batch.set_prepare(handle_);
    return client_.Execute(batch).value().prepared();
  }

  v1::ExecutePreparedRequest RunWith(float addend) const {
    v1::ExecutePreparedRequest run;
    run.set_handle(handle_);
    run.add_data(MakeScalar(addend).data());
    return run;
  }

  static void Move(v1::MovedSpan* moved, uint32_t index, const v1::SharedSpan& span) {
    moved->set_index(index);
    *moved->mutable_span() = span;
  }

  absl::StatusOr<v1::ExecutePreparedResponse> Send(const v1::ExecutePreparedRequest& run,
                                                   const std::string& name = "owner") {
    grpc::ClientContext context;
    context.AddMetadata("opmux-client", name);
    v1::ExecutePreparedResponse response;
    const grpc::Status status =
        v1::DispatchService::Stub(client_.channel()).ExecutePrepared(&context, run, &response);
    if (status.ok()) return response;
    return absl::Status(static_cast<StatusCode>(status.error_code()), status.error_message());
  }

  static Client Named(const std::string& address) {
    ClientSettings settings;
    settings.address = address;
    settings.name = "owner";
    return Client(settings);
  }

  SharingDaemon daemon_;
  const Client client_ = Named(daemon_.address());
  SharedMemory memory_ = daemon_.Share(4096);
  float* const floats_ = memory_.data<float>();
  const std::string handle_ = "sixteen bytes ok";
};

TEST_F(Prepared, ARunTakesNewDataAndMovedSpansAndLeavesOutSharedResults) {
  ASSERT_TRUE(Prepare(Sum()));
  floats_[0] = 10;
  floats_[2] = 20;
  v1::ExecutePreparedRequest run = RunWith(5);
  const v1::ExecuteBatchResponse reply = Send(run)->batch();
  EXPECT_EQ(floats_[1], 15);
  ASSERT_EQ(reply.results_size(), 1);
  EXPECT_THAT(*Floats(reply), ElementsAre(-15));

  Move(run.add_inputs(), 0, At(2));
  Move(run.add_outputs(), 0, At(3));
  EXPECT_THAT(*Floats(Send(run)->batch()), ElementsAre(-25));
  EXPECT_EQ(floats_[3], 25);
  EXPECT_THAT(*Floats(Send(RunWith(1))->batch()), ElementsAre(-11));  // The move was for one run.
  EXPECT_EQ(floats_[1], 11);
}

TEST_F(Prepared, ASpanThatMovesOntoAnInputStillSeesItsOldValue) {
  v1::ExecuteBatchRequest batch =
      OneOp("flip", {MakeSharedTensor(v1::DTYPE_F32, {3}, memory_.Span(0, 12))}, {{"dims", 0}});
  AddOutput(batch, "y", memory_.Span(64, 12));
  ASSERT_TRUE(Prepare(batch));
  std::ranges::copy(std::array{1.0F, 2.0F, 3.0F}, floats_);
  v1::ExecutePreparedRequest run;
  run.set_handle(handle_);
  Move(run.add_outputs(), 0, memory_.Span(4, 12));
  ASSERT_TRUE(Send(run)->has_batch());
  EXPECT_THAT(std::vector(floats_, floats_ + 4), ElementsAre(1, 3, 2, 1));
}

TEST_F(Prepared, ARunThatDoesNotFitTheBatchIsRefusedAndWritesNothing) {
  ASSERT_TRUE(Prepare(Sum()));
  floats_[1] = 7;
  const auto changed = [&](const std::function<void(v1::ExecutePreparedRequest&)>& change) {
    v1::ExecutePreparedRequest run = RunWith(1);
    change(run);
    return Send(run);
  };
  EXPECT_TRUE(IsInvalid(changed([](auto& run) { run.clear_data(); }), "1 inputs in data, but 0"));
  EXPECT_TRUE(IsInvalid(changed([](auto& run) { run.set_data(0, "x"); }), "takes 4 bytes"));
  EXPECT_TRUE(IsInvalid(changed([](auto& run) { run.set_handle("short"); }), "16 bytes, not 5"));
  EXPECT_TRUE(IsInvalid(changed([&](auto& run) { Move(run.add_inputs(), 1, At(2)); }),
                        "no input 1 in shared memory"));
  EXPECT_TRUE(IsInvalid(changed([&](auto& run) { Move(run.add_outputs(), ~0U, At(2)); }),
                        "no output 4294967295"));
  EXPECT_TRUE(IsInvalid(changed([&](auto& run) { Move(run.add_inputs(), 0, memory_.Span(0, 2)); }),
                        "prepared with 4"));
  EXPECT_TRUE(IsInvalid(changed([&](auto& run) { Move(run.add_outputs(), 0, memory_.Span(9, 4)); }),
                        "multiple of 4"));
  EXPECT_TRUE(changed([&](auto& run) { Move(run.add_outputs(), 0, At(1024)); })->unknown_handle());
  EXPECT_EQ(floats_[1], 7);
  EXPECT_TRUE(Send(RunWith(1))->has_batch());
}

TEST_F(Prepared, AHandleBelongsToItsCallerAndKeepsNoRegion) {
  ASSERT_TRUE(Prepare(Sum()));
  EXPECT_GT(CpuOf(client_).memory_used_bytes(), 0);
  EXPECT_TRUE(Send(RunWith(1), "another")->unknown_handle());
  EXPECT_TRUE(Send(RunWith(1))->has_batch());
  ASSERT_TRUE(IsOk(memory_.Reattach(std::chrono::seconds(5))));
  EXPECT_TRUE(Send(RunWith(1))->unknown_handle());
  EXPECT_THAT(daemon_.Output(), testing::Not(testing::HasSubstr("failed")));
}

TEST_F(Prepared, ItIsNotChargedForTheDataThatCameWithIt) {
  ASSERT_TRUE(Prepare(OneOp("sum", {MakeTensor(std::vector<float>(4 << 20))})));
  EXPECT_TRUE(Eventually([&] { return CpuOf(client_).memory_used_bytes() < 64 << 10; }));
}

TEST_F(Prepared, ABatchThatFailsIsNotKeptAndAStreamTakesNoHandle) {
  ASSERT_TRUE(Prepare(Sum()));
  EXPECT_FALSE(Prepare(OneOp("nope", {MakeScalar(1.0F)})));
  EXPECT_TRUE(Send(RunWith(1))->unknown_handle());
  ASSERT_TRUE(Prepare(Sum()));
  v1::ExecuteBatchRequest wrong_as_a_whole = Sum();
  AddOutput(wrong_as_a_whole, "undefined");
  wrong_as_a_whole.set_prepare(handle_);
  EXPECT_TRUE(IsInvalid(client_.Execute(wrong_as_a_whole), "undefined"));
  EXPECT_TRUE(Send(RunWith(1))->unknown_handle());
  v1::ExecuteStreamRequest request;
  (*request.mutable_batch() = Sum()).set_prepare(handle_);
  EXPECT_TRUE(IsInvalid(client_.OpenStream()->Execute(request), "prepare needs ExecuteBatch"));
}

TEST_F(Prepared, TheClientSendsTheBatchOnceAndGivesEveryResult) {
  const PreparedBatch batch(Sum());
  v1::ExecuteBatchResponse first;
  ASSERT_TRUE(IsOk(client_.Execute(batch, first)));
  for (int i = 0; i < 3; ++i) {
    v1::ExecuteBatchResponse again;
    ASSERT_TRUE(IsOk(client_.Execute(batch, again)));
    EXPECT_EQ(again.DebugString(), first.DebugString());
    EXPECT_EQ(client_.Submit(batch).get()->DebugString(), first.DebugString());
  }
  EXPECT_EQ(Answered(daemon_, "ExecuteBatch"), 1);
  EXPECT_EQ(Answered(daemon_, "ExecutePrepared"), 6);
  EXPECT_TRUE(IsInvalid(client_.Execute(batch), "pass a response"));
}

TEST_F(Prepared, AFaultInTheDataFailsOnlyThatRunAndThoseResults) {
  auto* ints = memory_.data<int32_t>();
  const v1::Tensor x = MakeSharedTensor(v1::DTYPE_I32, {1}, At(0));
  v1::ExecuteBatchRequest request = OneOp("floor_divide", {x, x});
  AddOp(request, "neg", {"x0"}, {"z"});
  AddOutput(request, "z", At(2));
  AddOutput(request, "y", At(1));
  const PreparedBatch batch(request);
  for (const int value : {4, 0, 5}) {
    ints[0] = value;
    const absl::Status status = client_.Execute(batch);
    EXPECT_TRUE(value == 0 ? IsInvalid(status, "divided by zero") : IsOk(status));
    const v1::ExecuteBatchResponse reply = client_.Submit(batch).get().value();
    EXPECT_TRUE(reply.results(0).has_tensor());
    EXPECT_EQ(reply.results(1).has_error(), value == 0);
    EXPECT_EQ(ints[2], -value);
  }
}

TEST_F(Prepared, AnUpdateInPlaceRunsOnceForEachCallWhileHandlesAreDropped) {
  v1::ExecuteBatchRequest request = OneOp("add", {TensorAt(0), MakeScalar(1.0F)});
  AddOutput(request, "y", At(0));
  const PreparedBatch batch(request);
  const std::jthread forgetting([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(IsOk(client_.ResetStats(/*clear_caches=*/true)));
  });
  for (int i = 0; i < 500; ++i) {
    ASSERT_TRUE(IsOk(i % 2 == 0 ? client_.Execute(batch) : client_.Submit(batch).get().status()));
  }
  EXPECT_EQ(floats_[0], 500);
}

TEST_F(Prepared, ItFollowsNewVersionsUnregisteringAndOtherDaemons) {
  const PreparedBatch batch(OneOp("test.scale", {MakeTensor<float>({1})}));
  const auto twice = [&](const Client& client) {
    const auto first = Floats(client.Submit(batch).get());
    EXPECT_EQ(Floats(client.Submit(batch).get()), first);
    return first;
  };
  ASSERT_TRUE(IsOk(client_.RegisterOp(Scaling("1.0.0", 2))));
  EXPECT_THAT(*twice(client_), ElementsAre(2));
  ASSERT_TRUE(IsOk(client_.RegisterOp(Scaling("1.1.0", 3))));
  EXPECT_THAT(*twice(client_), ElementsAre(3));

  const Daemon other;
  ASSERT_TRUE(IsOk(other.client().RegisterOp(Scaling("1.0.0", 5))));
  EXPECT_THAT(*twice(other.client()), ElementsAre(5));
  EXPECT_THAT(*twice(client_), ElementsAre(3));

  for (const char* version : {"1.0.0", "1.1.0"}) {
    ASSERT_TRUE(IsOk(client_.UnregisterOp("test.scale", version)));
  }
  EXPECT_TRUE(Eventually([&] { return CpuOf(client_).memory_used_bytes() == 0; }));
  EXPECT_TRUE(Fails(twice(client_), StatusCode::kNotFound));
}

TEST(Replicas, EachComesToKnowAPreparedBatch) {
  std::array<Daemon, 2> replicas;
  ClientSettings settings;
  settings.address = "ipv4:" + replicas[0].address() + "," + replicas[1].address();
  settings.balance = true;
  const Client client(settings);
  const PreparedBatch batch(OneOp("neg", {MakeTensor<float>({1})}));
  for (int i = 0; i < 400; ++i) ASSERT_THAT(*Floats(client.Submit(batch).get()), ElementsAre(-1));
  for (Daemon& replica : replicas) EXPECT_GT(Answered(replica, "ExecutePrepared"), 100);
  EXPECT_LT(Answered(replicas[0], "ExecuteBatch") + Answered(replicas[1], "ExecuteBatch"), 100);
}

TEST(Refusal, SaysInItsDetailsThatNothingRan) {
  Daemon daemon({"--threads=1", "--max_queued=1"});
  const Client& client = daemon.client();
  std::vector<std::future<BatchReply>> replies;
  replies.reserve(8);
  replies.push_back(client.Submit(LongWork(2000)));
  ASSERT_TRUE(Eventually([&] { return CpuOf(client).utilization() > 0; }));
  for (int i = 1; i < 8; ++i) replies.push_back(client.Submit(LongWork(2000)));
  ASSERT_TRUE(Eventually([&] { return CpuOf(client).queued() > 0; }));
  // Any of them may be the one that gets the place in the queue.
  size_t first = 0;
  while (replies[first].wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    first = (first + 1) % replies.size();
  }
  const absl::Status refused = replies[first].get().status();
  replies.erase(replies.begin() + static_cast<ptrdiff_t>(first));
  EXPECT_TRUE(Fails(refused, StatusCode::kUnavailable, "nothing ran"));
  EXPECT_TRUE(NothingRan(refused));
  v1::ExecuteStreamRequest request;
  *request.mutable_batch() = LongWork(2000);
  EXPECT_TRUE(NothingRan(client.OpenStream()->Execute(request).status()));

  daemon.Signal(SIGKILL);
  int lost = 0;
  for (std::future<BatchReply>& reply : replies) {
    const absl::Status status = reply.get().status();
    EXPECT_TRUE(Fails(status, StatusCode::kUnavailable));
    EXPECT_EQ(NothingRan(status), status.message().find("nothing ran") != std::string::npos);
    lost += NothingRan(status) ? 0 : 1;
  }
  EXPECT_GT(lost, 0);
}

}  // namespace
}  // namespace opmux::test
