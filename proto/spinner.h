// Polls briefly before a thread goes to sleep on a socket, since waking it takes longer than a
// small call does. It stops doing so while cores are short, or while polling finds nothing. One
// thread at a time uses it.
#pragma once

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>

namespace opmux {

class Spinner {
 public:
  // Returns true as soon as `ready` does, and false if the caller should sleep.
  template <class Ready>
  bool Spin(Ready ready) {
    if (skips_ > 0) {
      --skips_;
      return false;
    }
    if (until_look_-- == 0) {
      const bool spare = HasACoreToSpare();
      until_look_ = spare ? kMostSkips : 0;
      skips_ = spare ? 0 : kMostSkips;
      if (!spare) return false;
    }
    const Clock::time_point start = Clock::now();
    do {
      if (ready()) {
        penalty_ /= 2;
        return true;
      }
    } while (Clock::now() - start < kLongest);
    skips_ = penalty_;
    penalty_ = std::min(2 * penalty_ + 1, kMostSkips);
    return false;
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::microseconds kLongest{50};
  static constexpr int kMostSkips = 255;

  // Whether each thread of the machine that can run now could have one of this process's cores.
  static bool HasACoreToSpare() {
    std::array<char, 128> text = {};
    const int file = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    const bool known = file >= 0 && read(file, text.data(), text.size() - 1) > 0;
    if (file >= 0) close(file);
    int runnable = 0;
    cpu_set_t cores;
    // NOLINTNEXTLINE(cert-err34-c): the kernel writes a small number there.
    return known && std::sscanf(text.data(), "%*s %*s %*s %d", &runnable) == 1 &&
           sched_getaffinity(0, sizeof cores, &cores) == 0 &&
           CPU_COUNT(&cores) >= std::max(runnable, 2);
  }

  int until_look_ = 0;  // A look at the machine's load costs as much as a call.
  int skips_ = 0;       // Waits that go straight to sleep.
  int penalty_ = 0;     // How many those are, after the next time that it finds nothing.
};

}  // namespace opmux
