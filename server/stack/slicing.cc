#include "server/stack/slicing.h"

#include <bit>
#include <cmath>

namespace opmux {
namespace {

// The least that a slice gives each thread: rows, and bytes of intermediates.
constexpr double kLeastRows = 4;
constexpr double kLeastBytes = 256 << 10;

// The work that hides reading the weights again, which costs more if no cache can hold them.
double LeastWork(double weight_bytes) { return weight_bytes / (weight_bytes > 16 << 20 ? 4 : 24); }

}  // namespace

int64_t RowsPerSlice(const Plan& plan, int64_t rows, int threads) {
  const double intermediates = plan.peak_bytes - plan.result_bytes;
  // The slices' outputs are copied together, also those that a whole run would write straight to
  // shared memory. That must cost little beside what is saved.
  double outputs = 0;
  for (const Plan::Output& output : plan.outputs) {
    if (output.fault == kNone) outputs += static_cast<double>(plan.values[output.value].bytes);
  }
  if (!plan.gpus.empty() || intermediates <= 4 * outputs) return 0;
  double work = 1;
  double weight_bytes = 0;
  for (const Plan::Step& step : plan.steps) {
    work += step.work;
    if (step.packing != kNone)
      weight_bytes += static_cast<double>(plan.packings[step.packing].packing.bytes);
  }
  const auto all = static_cast<double>(rows);
  const double least = threads * std::max({kLeastRows, all * kLeastBytes / intermediates,
                                           all * LeastWork(weight_bytes) / work});
  if (2 * least > all) return 0;
  // Few sizes need few plans.
  const auto slice = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::ceil(least))));
  return 2 * slice <= rows ? slice : 0;
}

}  // namespace opmux
