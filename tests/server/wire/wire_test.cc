// Splitting a request, wherever gRPC has cut it.
#include <google/protobuf/util/message_differencer.h>

#include "absl/strings/cord_test_helpers.h"
#include "opmux/request.h"
#include "server/rpc/bytes.h"
#include "server/wire/encode.h"
#include "server/wire/peek.h"
#include "server/wire/scan.h"
#include "server/wire/split.h"
#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

class Wire : public testing::Test {
 protected:
  static absl::Cord Sliced(const std::string& bytes, size_t slice_size) {
    std::vector<std::string> slices;
    for (size_t at = 0; at < bytes.size(); at += slice_size) {
      slices.push_back(bytes.substr(at, slice_size));
    }
    return absl::MakeFragmentedCord(slices);
  }

  absl::StatusOr<wire::Skeleton> Split(const std::string& bytes, size_t slice_size,
                                       Payload& payload) {
    absl::Cord buffer = Sliced(bytes, slice_size);
    return wire::Split(buffer, wire::Envelope::kStream, pool_, payload);
  }

  static v1::ExecuteStreamRequest Sample(char fill, uint64_t offset) {
    v1::SharedSpan span;
    span.set_region(offset * 7919);
    span.set_offset(offset);
    span.set_size(12);
    v1::ExecuteStreamRequest request;
    v1::ExecuteBatchRequest& batch = *request.mutable_batch() =
        OneOp("add", {MakeRawTensor(v1::DTYPE_U8, {300}, std::string(300, fill)),
                      MakeSharedTensor(v1::DTYPE_F32, {3}, span)});
    Keep(batch, "y");
    AddOutput(batch, "y", span);
    request.add_release("old");
    return request;
  }

  Runner runner_;
  BufferPool pool_{runner_.cpu()};
};

TEST_F(Wire, TheSkeletonIsTheRequestWithoutItsPayload) {
  v1::ExecuteStreamRequest bare = Sample('a', 8);
  bare.mutable_batch()->mutable_inputs(0)->clear_data();
  bare.mutable_batch()->mutable_inputs(1)->mutable_shared()->Clear();
  bare.mutable_batch()->mutable_outputs(1)->mutable_shared()->Clear();
  Payload first;
  const std::string key = Split(Sample('a', 8).SerializeAsString(), 999, first)->key;
  for (size_t slice_size = 1; slice_size < 400; ++slice_size) {
    Payload payload;
    const uint64_t offset = 8 * slice_size * slice_size;
    const wire::Skeleton skeleton =
        Split(Sample('b', offset).SerializeAsString(), slice_size, payload).value();
    ASSERT_EQ(skeleton.key, key);
    absl::Cord message = skeleton.Message();
    v1::ExecuteStreamRequest parsed;
    ASSERT_TRUE(IsOk(wire::Parse(message, parsed)));
    ASSERT_TRUE(google::protobuf::util::MessageDifferencer::Equals(parsed, bare));
    ASSERT_EQ(std::count(payload.inputs[0].data.get(), payload.inputs[0].data.get() + 300,
                         std::byte{'b'}),
              300);
    for (const Payload::Place* span : {&payload.inputs[1], &payload.outputs[1]}) {
      ASSERT_EQ(std::tuple(span->region, span->offset, span->size),
                std::tuple(offset * 7919, offset, 12));
    }
  }
  Payload misaligned;
  EXPECT_NE(Split(Sample('a', 9).SerializeAsString(), 999, misaligned)->key, key);
}

