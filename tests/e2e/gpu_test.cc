// A daemon with a GPU, and one without.
#include <csignal>

#include "tests/e2e/calls.h"
#include "tests/support/expect.h"
#include "tests/support/target.h"

namespace opmux::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(NoGpu, AutoLogsWhyAndServesButANamedKindStopsTheStart) {
  const TempDir no_drivers;
  const Arguments hidden = {"CUDA_VISIBLE_DEVICES=",
                            "OCL_ICD_VENDORS=" + no_drivers.path().string()};
  const Daemon daemon({"--devices=auto"}, hidden);
  for (const std::string kind : {"cuda", "opencl"}) {
    EXPECT_THAT(daemon.Output(), HasSubstr(kind + " is not used: "));
    Process named({Built("opmuxd"), "--listen=", "--metrics=", "--devices=cpu," + kind}, hidden);
    EXPECT_EQ(named.Wait(), 1);
    EXPECT_THAT(named.Output(), HasSubstr("\"" + kind + "\" is absent: "));
  }
  v1::ExecuteBatchRequest request = OneOp("neg", {MakeScalar(1.0F)});
  EXPECT_THAT(Floats(daemon.client().Execute(request)).value(), ElementsAre(-1));
  request.set_device("gpu");
  EXPECT_TRUE(
      Fails(Floats(daemon.client().Execute(request)), absl::StatusCode::kFailedPrecondition));
}

TEST(StandInCuda, ACardIsLeftAloneUntilWorkComesAndAutoTakesNoExclusiveOne) {
  const TempDir folder;
  for (const char* name : {"libcuda.so.1", "libnvrtc.so.13", "libcublas.so.13"}) {
    std::filesystem::create_symlink(Built("stand_in_cuda.so"), folder.path() / name);
  }
  const Arguments environment = {"LD_LIBRARY_PATH=" + folder.path().string()};
  const Daemon automatic({"--devices=auto"}, environment);
  EXPECT_THAT(automatic.Output(), HasSubstr("cuda:1 is not used: its compute mode"));
  const Daemon named({"--devices=cuda"}, environment);
  v1::ExecuteBatchRequest request = OneOp("neg", {MakeScalar(1.0F)});
  for (const Daemon* daemon : {&automatic, &named}) {
    EXPECT_THAT(Floats(daemon->client().Execute(request)).value(), ElementsAre(-1));
    EXPECT_THAT(daemon->Output(), testing::Not(HasSubstr("a context")));
  }
  request.set_device("cuda:1");
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(std::string(Floats(named.client().Execute(request)).status().message()),
                HasSubstr("another process may have the card"));
  }
  EXPECT_THAT(named.Output(), HasSubstr("a context on card 1"));
  EXPECT_THAT(named.Output(), testing::Not(HasSubstr("a context on card 0")));
}

class WithGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const auto why = Target(Backend::kOpenCl).Absence()) GTEST_SKIP() << *why;
    daemon_.emplace(Arguments{"--devices=opencl", "--gpu_memory_budget=64MiB"});
  }

  const Client& client() const { return daemon_->client(); }
  bool ComesToHold(uint64_t bytes) const {
    return Eventually([&] { return client().GetStats()->devices(1).memory_used_bytes() == bytes; });
  }
  double Elements(const std::string& op) {
    return MetricValue(daemon_->Metrics(), "opmux_op_elements_total{op=\"" + op + "\"}");
  }

  std::optional<Daemon> daemon_;
};

TEST_F(WithGpu, KeptTensorsStayThereAndDrawUnboundWorkToThem) {
  std::unique_ptr<BatchStream> stream = client().OpenStream();
  v1::ExecuteStreamRequest request;
  v1::ExecuteBatchRequest& batch = *request.mutable_batch();
  AddInput(batch, "m", MakeTensor(std::vector<float>(4096, 1)));
  Keep(batch, "m");
  batch.set_device("opencl:0");
  ASSERT_TRUE(IsOk(Floats(stream->Execute(request))));
  batch.Clear();
  AddOp(batch, "add", {"m", "m"}, {"m"});
  Keep(batch, "m");
  batch.set_explain(true);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(stream->Execute(request)->steps(0).device(), "opencl:0");
  batch.Clear();
  AddOutput(batch, "m");
  EXPECT_EQ(Floats(stream->Execute(request)).value(), std::vector<float>(4096, 32));
  EXPECT_EQ(Elements("upload"), 4096);
  EXPECT_EQ(Elements("download"), 4096);
  EXPECT_TRUE(ComesToHold(4 * 4096));
  EXPECT_EQ(MetricValue(daemon_->Metrics(), R"(opmux_device_healthy{device="opencl:0"})"), 1);
  EXPECT_EQ(client().ListOps("add")->ops(0).kernels().rbegin()->backend(), "opencl");
  stream = nullptr;
  EXPECT_TRUE(ComesToRest(client()));
  daemon_->Signal(SIGTERM);
  EXPECT_EQ(daemon_->Wait(), 0);
}

TEST_F(WithGpu, AConstantGoesUpOnce) {
  v1::OpDefinition definition;
  definition.set_name("my.shift");
  definition.add_inputs("x");
  definition.add_outputs("y");
  AddConstant(definition, "w", MakeTensor(std::vector<float>(4096, 2)));
  AddOp(definition, "add", {"x", "w"}, {"y"});
  ASSERT_TRUE(IsOk(client().RegisterOp(definition)));
  EXPECT_TRUE(ComesToHold(0));
  for (const int64_t rank : {0, 1, 1}) {
    v1::ExecuteBatchRequest request =
        OneOp("my.shift", {MakeTensor<float>({1}, std::vector(rank, 1L))});
    request.set_device("gpu");
    EXPECT_EQ(Floats(client().Execute(request)).value(), std::vector<float>(4096, 3));
    EXPECT_TRUE(ComesToHold(4 * 4096));
  }
  ASSERT_TRUE(IsOk(client().UnregisterOp("my.shift")));
  EXPECT_TRUE(ComesToRest(client()));
}

TEST_F(WithGpu, IdleConstantsMakeWayAndGoUpAgain) {
  for (int i = 0; i < 40; ++i) {
    const std::string name = "my.shift" + std::to_string(i % 20);
    v1::ExecuteBatchRequest request = OneOp(name, {MakeTensor<float>({1})});
    v1::OpDefinition& definition = *request.add_definitions();
    definition.set_name(name);
    definition.add_inputs("x");
    definition.add_outputs("y");
    AddConstant(definition, "w",
                MakeTensor(std::vector<float>(1 << 20, static_cast<float>(i % 20))));
    AddOp(definition, "add", {"x", "w"}, {"y"});
    request.set_device("gpu");
    ASSERT_EQ(Floats(client().Execute(request)).value().back(), i % 20 + 1);
  }
}

}  // namespace
}  // namespace opmux::test
