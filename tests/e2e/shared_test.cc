// Shared memory: the socket, spans, updates in place, and clients that misbehave.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <numeric>
#include <thread>

#include "absl/strings/str_cat.h"
#include "server/local/mapping.h"
#include "tests/e2e/calls.h"
#include "tests/support/expect.h"
#include "tests/support/target.h"
#include "tests/support/values.h"

namespace opmux::test {
namespace {

using absl::StatusCode;
using absl::StrCat;
using local::Descriptor;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using Request = v1::ExecuteBatchRequest;

// `first` and `count` are in floats.
v1::Tensor Shared(const SharedMemory& memory, size_t first, int64_t count) {
  return MakeSharedTensor(v1::DTYPE_F32, {count}, memory.Span(4 * first, 4 * count));
}

Request Negate(const v1::Tensor& x, const v1::SharedSpan& to) {
  Request request = OneOp("neg", {x});
  AddOutput(request, "y", to);
  return request;
}

Descriptor Memfd(off_t size, int seals = F_SEAL_SHRINK, unsigned flags = 0) {
  Descriptor file(memfd_create("test", MFD_ALLOW_SEALING | MFD_CLOEXEC | flags));
  if (ftruncate(file.get(), size) != 0 || fcntl(file.get(), F_ADD_SEALS, seals) != 0) return {};
  return file;
}

// The socket's exchange, by hand.
class Connection {
 public:
  explicit Connection(const std::string& path) {
    sockaddr_un name = {.sun_family = AF_UNIX};
    path.copy(name.sun_path, path.size());
    EXPECT_EQ(connect(socket_.get(), reinterpret_cast<sockaddr*>(&name), sizeof name), 0);
  }

