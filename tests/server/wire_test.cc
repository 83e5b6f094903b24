// Splitting a request, wherever gRPC has cut it.
#include <google/protobuf/util/message_differencer.h>

#include "opmux/request.h"
#include "server/rpc/encode.h"
#include "server/rpc/split_cache.h"
#include "server/rpc/wire_scan.h"
#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

class Wire : public testing::Test {
 protected:
  static grpc::ByteBuffer Sliced(const std::string& bytes, size_t slice_size) {
    std::vector<grpc::Slice> slices;
    for (size_t at = 0; at < bytes.size(); at += slice_size)
      slices.emplace_back(bytes.substr(at, slice_size));
    return {slices.data(), slices.size()};
  }

  absl::StatusOr<rpc::Skeleton> Split(const std::string& bytes, size_t slice_size,
                                      Payload& payload) {
    grpc::ByteBuffer buffer = Sliced(bytes, slice_size);
    return rpc::Split(buffer, rpc::Envelope::kStream, pool_, payload);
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
  const std::string signature = Split(Sample('a', 8).SerializeAsString(), 999, first)->signature;
  for (size_t slice_size = 1; slice_size < 400; ++slice_size) {
    Payload payload;
    const uint64_t offset = 8 * slice_size * slice_size;
    const rpc::Skeleton skeleton =
        Split(Sample('b', offset).SerializeAsString(), slice_size, payload).value();
    ASSERT_EQ(skeleton.signature, signature);
    grpc::ByteBuffer message = skeleton.Message();
    v1::ExecuteStreamRequest parsed;
    ASSERT_TRUE(IsOk(rpc::Parse(message, parsed)));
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
  EXPECT_NE(Split(Sample('a', 9).SerializeAsString(), 999, misaligned)->signature, signature);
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
    const absl::StatusOr<rpc::Skeleton> skeleton = Split(bytes, 1 + rng() % 99, payload);
    if (!skeleton.ok()) continue;
    grpc::ByteBuffer message = skeleton->Message();
    v1::ExecuteStreamRequest bare;
    v1::ExecuteStreamRequest original;
    if (!rpc::Scan(message, *bare.GetDescriptor()).ok() || !rpc::Parse(message, bare).ok())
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

TEST_F(Wire, OnlyTheSameBytesWithoutInlineDataShareASplit) {
  rpc::SplitCache cache;
  const auto split = [&](uint64_t last_offset, const std::string& data, size_t slice_size) {
    v1::ExecuteBatchRequest batch;
    for (int i = 0; i < 200; ++i) {
      v1::SharedSpan span;
      span.set_region(1 << 30);
      span.set_offset(i < 199 ? 64 : last_offset);
      span.set_size(12);
      AddInput(batch, std::to_string(i), MakeSharedTensor(v1::DTYPE_F32, {3}, span));
    }
    AddInput(batch, "inline", MakeRawTensor(v1::DTYPE_U8, {std::ssize(data)}, data));
    grpc::ByteBuffer bytes = Sliced(batch.SerializeAsString(), slice_size);
    Payload payload;
    auto skeleton = cache.Split(bytes, rpc::Envelope::kBatch, pool_, payload).value();
    EXPECT_EQ(payload.inputs.at(199).offset, last_offset);
    return skeleton;
  };
  const auto first = split(8, "", 999);
  EXPECT_EQ(split(8, "", 100), first);
  EXPECT_NE(split(16, "", 999), first);
  // An op may work in place on an inline input, so two requests must not share its buffer.
  const auto with_data = split(8, "abc", 999);
  EXPECT_NE(split(8, "abc", 999), with_data);
}

TEST_F(Wire, ThePriorityIsFoundWithoutParsing) {
  for (const int priority : {0, 7, -100}) {
    v1::ExecuteStreamRequest request = Sample('a', 8);
    request.mutable_batch()->set_priority(priority);
    EXPECT_EQ(PriorityOf(Sliced(request.SerializeAsString(), 3), rpc::Envelope::kStream), priority);
    EXPECT_EQ(PriorityOf(Sliced(request.batch().SerializeAsString(), 3), rpc::Envelope::kBatch),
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
    grpc::ByteBuffer bytes = rpc::Encode(outcome, /*readable=*/false, rpc::Envelope::kBatch);
    ASSERT_TRUE(IsOk(rpc::Parse(bytes, plain))) << size;
    bytes = rpc::Encode(outcome, /*readable=*/false, rpc::Envelope::kStream);
    ASSERT_TRUE(IsOk(rpc::Parse(bytes, wrapped))) << size;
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
  for (const rpc::Envelope envelope : {rpc::Envelope::kBatch, rpc::Envelope::kStream}) {
    std::vector<grpc::Slice> slices;
    ASSERT_TRUE(
        rpc::Encode({{{"y", {}, tensor}}}, /*readable=*/false, envelope).Dump(&slices).ok());
    EXPECT_EQ(std::ranges::count(slices, reinterpret_cast<uint8_t*>(tensor.buffer.get()),
                                 &grpc::Slice::begin),
              1);
  }
}

}  // namespace
}  // namespace opmux::test
