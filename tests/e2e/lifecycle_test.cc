// Starting, configuring and stopping the daemon.
#include <sys/stat.h>

#include <csignal>

#include "grpc/health/v1/health.grpc.pb.h"
#include "tests/e2e/calls.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace opmux::test {
namespace {

using grpc::health::v1::HealthCheckResponse;
using testing::HasSubstr;

std::string Refusal(const Arguments& flags) {
  Arguments argv = {Built("opmuxd"), "--listen=", "--metrics="};
  argv.insert(argv.end(), flags.begin(), flags.end());
  Process process(argv);
  EXPECT_EQ(process.Wait(), 1) << flags[0];
  return process.Output();
}

v1::Step StepOf(const Daemon& daemon, size_t elements) {
  v1::ExecuteBatchRequest request = OneOp("neg", {MakeTensor(std::vector<float>(elements))});
  request.set_explain(true);
  return daemon.client().Execute(request).value().steps(0);
}

TEST(Start, ABadFlagStopsItAndIsNamed) {
  for (const std::string flag :
       {"--no_such_flag",       "--threads=-1",           "--threads=many",
        "--devices=tpu",        "--gpu_memory_budget=1K", "--cpu_target=neon",
        "--memory_budget=lots", "--max_message=4G",       "--max_queued=0",
        "--batch_preset=fast",  "--batch_min_size=33",    "--batch_window=-1s",
        "--batch_window=100",   "--listen=7470",          "--metrics=unix:a",
        "--socket_mode=0999",   "--log_level=loud",       "--log_format=xml",
        "--drain_timeout=-1s",  "--flagfile=absent"}) {
    EXPECT_THAT(Refusal({flag}), HasSubstr(flag.substr(2, flag.find('=') - 2)));
  }
  EXPECT_THAT(Refusal({"--listen=0.0.0.0:0"}), HasSubstr("--insecure"));
  EXPECT_THAT(Refusal({"serve"}), HasSubstr("unexpected argument"));
}

TEST(Start, FlagsOverrideVariablesAndBothOverrideThePreset) {
  const TempDir dir;
  Daemon daemon({"--flagfile", dir.Write("flags", "--batch_preset=large_ops\r\n--threads=3\r\n")},
                {"OPMUX_THREADS=5", "OPMUX_BATCH_ENABLED=true", "OPMUX_CPU_TARGET=scalar",
                 "OPMUX_MEMORY_BUDGET=1G", "OPMUX_LOG_FORMAT=json"});
  EXPECT_EQ(CpuOf(daemon.client()).description(), "scalar, 3 threads");
  EXPECT_EQ(CpuOf(daemon.client()).memory_budget_bytes(), 1 << 30);
  EXPECT_EQ(StepOf(daemon, 1).strategy(), "scalar");
  EXPECT_EQ(StepOf(daemon, 9999).group_size(), 1);
  EXPECT_EQ(StepOf(daemon, 10000).group_size(), 0);
  EXPECT_THAT(daemon.Output(), HasSubstr(R"("level":"info","message":"listening on )"));
}

TEST(Start, ATakenAddressStopsItButASocketLeftByACrashDoesNot) {
  const TempDir dir;
  const std::string socket = "unix:" + dir.File("s");
  {
    Daemon first({"--listen=127.0.0.1:0," + socket, "--socket_mode=0600"});
    const std::string metrics = "127.0.0.1:" + first.WordAfter("http://127.0.0.1:");
    for (const std::string& flag : {"--listen=" + first.address(), "--listen=" + socket,
                                    "--metrics=" + metrics.substr(0, metrics.find('/'))}) {
      EXPECT_THAT(Refusal({flag}), HasSubstr("Address already in use"));
    }
    EXPECT_TRUE(IsOk(Client(socket).Run("neg", {MakeScalar(1.0F)})));
    EXPECT_EQ(static_cast<int>(std::filesystem::status(dir.File("s")).permissions()), 0600);
  }
  ASSERT_TRUE(std::filesystem::exists(dir.File("s")));
  Daemon second({"--listen=" + socket});
  EXPECT_TRUE(IsOk(second.client().CheckHealth()));
  second.Signal(SIGINT);
  EXPECT_EQ(second.Wait(), 0);
  EXPECT_FALSE(std::filesystem::exists(dir.File("s")));
  EXPECT_THAT(Refusal({"--listen=unix:" + dir.Write("file", "mine")}), HasSubstr("not a socket"));
  EXPECT_THAT(Refusal({"--listen=unix:" + dir.File("no/s")}), HasSubstr("No such file"));
}

TEST(Stop, AHangUpDrainsUnlessItWasIgnoredAtTheStart) {
  const auto before = std::signal(SIGHUP, SIG_IGN);
  Daemon ignoring;
  std::signal(SIGHUP, SIG_DFL);
  Daemon plain;
  std::signal(SIGHUP, before);
  ignoring.Signal(SIGHUP);
  plain.Signal(SIGHUP);
  EXPECT_EQ(plain.Wait(), 0);
  EXPECT_TRUE(IsOk(ignoring.client().CheckHealth()));
}

TEST(Stop, AcceptedWorkIsAnsweredDespiteAWatcherAndAFrozenClient) {
  Daemon daemon({"--nobatch_adaptive", "--batch_window=1m"});
  const Client& client = daemon.client();
  grpc::ClientContext context;
  const auto watch = grpc::health::v1::Health::NewStub(client.channel())->Watch(&context, {});
  HealthCheckResponse health;
  ASSERT_TRUE(watch->Read(&health));
  EXPECT_EQ(health.status(), HealthCheckResponse::SERVING);

  Process frozen({Built("opmux"), "--address", daemon.address(), "run", "neg", "1"});
  ASSERT_TRUE(Eventually([&] { return CpuOf(client).queued() == 1; }));
  frozen.Signal(SIGSTOP);
  Calls calls(client);
  calls.Start(OneOp("neg", {MakeScalar(-1.0F)}).SerializeAsString());
  ASSERT_TRUE(Eventually([&] { return CpuOf(client).queued() == 2; }));
  calls.Start(LongWork(30).SerializeAsString());
  ASSERT_TRUE(Eventually([&] { return client.GetStats()->ops_size() > 0; }));

  daemon.Signal(SIGTERM);
  ASSERT_TRUE(watch->Read(&health));
  EXPECT_EQ(health.status(), HealthCheckResponse::NOT_SERVING);
  EXPECT_EQ(watch->Finish().error_code(), grpc::UNAVAILABLE);
  EXPECT_TRUE(Fails(client.CheckHealth(), absl::StatusCode::kUnavailable));
  for (const Calls::Call& call : calls.Finish()) {
    EXPECT_THAT(*ValuesOf<float>(call.Response().value().results(0).tensor()),
                testing::ElementsAre(1));
  }
  EXPECT_EQ(daemon.Wait(), 0);
}

TEST(Stop, TheDrainTimeoutEndsIt) {
  Daemon daemon({"--drain_timeout=50ms"});
  Calls calls(daemon.client());
  calls.Start(LongWork(20000).SerializeAsString());
  ASSERT_TRUE(Eventually([&] { return daemon.client().GetStats()->ops_size() > 0; }));
  daemon.Signal(SIGTERM);
  EXPECT_EQ(daemon.Wait(), 0);
  EXPECT_EQ(calls.Finish().front().status.error_code(), grpc::UNAVAILABLE);
}

}  // namespace
}  // namespace opmux::test
