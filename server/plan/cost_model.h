// Predicts how long one kernel takes on one thread of its device. Thread-safe; of two observations
// at the same instant, one may be lost.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace opmux {

class CostModel {
 public:
  // The prior is in seconds for each unit of work.
  explicit CostModel(double prior) {
    for (std::atomic<double>& rate : rates_) rate.store(prior, std::memory_order_relaxed);
  }

  double Predict(double work) const {
    return rates_[SizeClass(work)].load(std::memory_order_relaxed) * (work + kOverhead);
  }

  // Predicts a series of steps. Those of one launch often have the same work, and then the last
  // prediction is repeated.
  class Predictor {
   public:
    explicit Predictor(const CostModel& model) : model_(model) {}

    double operator()(double work) {
      if (work != work_) seconds_ = model_.Predict(work_ = work);
      return seconds_;
    }

   private:
    const CostModel& model_;
    double work_ = -1;
    double seconds_ = 0;
  };

  void Observe(double work, double seconds) {
    std::atomic<double>& rate = rates_[SizeClass(work)];
    const double before = rate.load(std::memory_order_relaxed);
    rate.store(before + kWeight * (seconds / (work + kOverhead) - before),
               std::memory_order_relaxed);
  }

 private:
  static constexpr double kWeight = 0.3;
  static constexpr double kOverhead = 1024;  // What starting a kernel costs, in units of work.
  static constexpr int kSizeClasses = 12;

  // The rate depends on which cache holds the data, so each factor of four has its own average.
  static int SizeClass(double work) {
    const auto units = static_cast<uint64_t>(std::min(work / kOverhead, 1e18));
    return std::min(static_cast<int>(std::bit_width(units)) / 2, kSizeClasses - 1);
  }

  std::array<std::atomic<double>, kSizeClasses> rates_;
};

}  // namespace opmux
