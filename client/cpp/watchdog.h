// Tells a daemon that is at work on a long call from one that is frozen. While a client waits on
// the local socket, this knocks there now and then, and a live daemon answers at once.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "client/cpp/forks.h"

namespace opmux::internal {

class Watchdog {
 public:
  static constexpr std::chrono::milliseconds kInterval{2000};

  // To be called after each interval of waiting. It never blocks. It counts looks and not time,
  // since this process may have been stopped itself.
  bool SeemsFrozen(const std::string& path);

  void Reset() {
    knock_.reset();
    misses_ = 0;
  }

 private:
  std::optional<OwnSocket> knock_;
  int misses_ = 0;
};

}  // namespace opmux::internal
