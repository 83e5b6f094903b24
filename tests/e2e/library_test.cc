// The C++ library's builders and asynchronous calls, against a real daemon.
#include <future>

#include "tests/e2e/calls.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

using testing::ElementsAre;

v1::ExecuteBatchRequest Negation(float value) { return OneOp("neg", {MakeScalar(value)}); }

TEST(Library, BuildsABatchWithADefinitionAndSharedMemory) {
  const SharingDaemon daemon;
  const SharedMemory memory = daemon.Share(8);
  DefinitionBuilder twice("my.twice");
  twice.Output(twice.Op("mul", {twice.Input("x"), twice.Constant(MakeScalar(2.0F))}), "y");

  opmux::BatchBuilder batch;
  batch.Define(std::move(twice).Build().value());
  const auto doubled = batch.Op("my.twice", {batch.Input(MakeTensor<float>({5, 9, 7}))});
  const auto [values, indices] = batch.Op<2>("topk", {doubled}, {{"k", 2}});
  const int where = batch.Output(indices);
  batch.Output(values, memory.Span(0, 8));
  const int too_new = batch.Output(batch.Op("neg", {values}, {}, {.version = "9"}));
  const int misplaced = batch.Output(batch.Op("neg", {values}, {}, {.device = "cuda:99"}));
  const auto reply = daemon.client().Execute(std::move(batch).Build().value()).value();

  EXPECT_THAT(OutputValues<int64_t>(reply, where).value(), ElementsAre(1, 2));
  EXPECT_THAT(absl::MakeSpan(memory.data<float>(), 2), ElementsAre(18, 14));
  EXPECT_TRUE(Fails(OutputOf(reply, too_new), absl::StatusCode::kNotFound, "no version"));
  EXPECT_THAT(OutputOf(reply, misplaced).status().ToString(), testing::HasSubstr("cuda:99"));
  EXPECT_TRUE(Fails(OutputOf(reply, 4), absl::StatusCode::kOutOfRange, "has 4"));
}

TEST(Library, BuildsBatchesThatUpdateAKeptTensor) {
  const Daemon daemon;
  const std::unique_ptr<BatchStream> stream = daemon.client().OpenStream();
  v1::ExecuteStreamRequest request;
  opmux::BatchBuilder first;
  first.Keep(first.Input(MakeScalar(3.0F)), "m");
  *request.mutable_batch() = std::move(first).Build().value();
  ASSERT_TRUE(IsOk(stream->Execute(request)));

  opmux::BatchBuilder step;
  const auto square = step.Op("mul", {step.Kept("m"), step.Kept("m")});
  const int negated = step.Output(step.Op("neg", {square}));
  step.Keep(square, "m");
  const int plain = step.Output(square);
  *request.mutable_batch() = std::move(step).Build().value();
  EXPECT_THAT(Floats(stream->Execute(request), negated).value(), ElementsAre(-9));
  EXPECT_THAT(Floats(stream->Execute(request), plain).value(), ElementsAre(81));
}

TEST(Library, OffersTheNearestNameForTheFirstFewMistypedOpsOfABatch) {
  const Daemon daemon;
  opmux::BatchBuilder batch;
  const auto x = batch.Input(MakeScalar(1.0F));
  for (int i = 0; i < 10; ++i) batch.Op(absl::StrCat("sigmoid", i), {x});
  const auto reply = daemon.client().Execute(std::move(batch).Build().value()).value();
  EXPECT_TRUE(Fails(OutputOf(reply, 0), absl::StatusCode::kNotFound, "did you mean \"sigmoid\"?"));
  EXPECT_TRUE(Fails(OutputOf(reply, 9), absl::StatusCode::kNotFound, "names them all"));
}

TEST(Library, EachFutureGetsItsOwnReply) {
  const Daemon daemon;
  const Client& client = daemon.client();
  std::vector<std::future<BatchReply>> replies;
  for (int i = 0; i < 100; ++i) {
    const v1::ExecuteBatchRequest request = Negation(static_cast<float>(i));
    replies.push_back(i % 2 == 0 ? client.Submit(request) : client.Submit(PreparedBatch(request)));
  }
  for (int i = 0; i < 100; ++i) EXPECT_THAT(Floats(replies[i].get()).value(), ElementsAre(-i));
  EXPECT_TRUE(Fails(client.Submit(LongWork(1000), {std::chrono::milliseconds(1)}).get(),
                    absl::StatusCode::kDeadlineExceeded));
  const TempDir empty;
  EXPECT_TRUE(Fails(Client("unix:" + empty.File("none")).Submit(Negation(1)).get(),
                    absl::StatusCode::kUnavailable, "cannot reach opmuxd"));
}

TEST(Library, TheLastCopyOfAClientCancelsItsCalls) {
  const Daemon daemon;
  std::optional<Client> client(daemon.address());
  std::future<BatchReply> running = client->Submit(LongWork(1000));
  absl::Status reported;
  client->ExecuteAsync(LongWork(1000), [&](const BatchReply& reply) { reported = reply.status(); });
  client.reset();
  EXPECT_TRUE(Fails(running.get(), absl::StatusCode::kCancelled));
  EXPECT_TRUE(Fails(reported, absl::StatusCode::kCancelled));
  EXPECT_TRUE(ComesToRest(daemon.client()));
}

TEST(Library, ACallbackMayHoldTheLastCopyOfItsClient) {
  const Daemon daemon;
  std::promise<void> alone;
  std::future<BatchReply> running;
  {
    const Client client(daemon.address());
    client.ExecuteAsync(Negation(1), [client, until = alone.get_future().share()](
                                         const BatchReply&) { until.wait(); });
    running = client.Submit(LongWork(1000));
  }
  alone.set_value();
  EXPECT_TRUE(Fails(running.get(), absl::StatusCode::kCancelled));
}

}  // namespace
}  // namespace opmux::test