TEST_F(Wire, DamagedBytesSplitOnlyIfTheyMeanTheSameAfterwards) {
  const std::string whole = Sample('a', 8).SerializeAsString();
  const google::protobuf::LogSilencer no_complaints_of_bad_text;
  Rng rng(1);
  int split = 0;
  for (int trial = 0; trial < 30000; ++trial) {
    std::string bytes = trial % 2 == 0 ? whole : whole + whole;  // Two messages merge.
    for (size_t flips = rng() % 3; flips > 0; --flips)
      bytes[rng() % bytes.size()] = static_cast<char>(rng());
    Payload payload;
    const absl::StatusOr<wire::Skeleton> skeleton = Split(bytes, 1 + rng() % 99, payload);
    if (!skeleton.ok()) continue;
    absl::Cord message = skeleton->Message();
    v1::ExecuteStreamRequest bare;
    v1::ExecuteStreamRequest original;
    if (!wire::Scan(message, *bare.GetDescriptor()).ok() || !wire::Parse(message, bare).ok())
      continue;
    ASSERT_TRUE(original.ParseFromString(bytes));
    ASSERT_EQ(payload.inputs.size(), bare.batch().inputs_size());
    for (size_t i = 0; const v1::Tensor& input : original.batch().inputs()) {
      const Payload::Place& place = payload.inputs.at(i++);
      ASSERT_EQ(absl::string_view(reinterpret_cast<char*>(place.data.get()), place.data_size),
                input.data());
      ASSERT_EQ(std::pair(place.shared, place.offset),
                std::pair(input.has_shared(), input.shared().offset()));
    }
    ++split;
  }
  EXPECT_GT(split, 20000);
}

TEST_F(Wire, AHandleIsNoPartOfTheKey) {
  v1::ExecuteStreamRequest request = Sample('a', 8);
  std::vector<std::string> keys;
  for (const char fill : {'x', 'y'}) {
    request.mutable_batch()->set_prepare(std::string(16, fill));
    Payload payload;
    const wire::Skeleton skeleton = Split(request.SerializeAsString(), 7, payload).value();
    EXPECT_EQ(skeleton.handle, request.batch().prepare());
    keys.push_back(skeleton.key);
  }
  EXPECT_EQ(keys[0], keys[1]);
}

TEST_F(Wire, ThePriorityIsFoundWithoutParsing) {
  for (const int priority : {0, 7, -100}) {
    v1::ExecuteStreamRequest request = Sample('a', 8);
    request.mutable_batch()->set_priority(priority);
    EXPECT_EQ(wire::Peek(Sliced(request.SerializeAsString(), 3), wire::Envelope::kStream).priority,
              priority);
    EXPECT_EQ(
        wire::Peek(Sliced(request.batch().SerializeAsString(), 3), wire::Envelope::kBatch).priority,
        priority);
  }
}

TEST_F(Wire, EveryReplySizeDecodesInBothEnvelopes) {
  constexpr int64_t kLargest = 64 << 10;
  const Buffer buffer = pool_.Allocate(kLargest);
  for (int64_t i = 0; i < kLargest; ++i) buffer.get()[i] = static_cast<std::byte>(i % 251);
  for (int64_t size = 0; size <= kLargest; ++size) {
    const Outcome outcome = {{{"y", {}, {{Dtype::kU8, {size}}, buffer}}}};
    v1::ExecuteBatchResponse plain;
    v1::ExecuteStreamResponse wrapped;
    absl::Cord bytes = wire::Encode(outcome, wire::Envelope::kBatch);
    ASSERT_TRUE(IsOk(wire::Parse(bytes, plain))) << size;
    bytes = wire::Encode(outcome, wire::Envelope::kStream);
    ASSERT_TRUE(IsOk(wire::Parse(bytes, wrapped))) << size;
    for (const v1::ExecuteBatchResponse* reply : {&std::as_const(plain), &wrapped.batch()}) {
      ASSERT_EQ(reply->results_size(), 1) << size;
      ASSERT_TRUE(reply->results(0).tensor().data() ==
                  absl::string_view(reinterpret_cast<const char*>(buffer.get()), size))
          << size;
    }
  }
}

TEST_F(Wire, ALargeResultIsSentFromItsOwnBuffer) {
  const Tensor tensor = {{Dtype::kU8, {1 << 20}}, pool_.Allocate(1 << 20)};
  for (const wire::Envelope envelope : {wire::Envelope::kBatch, wire::Envelope::kStream}) {
    std::vector<grpc::Slice> slices;
    ASSERT_TRUE(rpc::ToBuffer(wire::Encode({{{"y", {}, tensor}}}, envelope)).Dump(&slices).ok());
    EXPECT_EQ(std::ranges::count(slices, reinterpret_cast<uint8_t*>(tensor.buffer.get()),
                                 &grpc::Slice::begin),
              1);
  }
}

}  // namespace
}  // namespace opmux::test
