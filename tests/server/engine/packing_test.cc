// Weights that are constants of a registered op are packed once, within the memory budget.
#include "kernels/cpu/loops.h"
#include "tests/server/engine/test_job.h"
#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

class Packing : public testing::Test {
 protected:
  void SetUp() override {
    if (target_ < cpu::Target::kAvx2) GTEST_SKIP() << "only AVX2 and AVX-512 pack weights";
  }

  void Start(int64_t budget) {
    engine_.emplace(registry_, Devices{cpu_.get()}, counters_,
                    EngineOptions{.threads = 2, .memory_budget = budget});
  }

  void Register(const char* name, const char* op, const Values& weights,
                const RawAttrs& attrs = {}) {
    ASSERT_TRUE(IsOk(engine_->catalog().Register({.name = name,
                                                  .inputs = {"x"},
                                                  .outputs = {"y"},
                                                  .body = {{op, {"x", "w"}, {"y"}, attrs}},
                                                  .constants = {{"w", weights.Pack()}}})));
  }

  std::vector<Real> Run(const std::string& op, const std::vector<Values>& inputs,
                        const RawAttrs& attrs = {}) {
    BatchBuilder builder;
    Names names;
    for (const Values& each : inputs)
      builder.Input(names.emplace_back(names.size() + 1, 'x'), each);
    const auto job = std::make_shared<TestJob>(builder.Op(op, names, {"y"}, attrs));
    job->job = engine_->Submit(*job, {job});
    return Values::Unpack(job->outcome().value().results.at(0).tensor).values;
  }

  // A worker lets go of a job a moment after it has answered it.
  bool MemoryComesTo(int64_t bytes) {
    const Time deadline = Clock::now() + std::chrono::seconds(10);
    while (Used() != bytes && Clock::now() < deadline) std::this_thread::yield();
    return Used() == bytes;
  }
  int64_t Used() { return engine_->ReadGauges().devices[0].memory_used_bytes; }

  Values Random(const Shape& shape) { return Values::Random(Dtype::kF32, shape, rng_); }

  const cpu::Target target_ = cpu::SupportedTargets().back();
  Rng rng_{1};
  Registry registry_;
  std::unique_ptr<HostDevice> cpu_ = SetUpCpu(registry_, target_, 2);
  metrics::Counters counters_;
  std::optional<Engine> engine_;
};

TEST_F(Packing, GivesTheBitsOfUnpackedWeights) {
  Start(1 << 30);
  for (int round = 0; round < 60; ++round) {
    const int64_t k = 1 + static_cast<int64_t>(rng_() % 700);
    const int64_t n = 64 + static_cast<int64_t>(rng_() % 400);
    const bool linear = round % 2 == 0;
    const char* op = linear ? "linear" : "matmul";
    const Values weights = Random(linear ? Shape{n, k} : Shape{k, n});
    Register("test.layer", op, weights);
    for (const int64_t rows : {int64_t{1}, int64_t{12}, 13 + static_cast<int64_t>(rng_() % 150)}) {
      const Values x = Random({rows, k});
      ASSERT_EQ(Run("test.layer", {x}), Run(op, {x, weights})) << rows << " x " << k << " x " << n;
    }
    ASSERT_TRUE(IsOk(engine_->catalog().Unregister("test.layer", {})));
  }
  EXPECT_TRUE(MemoryComesTo(0));
}

TEST_F(Packing, GivesAConvolutionTheBitsOfUnpackedWeights) {
  Start(1 << 30);
  for (int round = 0; round < 40; ++round) {
    const int64_t channels = 1 + static_cast<int64_t>(rng_() % 150);
    const int64_t filters = 1 + static_cast<int64_t>(rng_() % 150);
    const int64_t groups = std::array<int64_t, 4>{1, 1, 2, filters}[round % 4];
    const int64_t each = groups == filters ? 1 : channels;
    const Values weights = Random({groups == 2 ? 2 * filters : filters, each, 3, 3});
    const Values x = Random({2, 9, 11, each * groups});
    const RawAttrs attrs = {{"channels_last", true},
                            {"winograd", round % 4 == 0},
                            {"groups", static_cast<double>(groups)},
                            {"padding", 1.0}};
    Register("test.layer", "convolution", weights, attrs);
    ASSERT_EQ(Run("test.layer", {x}), Run("convolution", {x, weights}, attrs)) << round;
    ASSERT_TRUE(IsOk(engine_->catalog().Unregister("test.layer", {})));
  }
  EXPECT_TRUE(MemoryComesTo(0));
}

TEST_F(Packing, IsHeldOnceForAllShapesAndMakesWayForARequest) {
  constexpr int64_t kWeightBytes = 512 * 512 * 4;
  Start(8 * kWeightBytes);
  const Values weights = Random({512, 512});
  Register("test.layer", "linear", weights);
  const int64_t unpacked = Used();
  for (const int64_t rows : {16, 17, 40}) {
    Run("test.layer", {Random({rows, 512})});
    ASSERT_TRUE(MemoryComesTo(unpacked + kWeightBytes));
  }
  Run("neg", {Random({6 * kWeightBytes / 4})});
  EXPECT_TRUE(MemoryComesTo(unpacked));
}

TEST_F(Packing, IsLeftOutWhereTheBudgetIsTight) {
  Start(3 << 20);
  const Values weights = Random({512, 512});
  const Values x = Random({16, 512});
  Register("test.layer", "linear", weights);
  const int64_t unpacked = Used();
  EXPECT_EQ(Run("test.layer", {x}), Run("linear", {x, weights}));
  EXPECT_TRUE(MemoryComesTo(unpacked));
}

}  // namespace
}  // namespace opmux::test
