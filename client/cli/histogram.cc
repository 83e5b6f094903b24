#include "client/cli/histogram.h"

#include <algorithm>
#include <cmath>

namespace opmux::cli {

void Histogram::Add(double seconds) {
  const double bucket = std::log(std::max(seconds / kShortest, 1.0)) / std::log(kGrowth);
  ++buckets_[std::min(static_cast<size_t>(bucket), buckets_.size() - 1)];
  min_ = count_ == 0 ? seconds : std::min(min_, seconds);
  max_ = std::max(max_, seconds);
  sum_ += seconds;
  ++count_;
}

double Histogram::Quantile(double share) const {
  const double rank = share * static_cast<double>(count_);
  int64_t seen = 0;
  for (size_t i = 0; i < buckets_.size(); ++i) {
    seen += buckets_[i];
    if (static_cast<double>(seen) < rank) continue;
    return std::clamp(kShortest * std::pow(kGrowth, static_cast<double>(i) + 0.5), min_, max_);
  }
  return max_;
}

}  // namespace opmux::cli
