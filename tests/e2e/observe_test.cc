// What the daemon says about itself: ListOps, GetStats, /metrics and reflection.
#include <algorithm>

#include "tests/e2e/calls.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace opmux::test {
namespace {

using testing::HasSubstr;

class Observe : public testing::Test {
 protected:
  void SetUp() override {
    for (int i = 0; i < 3; ++i) ASSERT_TRUE(IsOk(client_.Run("exp", {MakeTensor<float>({1, 2})})));
    ASSERT_TRUE(IsOk(client_.Execute(LongWork(1))));
    ASSERT_FALSE(client_.Run("nope", {}).ok());
  }

  Daemon daemon_;
  const Client& client_ = daemon_.client();
};

TEST_F(Observe, ListOpsDescribesAnOp) {
  const v1::OpInfo add = client_.ListOps("add").value().ops(0);
  EXPECT_TRUE(add.broadcasts() && add.commutative() && add.associative());
  EXPECT_EQ(add.version() + " " + add.category() + " " + add.complexity(), "1.0.0 binary simple");
  EXPECT_EQ(add.kernels(0).backend(), "scalar");
  EXPECT_EQ(add.kernels(0).dtypes_size(), 9);
  const v1::OpInfo norm = client_.ListOps("layer_norm").value().ops(0);
  EXPECT_TRUE(norm.inputs(1).optional());
  EXPECT_EQ(norm.attrs(0).type(), "float");
  EXPECT_EQ(norm.attrs(0).default_value().number_value(), 1e-5);
  EXPECT_TRUE(Fails(client_.ListOps("nope"), absl::StatusCode::kNotFound, "nope"));
}

TEST_F(Observe, StatsAreMeasuredAndResetWhileMetricsGoOn) {
  v1::GetStatsResponse stats = client_.GetStats().value();
  EXPECT_EQ(stats.registry().op_lookups(), 8);
  EXPECT_EQ(stats.registry().cache_hits(), 2);
  EXPECT_EQ(stats.registry().cache_misses(), 5);
  EXPECT_EQ(stats.batcher().batched_ops(), 3);
  EXPECT_EQ(stats.batcher().unbatched_ops(), 4);
  EXPECT_EQ(stats.batcher().mean_group_size(), 1);
  EXPECT_TRUE(
      std::ranges::is_sorted(stats.ops(), std::greater(), &v1::GetStatsResponse::OpUse::seconds));
  const auto& exp = *std::ranges::find(stats.ops(), "exp", &v1::GetStatsResponse::OpUse::op);
  EXPECT_EQ(std::tuple(exp.executions(), exp.elements(), exp.bytes()), std::tuple(3, 6, 48));
  EXPECT_TRUE(stats.devices(0).healthy());
  EXPECT_GT(stats.devices(0).utilization(), 0);

  for (const bool clear_caches : {false, true}) {
    ASSERT_TRUE(IsOk(client_.ResetStats(clear_caches)));
    ASSERT_TRUE(IsOk(client_.Run("exp", {MakeScalar(1.0F)})));
    stats = client_.GetStats().value();
    EXPECT_EQ(stats.ops_size(), 1);
    EXPECT_EQ(stats.registry().cache_misses(), clear_caches ? 1 : 0);
  }
  EXPECT_THAT(daemon_.Metrics(), HasSubstr("opmux_op_elements_total{op=\"exp\"} 8\n"));
}

TEST_F(Observe, EveryMetricIsThere) {
  const std::string metrics = daemon_.Metrics();
  for (const std::string series :
       {R"(requests_total{method="ExecuteBatch",code="OK"} 5)",
        "request_duration_seconds_count 5",
        "queue_duration_seconds_count 5",
        "op_lookups_total 8",
        R"(kernel_cache_total{result="hit"} 2)",
        R"(op_executions_total{op="exp",device="cpu",strategy=")",
        R"(op_bytes_total{op="exp"} 48)",
        R"(op_elements_total{op="exp"} 6)",
        R"(op_seconds_total{op="matmul"} )",
        "batch_group_size_sum 3",
        R"(batch_flushes_total{reason="full"} 0)",
        "queued_requests 0",
        R"(device_utilization{device="cpu"})",
        R"(device_healthy{device="cpu"} 1)",
        R"(memory_used_bytes{device="cpu"})",
        R"(memory_budget_bytes{device="cpu"})",
        R"(result_errors_total{code="NOT_FOUND"} 1)",
        R"(kernel_throughput_bytes_per_second_count{category="unary"} 3)",
        "registered_ops 1",
        "build_info{version="}) {
    EXPECT_THAT(metrics, HasSubstr("\nopmux_" + series));
  }
}

TEST_F(Observe, MetricsPassPromtool) {
  const TempDir dir;
  Process check(
      {"sh", "-c", "promtool check metrics < \"$0\"", dir.Write("metrics", daemon_.Metrics())});
  if (check.Wait() == 127) GTEST_SKIP() << "promtool is not on PATH; ./dev test provides it";
  EXPECT_EQ(check.Wait(), 0) << check.Output();
}

TEST_F(Observe, UnknownNamesAddNoSeries) {
  const auto series = [this] { return std::ranges::count(daemon_.Metrics(), '\n'); };
  const int64_t before = series();
  v1::ExecuteBatchRequest request;
  for (int i = 0; i < 10000; ++i) AddOp(request, "op" + std::to_string(i), {}, {std::to_string(i)});
  EXPECT_EQ(client_.Execute(request).value().results_size(), 10000);
  EXPECT_EQ(series(), before);
}

TEST_F(Observe, ReflectionListsTheServices) {
  Calls calls(client_);
  calls.Start({'\x3A', '\0'}, {}, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo");
  grpc::Slice reply;
  ASSERT_TRUE(calls.Finish().front().reply.DumpToSingleSlice(&reply).ok());
  EXPECT_THAT(
      std::string(reply.begin(), reply.end()),
      testing::AllOf(HasSubstr("opmux.v1.DispatchService"), HasSubstr("grpc.health.v1.Health")));
}

}  // namespace
}  // namespace opmux::test
