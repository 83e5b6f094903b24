// The engine with GPUs: grouping, placement, memory and faults, seen at the driver seam.
#include <semaphore>

#include "absl/strings/str_cat.h"
#include "server/engine/engine.h"
#include "tests/kernels/gpu/watched_driver.h"
#include "tests/kernels/ops/kernel_test.h"
#include "tests/server/engine/test_job.h"

namespace opmux::test {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;
using absl::StrCat;
using testing::ElementsAre;

class PoolBase : public testing::TestWithParam<Target> {
 protected:
  static constexpr BatcherOptions kPatient = {.window = 1min, .adaptive = false};

  void SetUp() override {
    if (const std::optional<std::string> why = GetParam().Absence()) GTEST_SKIP() << *why;
  }

  // Several devices are several drivers of the one card.
  void Start(const BatcherOptions& batching = {}, int64_t gpu_budget = 0, int gpus = 1) {
    engine_.reset();
    gpus_.clear();
    Registry& registry = registry_.emplace();
    cpu_ = SetUpCpu(registry, cpu::SupportedTargets().back(), 1);
    Devices devices = {cpu_.get()};
    for (int i = 0; i < gpus; ++i) {
      auto driver = Watched(OpenDriver(*GetParam().gpu).value(), watch_);
      devices.gpus.push_back(
          gpus_.emplace_back(SetUpGpu(registry, std::move(driver), gpu_budget, i)).get());
    }
    engine_.emplace(registry, devices, counters_, EngineOptions{.batching = batching});
  }

  static BatchBuilder One(const std::string& op, float x, const Shape& shape = {3},
                          absl::string_view device = "gpu") {
    const auto data = std::make_shared<std::vector<float>>(Elements(shape), x);
    BatchBuilder builder;
    builder.Input("x", Tensor{{Dtype::kF32, shape}, Buffer(data, Borrow(data->data()).get())})
        .Op(op, op == "matmul" ? Names{"x", "x"} : Names{"x"}, {"y"})
        .batch.device = device;
    return builder;
  }

  JobPtr Submit(BatchBuilder builder, StreamState* stream = nullptr, const char* client = "a") {
    auto job = std::make_shared<TestJob>(std::move(builder));
    job->job = engine_->Submit(
        *job, {.responder = job, .client = engine_->clients().Named(client), .stream = stream});
    return job;
  }

  static absl::Status StatusOf(const JobPtr& job) {
    return job->outcome().ok() ? job->outcome()->results.at(0).fault.status
                               : job->outcome().status();
  }

  // "cpu", or a GPU's number, for each step.
  Names DevicesOf(BatchBuilder builder) {
    Names names;
    const JobPtr job = Submit(std::move(builder));
    for (const Outcome::Step& step : job->outcome().value().steps) {
      names.emplace_back(step.device.substr(step.device.find(':') + 1));
      EXPECT_EQ(step.strategy == Strategy::kGpu, step.device != "cpu");
    }
    return names;
  }

