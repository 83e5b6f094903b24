// The C++ client on the local socket: no gRPC, forks, and restarts.
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace opmux::test {
namespace {

const Arguments kLocalCalls = {"--local_calls=true"};

v1::ExecuteBatchRequest NegationOf(float x) { return OneOp("neg", {MakeScalar(x)}); }

bool Negates(const BatchReply& reply, float x) {
  return reply.ok() &&
         OutputValues<float>(*reply, 0).value_or(std::vector<float>()) == std::vector{-x};
}

bool EveryKindOfCallWorks(const Client& client, const PreparedBatch& prepared) {
  v1::ExecuteStreamRequest streamed;
  *streamed.mutable_batch() = NegationOf(3);
  v1::ExecuteBatchResponse response;
  return Negates(client.Execute(NegationOf(1)), 1) &&
         Negates(client.Submit(NegationOf(2)).get(), 2) &&
         Negates(client.OpenStream()->Execute(streamed), 3) &&
         client.Execute(prepared, response).ok() && Negates(response, 4) &&
         Negates(client.Submit(prepared).get(), 4) && client.CheckHealth().ok();
}

TEST(LocalClient, NeedsNoGrpcListener) {
  const TempDir dir;
  const Daemon daemon({"--listen=", kLocalCalls[0], "--memory_socket=" + dir.File("socket")});
  ClientSettings settings;
  settings.memory_socket = dir.File("socket");
  EXPECT_TRUE(EveryKindOfCallWorks(Client(settings), PreparedBatch(NegationOf(4))));
}

TEST(LocalClient, FindsTheSocketForSharedMemoryByItself) {
  const Daemon daemon(kLocalCalls);
  EXPECT_TRUE(SharedMemory::Create(64, daemon.client().memory_socket()).ok());
}

TEST(LocalClient, WorksInAChildThatIsForkedWhileOtherThreadsCall) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "a child can inherit a lock that another thread holds in ASan's allocator";
#endif
  const Daemon daemon(kLocalCalls);
  const PreparedBatch prepared(NegationOf(4));
  ASSERT_TRUE(EveryKindOfCallWorks(daemon.client(), prepared));
  const auto churn = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(EveryKindOfCallWorks(daemon.client(), prepared));
  };
  const std::array threads = {std::jthread(churn), std::jthread(churn)};
  for (int i = 0; i < 50; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(30);
      _exit(EveryKindOfCallWorks(daemon.client(), prepared) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST(LocalClient, EveryCallEndsWhenTheDaemonIsKilledAndTheNextOneFindsItsSuccessor) {
  std::optional<Daemon> daemon(std::in_place, kLocalCalls);
  const std::string address = daemon->address();
  const Client client(address);
  const PreparedBatch prepared(NegationOf(4));
  ASSERT_TRUE(EveryKindOfCallWorks(client, prepared));
  daemon->Signal(SIGSTOP);
  std::vector<std::future<BatchReply>> replies(1000);
  for (auto& reply : replies) reply = client.Submit(NegationOf(1));
  const CallOptions brief = {std::chrono::milliseconds(20)};
  EXPECT_TRUE(absl::IsDeadlineExceeded(client.Submit(NegationOf(1), brief).get().status()));
  daemon->Signal(SIGKILL);
  for (auto& reply : replies) EXPECT_TRUE(absl::IsUnavailable(reply.get().status()));
  daemon.emplace(Arguments{kLocalCalls[0], "--listen=" + address});
  EXPECT_TRUE(EveryKindOfCallWorks(client, prepared));
}

}  // namespace
}  // namespace opmux::test
