#include <cmath>

#include "kernels/core/element.h"
#include "kernels/core/status.h"
#include "kernels/core/utilization.h"
#include "kernels/core/version.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

using namespace std::chrono_literals;

uint16_t Encode(Dtype dtype, double value) {
  uint16_t bits = 0;
  StoreDouble(dtype, value, reinterpret_cast<std::byte*>(&bits));
  return bits;
}

TEST(Element, HalvesHaveTheirKnownBits) {
  EXPECT_EQ(Encode(Dtype::kF16, 1), 0x3C00);
  EXPECT_EQ(Encode(Dtype::kF16, -0.0), 0x8000);
  EXPECT_EQ(Encode(Dtype::kF16, 65519.9), 0x7BFF);
  EXPECT_EQ(Encode(Dtype::kF16, 65520), 0x7C00);
  EXPECT_EQ(Encode(Dtype::kF16, 0x1p-24), 1);
  EXPECT_EQ(Encode(Dtype::kF16, 0x1p-25), 0);
  EXPECT_EQ(Encode(Dtype::kF16, 1 + 0x1p-11), 0x3C00);
  EXPECT_EQ(Encode(Dtype::kF16, 1 + 0x1p-11 + 0x1p-50), 0x3C01);
  EXPECT_EQ(Encode(Dtype::kBF16, -2), 0xC000);
  EXPECT_EQ(Encode(Dtype::kBF16, 1e300), 0x7F80);
}

TEST(Element, EveryHalfSurvivesARoundTrip) {
  for (const Dtype dtype : {Dtype::kF16, Dtype::kBF16}) {
    for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
      const double value = LoadDouble(dtype, reinterpret_cast<const std::byte*>(&bits));
      ASSERT_TRUE(std::isnan(value) || Encode(dtype, value) == bits) << bits;
    }
  }
}

TEST(VersionSpec, RefusesMalformedText) {
  for (const char* text : {"=", "=1.2", "1.", ".1", "1.2.3.4", "v1", "-1", "1 ", "99999999999"}) {
    EXPECT_TRUE(IsInvalid(VersionSpec::Parse(text), "malformed")) << text;
  }
}

TEST(VersionSpec, ALowerBoundCrossesMajorVersions) {
  const VersionSpec spec = VersionSpec::Parse(">=1.2").value();
  EXPECT_FALSE(spec.Accepts({1, 1, 9}));
  EXPECT_TRUE(spec.Accepts({1, 2, 0}));
  EXPECT_TRUE(spec.Accepts({3, 0, 0}));
  EXPECT_TRUE(IsInvalid(VersionSpec::Parse(">="), "malformed"));
}

TEST(Quote, IsShortAndStaysValidUtf8) {
  EXPECT_EQ(Quote("a\n\"b"), R"("a\n\"b")");
  EXPECT_EQ(Quote(std::string(63, 'x') + "\xC3\xA9 and more"),
            '"' + std::string(63, 'x') + "...\"");
}

TEST(UtilizationMeter, AveragesTheLastSecondsAndThenForgets) {
  const Time start = Time() + 1h;
  UtilizationMeter meter(start);
  EXPECT_EQ(meter.Load(start), 0);
  meter.Add(start + 500ms, 500ms);
  meter.Add(start + 1500ms, 500ms);
  EXPECT_DOUBLE_EQ(meter.Load(start + 2s), 0.5);
  EXPECT_DOUBLE_EQ(meter.Load(start + 5s), 0.125);
  EXPECT_EQ(meter.Load(start + 6s), 0);
  meter.Add(start + 10s, 2s);  // Reuses the first slot.
  EXPECT_DOUBLE_EQ(meter.Load(start + 10s), 0.5);
}

}  // namespace
}  // namespace opmux::test
