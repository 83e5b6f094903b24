// Keeps the client sound in a forked child, which has only the thread that forked.
#pragma once

#include <cstdint>
#include <mutex>

namespace opmux::internal {

// A fork waits for this, so the child never finds it locked. It is held only for moments.
std::mutex& ForkMutex();

// How many forks lie between the first process that used the library and this one.
uint64_t ForkDepth();

// A Unix stream socket. A forked child closes its copy, or the daemon would not notice its parent's
// death; get() is then -1.
class OwnSocket {
 public:
  OwnSocket();
  OwnSocket(const OwnSocket&) = delete;
  OwnSocket& operator=(const OwnSocket&) = delete;
  ~OwnSocket();

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

}  // namespace opmux::internal