  std::string Send(const std::vector<int>& files, std::string bytes = "x") {
    iovec part = {bytes.data(), bytes.size()};
    std::vector<char> control(CMSG_SPACE(files.size() * sizeof(int)));
    msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (!files.empty()) {
      message.msg_control = control.data();
      message.msg_controllen = control.size();
      cmsghdr* header = CMSG_FIRSTHDR(&message);
      *header = {CMSG_LEN(files.size() * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
      std::ranges::copy(files, reinterpret_cast<int*>(CMSG_DATA(header)));
    }
    sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    return Read();
  }

  std::string Read() {
    std::string line(300, '\0');
    line.resize(std::max<ssize_t>(read(socket_.get(), line.data(), line.size()), 0));
    return line;
  }

  v1::SharedSpan Attach(const Descriptor& file, size_t offset, size_t size) {
    v1::SharedSpan span;
    span.set_region(std::stoull(Send({file.get()}).substr(3)));
    span.set_offset(offset);
    span.set_size(size);
    return span;
  }

 private:
  Descriptor socket_{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
};

TEST(Shared, AnUpdateInPlaceNeedsNoCopyAndIgnoresTheMessageLimit) {
  const SharingDaemon daemon({"--memory_budget=1MiB", "--max_message=4KiB"});
  constexpr int64_t kCount = (5 << 20) + 3;
  const SharedMemory memory = daemon.Share(8 * kCount);
  float* m = memory.data<float>();
  float* p = m + kCount;
  std::iota(m, m + kCount, 0.0F);
  // The new p reads the old m, which the same pass has replaced by then.
  Request request;
  AddInput(request, "m", Shared(memory, 0, kCount));
  AddInput(request, "p", Shared(memory, kCount, kCount));
  AddOp(request, "neg", {"m"}, {"m2"});
  AddOp(request, "add", {"p", "m2"}, {"q"});
  AddOp(request, "sub", {"q", "m"}, {"p2"});
  AddOutput(request, "m2", request.inputs(0).shared());
  AddOutput(request, "p2", request.inputs(1).shared());
  const v1::Tensor result = daemon.client().Execute(request).value().results(1).tensor();
  EXPECT_THAT(result.shape(), ElementsAre(kCount));
  EXPECT_EQ(result.data(), "");
  for (int64_t i = 0; i < kCount; ++i) ASSERT_TRUE(m[i] == -i && p[i] == -2 * i) << i;

  // Shifted by one, it does need a copy.
  EXPECT_TRUE(
      Fails(daemon.client().Execute(Negate(Shared(memory, 0, kCount), memory.Span(4, 4 * kCount))),
            StatusCode::kResourceExhausted, "--memory_budget"));
}

// Each is compared with the same request inline.
void ExpectRandomOverlapsToReadBeforeWriting(const Arguments& flags, const char* device,
                                             int rounds) {
  const SharingDaemon daemon(flags);
  constexpr int64_t kSlots = 6;
  Rng rng(1);
  for (int round = 0; round < rounds; ++round) {
    const int64_t count = round % 20 == 0 ? 40000 : 2 + 2 * static_cast<int64_t>(rng() % 40);
    const SharedMemory memory = daemon.Share(4 * (kSlots + 1) * count);
    float* floats = memory.data<float>();
    Request graph;
    graph.set_device(device);
    std::vector<std::string> names = {"0", "1", "2"};
    const auto any = [&] { return names[rng() % names.size()]; };
    for (size_t ops = rng() % (*device == '\0' ? 7 : 3); ops > 0; --ops) {
      const std::string name = std::to_string(names.size());
      switch (rng() % 5) {
        case 0:
          AddOp(graph, "flip", {any()}, {name}, {{"dims", 0}});
          break;
        case 1:
          AddOp(graph, "flatten", {any()}, {name});
          break;
        default:
          AddOp(graph, "sub", {any(), any()}, {name});
      }
      names.push_back(name);
    }
    const std::array outputs = {any(), any(), names.back(), any()};
    // The second time its plan is cached, and its spans are others.
    for (int again = 0; again < 2; ++again) {
      for (int64_t i = 0; i < (kSlots + 1) * count; ++i)
        floats[i] = static_cast<float>(rng() % 1000);
      Request shared = graph;
      Request inlined = graph;
      for (const char* name : {"0", "1", "2"}) {
        const size_t first = rng() % kSlots * count + (rng() % 4 == 0 ? count / 2 : 0);
        AddInput(shared, name, Shared(memory, first, count));
        AddInput(inlined, name, MakeTensor(std::vector(floats + first, floats + first + count)));
      }
      std::array<size_t, kSlots> slots = {0, 1, 2, 3, 4, 5};
      std::ranges::shuffle(slots, rng);
      for (int i = 0; i < 3; ++i) {
        AddOutput(shared, outputs[i], memory.Span(4 * slots[i] * count, 4 * count));
      }
      AddOutput(shared, outputs[3]);
      for (const std::string& name : outputs) AddOutput(inlined, name);
      const auto expected = daemon.client().Execute(inlined);
      ASSERT_EQ(Floats(daemon.client().Execute(shared), 3).value(), Floats(expected, 3).value());
      for (int i = 0; i < 3; ++i) {
        const float* written = floats + slots[i] * count;
        ASSERT_TRUE(std::equal(written, written + count, Floats(expected, i).value().begin()))
            << "output " << i << " of " << shared.ShortDebugString();
      }
    }
  }
}

TEST(Shared, ResultsAreAsIfEveryInputWasReadFirst) {
  ExpectRandomOverlapsToReadBeforeWriting({}, "", 1500);
}

TEST(Shared, SoTheyAreOnAGpu) {
  if (const auto why = Target(Backend::kOpenCl).Absence()) GTEST_SKIP() << *why;
  ExpectRandomOverlapsToReadBeforeWriting({"--devices=opencl"}, "gpu", 60);
}

TEST(Shared, OneFileInTwoRegionsIsStillOneMemory) {
  const SharingDaemon daemon;
  const Descriptor file = Memfd(4096);
  std::vector<float> x(1024);
  std::iota(x.begin(), x.end(), 0.0F);
  ASSERT_EQ(pwrite(file.get(), x.data(), 4096, 0), 4096);
  Connection first(daemon.socket());
  Connection second(daemon.socket());
  Request request =
      OneOp("flip", {MakeSharedTensor(v1::DTYPE_F32, {1024}, first.Attach(file, 0, 4096))},
            {{"dims", 0}});
  AddOutput(request, "y", second.Attach(file, 0, 4096));
  ASSERT_TRUE(IsOk(Floats(daemon.client().Execute(request))));
  ASSERT_EQ(pread(file.get(), x.data(), 4096, 0), 4096);
  for (int i = 0; i < 1024; ++i) ASSERT_EQ(x[i], 1023 - i);
  Request fused = Negate(request.inputs(0), request.outputs(0).shared());
  AddOp(fused, "add", {"x0", "y"}, {"zeros"});
  AddOutput(fused, "zeros");
  EXPECT_EQ(Floats(daemon.client().Execute(fused), 1).value(), std::vector<float>(1024));
  AddOutput(request, "x0", request.inputs(0).shared());
  EXPECT_TRUE(IsInvalid(daemon.client().Execute(request), R"(overlap in shared memory)"));
}

TEST(Shared, AWrongSpanFailsOnlyWhatDependsOnIt) {
  const SharingDaemon daemon;
  const SharedMemory memory = daemon.Share(64);
  v1::SharedSpan unknown = memory.Span(0, 16);
  unknown.set_region(unknown.region() + 1);
  struct Case {
    v1::SharedSpan span;
    StatusCode code;
    const char* message;
  };
  for (const auto& [span, code, message] :
       std::vector<Case>{{unknown, StatusCode::kFailedPrecondition, "is unknown"},
                         {{}, StatusCode::kFailedPrecondition, "region 0 is unknown"},
                         {memory.Span(52, 16), StatusCode::kInvalidArgument, "region of 64 bytes"},
                         {memory.Span(-8, 16), StatusCode::kInvalidArgument, "passes the end"},
                         {memory.Span(16, -8), StatusCode::kInvalidArgument, "passes the end"},
                         {memory.Span(0, 12), StatusCode::kInvalidArgument, "takes 16 bytes"},
                         {memory.Span(2, 16), StatusCode::kInvalidArgument, "a multiple of 4"}}) {
    for (const bool output : {false, true}) {
      const auto run = [&](const v1::SharedSpan& tried) {
        Request request =
            Negate(MakeSharedTensor(v1::DTYPE_F32, {4}, output ? memory.Span(0, 16) : tried),
                   output ? tried : memory.Span(32, 16));
        AddInput(request, "good", MakeTensor<float>({1, 2, 3, 4}));
        AddOp(request, "neg", {"good"}, {"z"});
        AddOp(request, "add", {"y", "z"}, {"fused"});
        for (const char* name : {"z", "fused"}) AddOutput(request, name);
        return daemon.client().Execute(request);
      };
      // Neither may take the other's plan.
      EXPECT_TRUE(IsOk(Floats(run(memory.Span(16, 16)))));
      const auto response = run(span);
      EXPECT_TRUE(Fails(Floats(response), code, message));
      EXPECT_THAT(Floats(response, 1).value(), ElementsAre(-1, -2, -3, -4));
      EXPECT_EQ(Floats(response, 2).ok(), output);
    }
  }
  v1::Tensor both = Shared(memory, 0, 1);
  both.set_data("1234");
  EXPECT_TRUE(IsInvalid(daemon.client().Run("neg", {both}), "only one of"));
}

TEST(Shared, AFailedOutputShowsNobodyElsesBytes) {
  const SharingDaemon daemon;
  constexpr int64_t kCount = 1 << 16;
  const SharedMemory memory = daemon.Share(4 * kCount);
  const v1::Tensor secrets = MakeTensor(std::vector<float>(kCount, 7));
  ASSERT_TRUE(IsOk(daemon.client().Run("clamp", {secrets, secrets, secrets})));
  Request request =
      OneOp("gather", {Shared(memory, 0, kCount), MakeTensor(std::vector(kCount, -1))});
  AddOp(request, "abs", {"x0"}, {"sound"});
  AddOp(request, "add", {"y", "sound"}, {"spoiled"});
  AddOutput(request, "sound");
  AddOutput(request, "spoiled", memory.Span(0, 4 * kCount));
  const auto response = daemon.client().Execute(request);
  EXPECT_TRUE(IsOk(Floats(response, 0)));
  EXPECT_TRUE(IsInvalid(Floats(response, 1), "out of range"));
  EXPECT_EQ(std::count(memory.data<float>(), memory.data<float>() + kCount, 7), 0);
}

TEST(Shared, AFileThatCouldFaultIsRefusedAndLeaksNothing) {
  const SharingDaemon daemon({"--memory_budget=64MiB"});
  ASSERT_TRUE(IsOk(daemon.client().CheckHealth()));
  const int64_t descriptors = daemon.Descriptors();
  const auto answer = [&](const std::vector<int>& files, const std::string& bytes = "x") {
    Connection connection(daemon.socket());
    const std::string line = connection.Send(files, bytes);
    EXPECT_THAT(line, StartsWith("error "));
    EXPECT_EQ(connection.Read(), "");
    return line;
  };
  const Descriptor good = Memfd(64);
  EXPECT_THAT(answer({Memfd(64, F_SEAL_GROW).get()}), HasSubstr("F_SEAL_SHRINK"));
  EXPECT_THAT(answer({Memfd(0).get()}), HasSubstr("empty"));
  EXPECT_THAT(answer({Memfd(128 << 20).get()}), HasSubstr("fallocate"));
  EXPECT_THAT(answer({Memfd(off_t{1} << 60).get()}), HasSubstr("--max_shared_memory"));
  EXPECT_THAT(answer({Descriptor(open("/dev/null", O_RDWR)).get()}), HasSubstr("no memfd"));
  EXPECT_THAT(answer({Descriptor(socket(AF_UNIX, SOCK_STREAM, 0)).get()}), HasSubstr("no memfd"));
  for (const size_t count : {0, 2, 9}) {
    EXPECT_THAT(answer(std::vector(count, good.get())), HasSubstr("one memfd"));
  }
  EXPECT_THAT(answer({good.get()}, "xy"), HasSubstr("one byte"));
  EXPECT_TRUE(Eventually([&] { return daemon.Descriptors() <= descriptors; }));
}

TEST(Shared, HugePagesAreRefused) {
  const Descriptor huge = Memfd(2 << 20, F_SEAL_SHRINK, MFD_HUGETLB);
  if (huge.get() < 0) GTEST_SKIP() << "this system makes no memfd of huge pages";
  const SharingDaemon daemon;
  EXPECT_THAT(Connection(daemon.socket()).Send({huge.get()}), HasSubstr("MFD_HUGETLB"));
}

TEST(Shared, AReadOnlyRegionServesInputsOnly) {
  const SharingDaemon daemon;
  Connection connection(daemon.socket());
  const v1::SharedSpan span = connection.Attach(Memfd(4, F_SEAL_SHRINK | F_SEAL_WRITE), 0, 4);
  const v1::Tensor x = MakeSharedTensor(v1::DTYPE_F32, {}, span);
  EXPECT_THAT(Floats(daemon.client().Execute(OneOp("exp", {x}))).value(), ElementsAre(1));
  EXPECT_TRUE(IsInvalid(Floats(daemon.client().Execute(Negate(x, span))), "read-only"));
}

TEST(Shared, TheCapsHoldAndSilentConnectionsKeepNobodyOut) {
  const SharingDaemon daemon({"--max_regions=2", "--max_shared_memory=1MiB"});
  std::deque<Connection> silent;
  for (int i = 0; i < 300; ++i) silent.emplace_back(daemon.socket());
  EXPECT_THAT(silent.front().Read(), StartsWith("error "));
  SharedMemory first = daemon.Share(1 << 19);
  EXPECT_THAT(SharedMemory::Create(1 << 20, daemon.socket()).status().message(),
              HasSubstr("--max_shared_memory"));
  const SharedMemory second = daemon.Share(1 << 19);
  EXPECT_THAT(SharedMemory::Create(1, daemon.socket()).status().message(),
              HasSubstr("--max_regions"));
  EXPECT_EQ(daemon.client().GetStats()->shared_regions(), 2);
  EXPECT_TRUE(IsOk(first.Reattach()));
}

TEST(Shared, AHalfClosedRegionLivesUntilItsWorkEndsAndThenItsConnectionCloses) {
  SharingDaemon daemon;
  SharedMemory memory = daemon.Share(4);
  Request request = LongWork(20);
  const v1::SharedSpan old = memory.Span(0, 4);
  request.clear_outputs();
  AddOutput(request, request.ops().rbegin()->outputs(0), old);
  Calls calls(daemon.client());
  calls.Start(request.SerializeAsString());
  ASSERT_TRUE(Eventually([&] { return daemon.client().GetStats()->registry().op_lookups() > 0; }));
  ASSERT_TRUE(IsOk(memory.Reattach()));
  EXPECT_NEAR(*memory.data<float>(), 1, 1e-3);
  EXPECT_TRUE(IsOk(Floats(calls.Finish()[0].Response())));
  EXPECT_TRUE(Fails(Floats(daemon.client().Execute(request)), StatusCode::kFailedPrecondition));
}

TEST(Shared, AClientThatChangesItsBytesMeanwhileHarmsOnlyItself) {
  const SharingDaemon daemon;
  constexpr int64_t kCount = 4096;
  const SharedMemory memory = daemon.Share(8 * kCount);
  const std::jthread scribbler([&](const std::stop_token& stop) {
    constexpr std::array<int64_t, 4> kValues = {0, -1, INT64_MIN, int64_t{1} << 40};
    for (size_t i = 0; !stop.stop_requested(); ++i) {
      volatile int64_t& element = memory.data<int64_t>()[i * 977 % kCount];
      element = kValues[i % 4];
      element = 1;
    }
  });
  Request request;
  AddInput(request, "x", MakeSharedTensor(v1::DTYPE_I64, {kCount}, memory.Span(0, 8 * kCount)));
  for (const char* op : {"gather", "index_select", "floor_divide"})
    AddOp(request, op, {"x", "x"}, {op});
  AddOp(request, "topk", {"x"}, {"values", "indices"}, {{"k", 100}});
  AddOp(request, "argmax", {"x"}, {"best"});
  for (int i = 0; i < 1500; ++i) ASSERT_TRUE(IsOk(daemon.client().Execute(request)));
}

TEST(Shared, TheSocketIsNeverTakenOverAndItsBytesOutliveTheDaemon) {
  const TempDir folder;
  const Arguments flags = {"--memory_socket=" + folder.File("memory"), "--socket_mode=0600"};
  std::optional<Daemon> daemon(flags);
  EXPECT_EQ(std::filesystem::status(folder.File("memory")).permissions(),
            std::filesystem::perms{0600});
  Process second({Built("opmuxd"), "--listen=", "--metrics=", flags[0]});
  EXPECT_EQ(second.Wait(), 1);
  EXPECT_THAT(second.Output(), HasSubstr("--memory_socket: cannot listen"));

  SharedMemory memory = SharedMemory::Create(4, folder.File("memory")).value();
  *memory.data<float>() = 7;
  daemon.reset();  // Killed, so its socket file stays.
  EXPECT_TRUE(Fails(memory.Reattach(), StatusCode::kUnavailable, "cannot reach"));
  daemon.emplace(flags);
  ASSERT_TRUE(IsOk(memory.Reattach()));
  EXPECT_THAT(Floats(daemon->client().Execute(OneOp("neg", {Shared(memory, 0, 1)}))).value(),
              ElementsAre(-7));
  daemon->Signal(SIGTERM);
  EXPECT_EQ(daemon->Wait(), 0);
  EXPECT_FALSE(std::filesystem::exists(folder.File("memory")));
}

}  // namespace
}  // namespace opmux::test
