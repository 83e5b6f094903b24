// Many calls at once, deadlines and overload. All traffic is bounded and goes to loopback.
#include <csignal>

#include "tests/e2e/calls.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace opmux::test {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;

TEST(Load, EachOfManyConcurrentCallsGetsItsOwnAnswerUnderEveryPreset) {
  for (const Arguments& flags :
       std::vector<Arguments>{{},
                              {"--batch_preset=small_ops", "--threads=8"},
                              {"--batch_preset=large_ops"},
                              {"--nobatch_adaptive", "--batch_window=5ms"}}) {
    Daemon daemon(flags);
    Calls calls(daemon.client());
    for (int i = 0; i < 1001; ++i) {
      const v1::Tensor x = MakeTensor(std::vector(1 + i % 5, i));
      calls.Start(OneOp("floor_divide", {x, MakeScalar(i % 7)}).SerializeAsString());
    }
    for (int i = 0; const Calls::Call& call : calls.Finish()) {
      const absl::StatusOr<v1::Tensor> y = TensorOf(call.Response().value().results(0));
      ASSERT_TRUE(i % 7 == 0 ? IsInvalid(y, "zero") : IsOk(y));
      ASSERT_TRUE(!y.ok() || *ValuesOf<int>(*y) == std::vector(1 + i % 5, i / (i % 7)));
      ++i;
    }
    const v1::GetStatsResponse::Batcher batcher = daemon.client().GetStats()->batcher();
    const bool off = flags == Arguments{"--batch_preset=large_ops"};
    EXPECT_EQ(off ? batcher.unbatched_ops() : batcher.batched_ops(), 1001);
    EXPECT_EQ(batcher.efficiency(), off ? 0 : 1);
  }
}

TEST(Load, ThousandsOfShortDeadlinesLeakNothing) {
  Daemon daemon;
  const std::array requests = {
      LongWork(1).SerializeAsString(), OneOp("neg", {MakeScalar(1.0F)}).SerializeAsString(),
      OneOp("sin", {MakeTensor(std::vector<double>(9000))}).SerializeAsString()};
  for (int round = 0; round < 100; ++round) {
    Calls calls(daemon.client());
    for (int i = 0; i < 30; ++i) calls.Start(requests[i % 3], {1ms * (1 + i % 4)});
    for (const Calls::Call& call : calls.Finish()) {
      // gRPC reports the daemon's reset of an expired call as a cancellation, if that comes first.
      ASSERT_THAT(call.status.error_code(),
                  testing::AnyOf(grpc::OK, grpc::DEADLINE_EXCEEDED, grpc::CANCELLED));
    }
  }
  EXPECT_TRUE(ComesToRest(daemon.client()));
  daemon.Signal(SIGTERM);
  EXPECT_EQ(daemon.Wait(), 0);
  EXPECT_THAT(daemon.Output(), testing::HasSubstr("stopped"));
}

TEST(Load, TheQueuedWorkOfADeadClientNeverRuns) {
  Daemon daemon({"--threads=1"});
  Calls calls(daemon.client());
  Calls::Call& blocker = calls.Start(LongWork(20000).SerializeAsString());
  ASSERT_TRUE(Eventually([&] { return daemon.client().GetStats()->ops_size() > 1; }));
  const std::string sine =
      OneOp("sin", {MakeTensor(std::vector<double>(100000))}).SerializeAsString();
  Calls late(daemon.client());
  late.Start(sine, {10ms});
  EXPECT_FALSE(late.Finish().front().status.ok());
  {
    // At the same priority, another client's brief work would run at once.
    Process doomed({Built("opmux"), "--address", daemon.address(), "run", "expand", "1", "-a",
                    "shape=9000000", "--priority=-1", "-o", "/dev/null"});
    ASSERT_TRUE(Eventually([&] { return CpuOf(daemon.client()).queued() == 1; }));
  }
  EXPECT_TRUE(Eventually([&] { return CpuOf(daemon.client()).queued() == 0; }));
  EXPECT_TRUE(IsOk(daemon.client().Run("neg", {MakeScalar(1.0F)})));
  blocker.context.TryCancel();
  EXPECT_TRUE(ComesToRest(daemon.client()));
  const v1::GetStatsResponse stats = daemon.client().GetStats().value();
  for (const auto& use : stats.ops()) {
    EXPECT_NE(use.op(), "sin");
    EXPECT_TRUE(use.op() != "expand" || use.executions() == 1);
  }
}

TEST(Load, TenTimesTheBudgetIsAnsweredOrRefused) {
  Daemon daemon({"--memory_budget=16MiB"});
  Calls calls(daemon.client());
  const std::string bytes =
      OneOp("sin", {MakeTensor(std::vector<double>(1 << 17))}).SerializeAsString();
  for (int i = 0; i < 160; ++i) calls.Start(bytes);
  int answered = 0;
  for (const Calls::Call& call : calls.Finish()) {
    const auto response = call.Response();
    ASSERT_TRUE(response.ok() || Fails(response, StatusCode::kUnavailable, "try again"));
    answered += response.ok() ? 1 : 0;
  }
  EXPECT_GE(answered, 7);
  EXPECT_TRUE(ComesToRest(daemon.client()));
}

TEST(Load, BatchesThatFitOneAtATimeAllWaitTheirTurn) {
  Daemon daemon({"--memory_budget=16MiB", "--threads=4"});
  Calls calls(daemon.client());
  for (int i = 0; i < 8; ++i) calls.Start(LongWork(2).SerializeAsString());
  for (const Calls::Call& call : calls.Finish()) {
    EXPECT_THAT(*ValuesOf<float>(call.Response().value().results(0).tensor()),
                testing::ElementsAre(1));
  }
}

}  // namespace
}  // namespace opmux::test
