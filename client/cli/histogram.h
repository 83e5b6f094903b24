// Percentiles of any number of durations, to within 0.25%, in fixed memory. Debian has no
// HdrHistogram for C or C++, and keeping every duration would let a long run fill the memory.
#pragma once

#include <array>
#include <cstdint>

namespace opmux::cli {

// In seconds. Every figure of an empty one is 0.
class Histogram {
 public:
  void Add(double seconds);

  int64_t count() const { return count_; }
  double min() const { return min_; }
  double max() const { return max_; }
  double mean() const { return count_ == 0 ? 0 : sum_ / static_cast<double>(count_); }

  // The least duration that this share of them, above 0 and up to 1, do not exceed.
  double Quantile(double share) const;

 private:
  // Each bucket begins 0.5% after the one before, from 100 ns to over a day.
  static constexpr double kShortest = 1e-7;
  static constexpr double kGrowth = 1.005;
  std::array<int64_t, 5600> buckets_ = {};

  int64_t count_ = 0;
  double sum_ = 0;
  double min_ = 0;
  double max_ = 0;
};

}  // namespace opmux::cli
