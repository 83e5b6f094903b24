// What a row costs in stacks of each size, for one kind of call, and from that how large a stack
// should be. Thread-safe; of two observations at the same instant, one may be lost.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace opmux {

class StackCost {
 public:
  // `seconds` is the time of all threads together.
  void Observe(int64_t rows, double seconds);

  // A stack of that size could not be proven safe.
  void Forbid(int64_t rows);

  // The most rows that may be stacked at all.
  int64_t allowed() const { return allowed_; }

  // A larger stack makes its first caller wait longer, and holds up other work. So this is the
  // smallest size that runs about as fast as any, or as many rows as take only a moment.
  int64_t WorthwhileRows() const;

 private:
  static constexpr int kSizeClasses = 16;  // Class c has more than 2^(c-1) rows, and up to 2^c.

  std::array<std::atomic<double>, kSizeClasses> seconds_per_row_ = {};  // 0 until it is measured.
  std::atomic<uint32_t> runs_ = 0;
  std::atomic<int64_t> allowed_ = int64_t{1} << (kSizeClasses - 1);
};

}  // namespace opmux
