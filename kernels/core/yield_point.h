// Lets long work make way for other work. While a YieldPoint exists, the kernels that its thread
// runs for a request call it between steps and between tiles, and it may hold them there.
#pragma once

#include "absl/functional/function_ref.h"
#include "kernels/core/cancellation.h"

namespace opmux {

class YieldPoint {
 public:
  // Returns whether it has waited. It must not wait for long once the work is cancelled.
  using Yield = absl::FunctionRef<bool(const Cancellation&)>;

  // Work that is shorter than this never calls it.
  static constexpr Duration kInterval = std::chrono::milliseconds(2);

  explicit YieldPoint(Yield yield) : yield_(yield) { Current() = this; }
  YieldPoint(const YieldPoint&) = delete;
  YieldPoint& operator=(const YieldPoint&) = delete;
  ~YieldPoint() { Current() = nullptr; }

  // Returns how long the thread was held. The caller holds no lock.
  static Duration Pass(Time now, const Cancellation& cancellation) {
    YieldPoint* point = Current();
    if (point == nullptr || now < point->next_) return {};
    const bool waited = point->yield_(cancellation);
    const Time after = Clock::now();
    point->next_ = after + kInterval;
    return waited ? after - now : Duration();
  }

 private:
  static YieldPoint*& Current() {
    thread_local YieldPoint* current = nullptr;
    return current;
  }

  const Yield yield_;
  Time next_ = Clock::now() + kInterval;
};

}  // namespace opmux
