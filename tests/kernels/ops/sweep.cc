// Runs all 2^32 inputs of unary f32 functions against libm's doubles, and prints the worst error of
// each as a table for docs/accuracy.md. Exits with 1 if any is beyond its bound.
#include <CLI/CLI.hpp>
#include <bit>
#include <cmath>
#include <future>
#include <iostream>
#include <thread>

#include "absl/strings/str_format.h"
#include "tests/kernels/ops/elementwise_reference.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

struct Options {
  std::vector<std::string> ops;
  std::string target = "auto";
  uint64_t stride = 1;
  unsigned threads = std::thread::hardware_concurrency();
  bool fast = false;
};

struct Worst {
  double share = 0;  // Of the error that is allowed.
  float x = 0;
  double ulps = 0;
};

// Reference::Allowed and Distance, for f32 and fast enough for 2^32 calls. A correctly rounded
// result counts as no error.
Worst Judge(Bound bound, bool fast, float x, double got, double exact) {
  if (got == static_cast<float>(exact) || (std::isnan(got) && std::isnan(exact))) return {};
  if (std::isnan(got) || !std::isfinite(exact)) return {INFINITY, x, INFINITY};
  exact = std::clamp(exact, -0x1p128, 0x1p128);
  const double error = std::abs(std::clamp(got, -0x1p128, 0x1p128) - exact);
  const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(exact) & (0x7FFULL << 52));
  const double ulp = std::clamp(binade, 0x1p-126, 0x1p127) * 0x1p-23;
  double allowed = ulp * (bound == Bound::kRounded ? 0.5 : bound <= Bound::kTanh ? 2 : 8);
  if (bound == Bound::kActivation)
    allowed = std::max(allowed, 0x1p-21 * std::max(1.0F, std::abs(x)));
  if (fast) allowed = std::max(1e-3 * std::abs(exact), 1e-5);
  return {error / allowed, x, error / ulp};
}

Worst SweepPart(const Reference& reference, const Options& options, unsigned part) {
  constexpr uint64_t kChunk = 1 << 15;
  Runner runner(*cpu::ParseTarget(options.target), 1, /*guarded=*/false);
  std::vector<float> x(kChunk);
  BatchBuilder builder;
  builder.Input("x", Tensor{{Dtype::kF32, {kChunk}}, Borrow(x.data())})
      .Op(reference.op, {"x"}, {"y"}, reference.attrs)
      .batch.fast = options.fast;
  Worst worst;
  for (uint64_t first = part * kChunk; first * options.stride < 1ULL << 32;
       first += options.threads * kChunk) {
    for (uint64_t i = 0; i < kChunk; ++i) {
      x[i] = std::bit_cast<float>(static_cast<uint32_t>((first + i) * options.stride));
    }
    const Outcome outcome = *runner.Run(builder.batch);
    if (options.fast && !outcome.steps[0].approximate) return {.share = -1};
    const auto* y = reinterpret_cast<const float*>(outcome.results[0].tensor.buffer.get());
    for (uint64_t i = 0; i < kChunk; ++i) {
      const Worst here =
          Judge(reference.bound, options.fast, x[i], y[i], reference.quick(x[i], 0, 0));
      if (here.share > worst.share) worst = here;
    }
  }
  return worst;
}

int Main(int argc, char** argv) {
  Options options;
  CLI::App app("Finds the worst error of unary f32 functions.");
  app.add_option("ops", options.ops, "All when none is named");
  app.add_option("--target", options.target, "An instruction set")
      ->check([](const std::string& name) {
        return std::string(cpu::ParseTarget(name).status().message());
      });
  app.add_option("--stride", options.stride, "Try only every nth input")
      ->check(CLI::PositiveNumber);
  app.add_option("--threads", options.threads)->check(CLI::PositiveNumber);
  app.add_flag("--fast", options.fast, "Sweep the approximations of ACCURACY_FAST");
  CLI11_PARSE(app, argc, argv);

  Runner probe;
  bool passed = true;
  std::cout << "| Function | Share of its bound | ULP | At |\n|---|---|---|---|\n";
  for (const Reference& reference : References()) {
    const auto sample =
        probe.TryApply(reference.op, {Values::Scalar(Dtype::kF32, 1)}, reference.attrs);
    if (!sample.ok() || sample->at(0).dtype != Dtype::kF32) continue;
    if (!options.ops.empty() && std::ranges::count(options.ops, reference.op) == 0) continue;
    const std::string* form =
        reference.attrs.empty() ? nullptr : std::get_if<std::string>(&reference.attrs[0].value);
    if (form == nullptr && !reference.attrs.empty()) continue;  // Numbers keep their defaults.
    std::vector<std::future<Worst>> parts;
    parts.reserve(options.threads);
    for (unsigned part = 0; part < options.threads; ++part) {
      parts.push_back(std::async(std::launch::async, SweepPart, reference, options, part));
    }
    Worst worst = {.share = -1};
    for (std::future<Worst>& part : parts) {
      if (const Worst found = part.get(); found.share > worst.share) worst = found;
    }
    if (worst.share < 0) continue;
    std::cout << "| " << reference.op << (form != nullptr ? ", " + *form + " form" : "")
              << (worst.share == 0 ? " | correctly rounded | | |\n"
                                   : absl::StrFormat(" | %.2f | %.3g | %.9g |\n", worst.share,
                                                     worst.ulps, worst.x))
              << std::flush;
    passed &= worst.share <= 1;
  }
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace opmux::test

// NOLINTNEXTLINE(bugprone-exception-escape): a tool may end with the exception's message.
int main(int argc, char** argv) { return opmux::test::Main(argc, argv); }
