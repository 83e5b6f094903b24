// The fuzzers' targets for a few seconds, without libFuzzer.
#include <google/protobuf/stubs/logging.h>
#include <gtest/gtest.h>

#include "tests/fuzz/targets.h"

namespace opmux::test {
namespace {

std::string WithAByteChanged(std::string bytes, Draw& draw) {
  bytes[draw() % bytes.size()] = static_cast<char>(draw());
  return bytes;
}

TEST(Fuzz, Requests) {
  const google::protobuf::LogSilencer silencer;  // It complains of each name that is not UTF-8.
  Draw draw(1);
  int results = 0;
  for (int lineage = 0; lineage < 1500; ++lineage) {
    std::string request;
    for (int step = 0; step < 8; ++step) {
      request = MutateRequest(request, draw);
      results += TryRequest(request) + TryRequest(WithAByteChanged(request, draw));
    }
  }
  EXPECT_GT(results, 5000);
}

TEST(Fuzz, OnnxFiles) {
  Draw draw(1);
  int answered = 0;
  std::string sound;
  for (int i = 0; i < 30000; ++i) {
    const std::string file = MutateOnnx(sound, draw);
    TryOnnx(WithAByteChanged(file, draw));
    if (!TryOnnx(file)) continue;
    sound = file;
    ++answered;
  }
  EXPECT_GT(answered, 5000);
}

TEST(Fuzz, LocalFrames) {
  const google::protobuf::LogSilencer silencer;
  Draw draw(1);
  int replies = 0;
  for (int lineage = 0; lineage < 300; ++lineage) {
    std::string bytes;
    for (int step = 0; step < 8; ++step) {
      bytes = MutateLocal(bytes, draw);
      replies += TryLocal(bytes) + TryLocal(WithAByteChanged(bytes, draw));
      TryLocal(bytes.substr(0, draw() % bytes.size()));
    }
  }
  EXPECT_GT(replies, 3000);
}

TEST(Fuzz, InferenceCalls) {
  const google::protobuf::LogSilencer silencer;
  Draw draw(1);
  for (int i = 0; i < 3000; ++i) {
    const std::string request = SoundInference(draw);
    ASSERT_EQ(TryInference(request), 1) << request;
    TryInference(WithAByteChanged(request, draw));
    TryInference(request.substr(0, draw() % request.size()));
  }
}

TEST(Fuzz, NpyFiles) {
  Draw draw(1);
  for (int i = 0; i < 20000; ++i) {
    const std::string file = SoundNpy(draw);
    ASSERT_TRUE(TryNpy(file));
    TryNpy(WithAByteChanged(file, draw));
    ASSERT_FALSE(TryNpy(file.substr(0, draw() % file.size())));
  }
}

}  // namespace
}  // namespace opmux::test