  Watch watch_;
  metrics::Counters counters_;
  std::optional<Registry> registry_;
  std::unique_ptr<HostDevice> cpu_;
  std::vector<std::unique_ptr<Accelerator>> gpus_;
  std::optional<Engine> engine_;
};

OPMUX_ON_TARGETS(GpuPool, PoolBase, kGpuTargets);

// Beside the tensors, each launch's table is written.
TEST_P(GpuPool, LikeStepsGoUpInOneCopyRunInOneLaunchAndComeBackInOneCopy) {
  for (const bool enabled : {true, false}) {
    Start({.enabled = enabled});
    watch_.Reset();
    BatchBuilder builder;
    for (int i = 0; i < 1000; ++i) {
      builder.Input(StrCat("x", i), Values::Vector(Dtype::kF32, std::vector<Real>(1 + i % 300, i)))
          .Input(StrCat("s", i), Values::Scalar(Dtype::kF32, i % 7))
          .Op("mul", {StrCat("x", i), StrCat("s", i)}, {StrCat(i)});
    }
    builder.batch.device = "gpu";
    const JobPtr job = Submit(builder);
    for (int i = 0; i < 1000; ++i) {
      ASSERT_EQ(Values::Unpack(job->outcome()->results[i].tensor).values,
                std::vector<Real>(1 + i % 300, i * (i % 7)));
    }
    EXPECT_EQ(watch_[Call::kLaunch], enabled ? 1 : 1000);
    EXPECT_EQ(watch_[Call::kCompile], 1);
    if (!enabled) continue;
    EXPECT_THAT((std::array{watch_[Call::kWrite], watch_[Call::kRead], watch_[Call::kWait]}),
                ElementsAre(2, 1, 1));
  }
}

TEST_P(GpuPool, SoDoesAGroupOfRequestsWithOneLaunchForEachKernel) {
  Start({.max_size = 12, .window = 1min, .adaptive = false});
  std::vector<JobPtr> jobs(12);
  for (int i = 0; i < 12; ++i)
    jobs[i] = Submit(One(i % 2 == 0 ? "neg" : "square", 2, {1 + 80 * i}));
  for (int i = 0; i < 12; ++i) EXPECT_EQ(jobs[i]->value(), i % 2 == 0 ? -2 : 4);
  EXPECT_EQ(jobs[0]->group_size(), 12);
  EXPECT_THAT((std::array{watch_[Call::kLaunch], watch_[Call::kWrite], watch_[Call::kRead]}),
              ElementsAre(2, 3, 1));
}

TEST_P(GpuPool, AGraphStaysOnTheDeviceAndTheHostWaitsOnce) {
  Start();
  BatchBuilder builder = One("matmul", 1, {4, 4});
  builder.Op("permute", {"y"}, {"p"}, {{"dims", List({1, 0})}})
      .Op("flatten", {"p"}, {"f"})
      .Op("neg", {"f"}, {"n"})
      .Op("sum", {"n"}, {"s"});
  EXPECT_EQ(Submit(builder)->value(), -64);
  EXPECT_EQ(watch_[Call::kRead], 1);
  EXPECT_EQ(watch_[Call::kWait], 1);
  EXPECT_EQ(counters_.Op("upload", gpus_[0]->name()).elements.total(), 16);
  EXPECT_GT(counters_.Op("sum", gpus_[0]->name()).nanoseconds.total(), 0);
  EXPECT_GT(engine_->ReadGauges().devices[1].utilization, 0);
}

// Each step frees 1 MiB, which is more than may be outstanding with this budget.
TEST_P(GpuPool, TheDeviceAlwaysHasAStepQueuedUntilTheLast) {
  Start({}, 8 << 20);
  BatchBuilder builder = One("neg", 1, {512, 512});
  for (int i = 0; i < 40; ++i) {
    builder.Op("permute", {i == 0 ? "y" : StrCat(i - 1)}, {StrCat(i)}, {{"dims", List({1, 0})}});
  }
  builder.Op("sum", {"39"}, {"s"});
  watch_.hook = [this](Call call) {
    if (call == Call::kWaitForMark) {
      EXPECT_GE(watch_[Call::kLaunch], watch_[Call::kWaitForMark]);  // The first is for the upload.
    }
    return absl::OkStatus();
  };
  EXPECT_EQ(Submit(builder)->value(), -512 * 512);
  EXPECT_GE(watch_[Call::kWaitForMark], 40);
  EXPECT_EQ(watch_[Call::kWait], 1);
}

TEST_P(GpuPool, UnboundWorkMovesForItsArithmeticOrAfterItsInputs) {
  Start({}, 4 << 20);
  EXPECT_THAT(DevicesOf(One("matmul", 1, {64, 64}, "")), ElementsAre("cpu"));
  EXPECT_THAT(DevicesOf(One("sinh", 1, {500, 500}, "")), ElementsAre("cpu"));
  EXPECT_THAT(DevicesOf(One("matmul", 1, {300, 300}, "").Op("neg", {"y"}, {"z"})),
              ElementsAre("0", "0"));
  EXPECT_THAT(DevicesOf(One("matmul", 1, {300, 300}, "cpu")), ElementsAre("cpu"));
  // It would not fit.
  EXPECT_THAT(DevicesOf(One("matmul", 1, {800, 800}, "")), ElementsAre("cpu"));
  watch_.Reset();
  EXPECT_TRUE(Fails(Submit(One("matmul", 1, {800, 800}))->outcome(), StatusCode::kResourceExhausted,
                    "--gpu_memory_budget"));
  EXPECT_EQ(watch_[Call::kAllocate], 0);
}

TEST_P(GpuPool, ABoundOpRunsThereOrFails) {
  Start({}, 0, /*gpus=*/2);
  const std::array<std::string, 3> names = {gpus_[1]->name(), "cpu",
                                            StrCat(GetParam().name(), ":2")};
  BatchBuilder builder = One("neg", 3);
  builder.Op("neg", {"y"}, {"a"}).Op("neg", {"a"}, {"b"}).Op("add", {"b", "y"}, {"c"});
  builder.batch.ops[1].device = names[0];
  builder.batch.ops[2].device = names[1];
  EXPECT_THAT(DevicesOf(builder), testing::UnorderedElementsAre("0", "1", "cpu", "0"));
  EXPECT_EQ(Submit(builder)->value(), -6);
  EXPECT_TRUE(Fails(StatusOf(Submit(One("neg", 1, {1}, names[2]))), StatusCode::kFailedPrecondition,
                    names[0]));
  OpDef cpu_only = *registry_->snapshot()->Resolve("flatten", "").value()->def;
  cpu_only.version.major = 2;
  ASSERT_TRUE(IsOk(registry_->Register({cpu_only}, {{"flatten", cpu_only.version, Backend::kScalar,
                                                     kFloats, std::make_shared<ViewKernel>()}})));
  EXPECT_TRUE(Fails(StatusOf(Submit(One("flatten", 1))), StatusCode::kUnimplemented, "no kernel"));
}

TEST_P(GpuPool, OneBatchCopiesAndRunsWhileAnotherIsHeldUp) {
  Start({.enabled = false});
  EXPECT_EQ(Submit(One("neg", 1))->value(), -1);
  for (const Call held : {Call::kCompile, Call::kWait}) {
    std::binary_semaphore entered(0);
    std::binary_semaphore release(0);
    std::atomic<bool> first = true;
    watch_.hook = [&, caller = std::this_thread::get_id()](Call call) {
      EXPECT_NE(std::this_thread::get_id(), caller);
      if (call == held && first.exchange(false)) {
        entered.release();
        release.acquire();
      }
      return absl::OkStatus();
    };
    const JobPtr slow = Submit(One("square", 3));
    entered.acquire();
    EXPECT_EQ(Submit(One("neg", 2))->value(), -2);
    release.release();
    EXPECT_EQ(slow->value(), 9);
  }
}

TEST_P(GpuPool, BatchesTakeTurnsWithinTheBudgetAndIdleMemoryGoesBack) {
  constexpr int64_t kBudget = 10 << 20;
  constexpr int64_t kTables = 2 << 20;
  Start({}, kBudget);
  watch_.hook = [&](Call) {
    EXPECT_LE(watch_.allocated_bytes, kBudget + kTables);
    return absl::OkStatus();
  };
  std::vector<JobPtr> jobs(16);
  for (int i = 0; i < 16; ++i) {
    BatchBuilder builder = One("neg", 1, {(i % 4 + 1) << 18});
    for (std::string name = "y"; name.size() < 6; name += "y") {
      builder.Op("flip", {name}, {name + "y"}, {{"dims", 0.0}});
    }
    jobs[i] = Submit(builder);
  }
  for (const JobPtr& job : jobs) EXPECT_TRUE(IsOk(StatusOf(job)));
  EXPECT_GT(watch_.allocated_bytes, kTables);
  for (int i = 0; i < 600 && watch_.allocated_bytes > kTables; ++i)
    std::this_thread::sleep_for(50ms);
  EXPECT_LE(watch_.allocated_bytes, kTables);
  EXPECT_EQ(engine_->ReadGauges().devices[1].memory_used_bytes, 0);
}

TEST_P(GpuPool, OneClientsKeptTensorsLeaveRoomForOthers) {
  Start({}, 64 << 20);
  const auto keep = [&](StreamState& stream, const char* client, int number) {
    const std::string name = StrCat("y", number);
    BatchBuilder builder = One("neg", 1, {1 << 19}).Op("neg", {"y"}, {name}).Outputs({name});
    builder.batch.outputs[0].destination = Destination::kKept;
    return StatusOf(Submit(builder, &stream, client));
  };
  for (int round = 0; round < 2; ++round) {
    const auto leaking = engine_->OpenStream();
    const auto modest = engine_->OpenStream();
    for (int i = 0; i < 24; ++i) ASSERT_TRUE(IsOk(keep(*leaking, "a", i)));
    EXPECT_TRUE(Fails(keep(*leaking, "a", 24), StatusCode::kResourceExhausted, "three quarters"));
    EXPECT_TRUE(IsOk(keep(*modest, "b", 0)));
    EXPECT_EQ(Submit(One("neg", 1, {1 << 20}), nullptr, "c")->value(), -1);
  }
}

TEST_P(GpuPool, OutOfMemoryFailsThatBatchAlone) {
  Start({.max_size = 3, .window = 1min, .small_elements = 1 << 30, .adaptive = false}, 64 << 20);
  const auto three = [&](int64_t middle) {
    return std::array{Submit(One("neg", 1)), Submit(One("neg", 2, {middle})),
                      Submit(One("neg", 3))};
  };
  for (const JobPtr& job : three(1)) EXPECT_TRUE(IsOk(StatusOf(job)));
  Buffer keeps_the_small_segment;
  ASSERT_TRUE(IsOk(gpus_[0]->Allocate({1}, {&keeps_the_small_segment, 1})));
  watch_.hook = [](Call call) {
    // Streams allocate as they are made, and both may not exist yet.
    thread_local bool for_a_stream = false;
    const bool refused = call == Call::kAllocate && !for_a_stream;
    for_a_stream = call == Call::kMakeQueue;
    return refused ? absl::ResourceExhaustedError("the card is full") : absl::OkStatus();
  };
  const std::array jobs = three(1 << 20);
  EXPECT_EQ(jobs[0]->value(), -1);
  EXPECT_TRUE(Fails(jobs[1]->outcome(), StatusCode::kResourceExhausted, "the card is full"));
  EXPECT_EQ(jobs[2]->value(), -3);
  EXPECT_TRUE(gpus_[0]->healthy());
}

// Large enough to go round the staging ring, so that every kind of call is made.
TEST_P(GpuPool, AFaultAtAnyCallGivesNoWrongNumberAndOnlyAFatalOneEndsTheDevice) {
  for (const StatusCode code :
       {StatusCode::kResourceExhausted, StatusCode::kInternal, StatusCode::kDataLoss}) {
    for (int fail_at = 0, calls = 1; fail_at < calls; ++fail_at) {
      SCOPED_TRACE(StrCat(absl::StatusCodeToString(code), " at call ", fail_at));
      Start();
      calls = 0;
      watch_.hook = [&](Call) {
        return calls++ == fail_at ? absl::Status(code, "injected") : absl::OkStatus();
      };
      const auto run = [&] {
        const JobPtr job = Submit(One("neg", 5, {(3 << 20) + 1}));
        if (!StatusOf(job).ok()) return StatusOf(job);
        const auto* y =
            reinterpret_cast<const float*>(job->outcome()->results[0].tensor.buffer.get());
        EXPECT_EQ(std::count(y, y + (3 << 20) + 1, -5), (3 << 20) + 1);
        return absl::OkStatus();
      };
      const absl::Status status = run();
      const bool injected = calls > fail_at;
      watch_.hook = nullptr;
      if (injected) calls = fail_at + 2;
      const bool fatal = injected && code == StatusCode::kDataLoss;
      if (fatal) {
        EXPECT_TRUE(Fails(status, StatusCode::kFailedPrecondition, "injected"));
      } else if (!status.ok()) {  // A failed allocation is tried again.
        EXPECT_TRUE(Fails(status, code, "injected"));
      }
      EXPECT_EQ(engine_->ReadGauges().devices[1].healthy, !fatal);
      EXPECT_EQ(run().ok(), !fatal);
    }
  }
}

TEST_P(GpuPool, AfterAFatalErrorItsKeptTensorsFailAndUnboundWorkGoesOnOnTheCpu) {
  Start();
  const std::unique_ptr<StreamState> stream = engine_->OpenStream();
  BatchBuilder keeping = One("neg", 1).Outputs({"y"});
  keeping.batch.outputs[0].destination = Destination::kKept;
  ASSERT_TRUE(IsOk(StatusOf(Submit(keeping, stream.get()))));
  const BatchBuilder reading = BatchBuilder().Op("neg", {"y"}, {"z"});
  EXPECT_EQ(Submit(reading, stream.get())->value(), 1);
  EXPECT_THAT(DevicesOf(One("matmul", 1, {300, 300}, "")), ElementsAre("0"));
  watch_.hook = [](Call call) {
    return call == Call::kWait ? absl::DataLossError("fell off the bus") : absl::OkStatus();
  };
  EXPECT_TRUE(Fails(StatusOf(Submit(One("neg", 1))), StatusCode::kFailedPrecondition, "the bus"));
  EXPECT_THAT(DevicesOf(One("matmul", 1, {300, 300}, "")), ElementsAre("cpu"));
  EXPECT_TRUE(Fails(StatusOf(Submit(One("neg", 1))), StatusCode::kFailedPrecondition, "(failed)"));
  EXPECT_TRUE(
      Fails(StatusOf(Submit(reading, stream.get())), StatusCode::kFailedPrecondition, "was lost"));
}

TEST_P(GpuPool, WhatAKernelThatDoesNotCompileLeftUnwrittenIsNeverRead) {
  Start();
  watch_.hook = [](Call call) {
    return call == Call::kCompile ? absl::InternalError("no such type") : absl::OkStatus();
  };
  EXPECT_TRUE(Fails(StatusOf(Submit(One("neg", 1))), StatusCode::kInternal, "no such type"));
  EXPECT_EQ(watch_[Call::kRead], 0);
}

TEST_P(GpuPool, ACancelledMemberHarmsNoOther) {
  Start(kPatient);
  const JobPtr cancelled = Submit(One("neg", 1));
  engine_->Cancel(*cancelled->job);
  BatchBuilder last = One("neg", 2);
  last.batch.flush = true;
  EXPECT_EQ(Submit(last)->value(), -2);
  EXPECT_TRUE(Fails(cancelled->outcome(), StatusCode::kCancelled));
}

}  // namespace
}  // namespace opmux::test
