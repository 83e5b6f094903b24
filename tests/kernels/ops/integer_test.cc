// Ops whose results are exact: scatter, cumprod on small numbers, integer products and philox.
#include "kernels/core/layout.h"
#include "tests/kernels/ops/exact.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

Values SmallIntegers(Dtype dtype, const Shape& shape, Rng& rng, Real low, Real high) {
  return Values::Of(dtype, shape, Values::Random(Dtype::kI32, shape, rng, low, high).values);
}

OPMUX_ON_EVERY_TARGET(Integers, KernelTest);

TEST_P(Integers, ScatterTakesRepeatedIndicesInOrder) {
  Rng rng(1);
  for (const Dtype dtype :
       {Dtype::kF32, Dtype::kF64, Dtype::kF16, Dtype::kI64, Dtype::kU8, Dtype::kBool}) {
    for (size_t reduce = 0; reduce < Scattering::kReduceNames.size(); ++reduce) {
      const Values x = SmallIntegers(dtype, {3, 4, 70}, rng, 0, 3);
      const Values src = SmallIntegers(dtype, {2, 6, 67}, rng, 0, 2);
      const Values index =
          SmallIntegers(Dtype::kI32, reduce % 2 == 0 ? src.shape : Shape{6, 1}, rng, 0, 3);
      Values exact = x;
      ForEachIndex(src.shape, [&](const Shape& at) {
        Real& old = exact.values[(at[0] * 4 + static_cast<int64_t>(index.At(at))) * 70 + at[2]];
        const Real given = src.At(at);
        old = RoundTo(dtype, std::array{given, old + given, old * given, std::max(old, given),
                                        std::min(old, given)}[reduce]);
      });
      const char* name = Scattering::kReduceNames[reduce];
      EXPECT_TRUE(
          Same(runner().Apply("scatter", {x, index, src}, {{"dim", 1.0}, {"reduce", name}}), exact))
          << Name(dtype) << " " << name;
    }
  }
  const Values x = Values::Vector(Dtype::kF32, {1, 2});
  EXPECT_TRUE(IsInvalid(runner().TryApply("scatter", {x, Values::Vector(Dtype::kI64, {0, 2}), x}),
                        "index 2 at position 1"));
}

TEST_P(Integers, CumprodMultipliesAlongEitherDimension) {
  Rng rng(2);
  for (const Dtype dtype : {Dtype::kF32, Dtype::kF64, Dtype::kI8}) {
    Values x = SmallIntegers(dtype, {70, 40}, rng, 0, 20);
    for (Real& value : x.values) value = value < 1 ? 2 : value < 10 ? -1 : 1;
    for (const int64_t dim : {0, 1}) {
      Values exact = {kFloats.contains(dtype) ? dtype : Dtype::kI64, x.shape};
      ForEachIndex(x.shape, [&](const Shape& at) {
        exact.values.push_back(x.At(at) *
                               (at[dim] == 0 ? 1 : exact.values.rbegin()[dim == 0 ? 39 : 0]));
      });
      EXPECT_TRUE(Same(runner().Apply("cumprod", {x}, {{"dim", static_cast<double>(dim)}}), exact));
    }
  }
}

TEST_P(Integers, AProductOfIntegersWraps) {
  Rng rng(3);
  for (const Dtype dtype : Members(kIntegers)) {
    const Values a = Values::Random(dtype, {2, 5, 41}, rng, -4e18, 4e18);
    const Values b = Values::Random(dtype, {41, 41}, rng, -4e18, 4e18);
    for (const bool transposed : {false, true}) {
      Values exact = {dtype, a.shape};
      ForEachIndex(a.shape, [&](const Shape& at) {
        uint64_t sum = 0;
        for (int64_t i = 0; i < 41; ++i) {
          const Real factor = transposed ? b.At({at[2], i}) : b.At({i, at[2]});
          sum += static_cast<uint64_t>(static_cast<int64_t>(a.At({at[0], at[1], i}))) *
                 static_cast<int64_t>(factor);
        }
        exact.values.push_back(RoundTo(dtype, static_cast<int64_t>(sum)));
      });
      EXPECT_TRUE(Same(runner().Apply("matmul", {a, b}, {{"transpose_b", transposed}}), exact))
          << Name(dtype);
    }
  }
}

TEST_P(Integers, PhiloxGivesItsPublishedWords) {
  const auto words = [this](uint64_t key, uint64_t stream, double count) {
    const Values both =
        Values::Vector(Dtype::kI64, {static_cast<Real>(static_cast<int64_t>(key)),
                                     static_cast<Real>(static_cast<int64_t>(stream))});
    return runner().Apply("philox", {both}, {{"shape", count}}).values;
  };
  const auto as_signed = [](const std::array<uint32_t, 4>& block) {
    std::vector<Real> values(block.size());
    for (size_t i = 0; i < block.size(); ++i) values[i] = static_cast<int32_t>(block[i]);
    return values;
  };
  // The first of Random123's known answers: a counter and a key of zeros.
  EXPECT_EQ(words(0, 0, 4), as_signed({0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}));

  constexpr uint64_t kKey = 0xA409382299F31D0;
  constexpr uint64_t kStream = 0xF3198A2E03707344;
  const std::vector<Real> many = words(kKey, kStream, 5003);
  for (const uint32_t block : {1U, 255U, 256U, 1249U}) {
    std::array<uint32_t, 4> x = {block, 0, uint32_t{kStream & 0xFFFFFFFF}, uint32_t{kStream >> 32}};
    for (uint32_t round = 0; round < 10; ++round) {
      const uint64_t a = uint64_t{x[0]} * 0xD2511F53;
      const uint64_t b = uint64_t{x[2]} * 0xCD9E8D57;
      x = {static_cast<uint32_t>((b >> 32) ^ x[1] ^ (kKey + uint64_t{round} * 0x9E3779B9)),
           static_cast<uint32_t>(b),
           static_cast<uint32_t>((a >> 32) ^ x[3] ^ ((kKey >> 32) + uint64_t{round} * 0xBB67AE85)),
           static_cast<uint32_t>(a)};
    }
    const auto first = many.begin() + int64_t{4} * block;
    EXPECT_EQ(std::vector<Real>(first, first + 4), as_signed(x)) << block;
  }
}

}  // namespace
}  // namespace opmux::test
