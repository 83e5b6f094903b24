#include "client/cpp/watchdog.h"

#include <sys/socket.h>

#include <cerrno>

#include "client/cpp/local_address.h"

namespace opmux::internal {

bool Watchdog::SeemsFrozen(const std::string& path) {
  constexpr int kMostMisses = 4;
  char byte = '?';
  if (knock_ && recv(knock_->get(), &byte, 1, MSG_PEEK) < 0 && errno == EAGAIN) {
    return ++misses_ >= kMostMisses;
  }
  const int error = ConnectTo(knock_.emplace().get(), path);
  if (error == 0) {
    send(knock_->get(), "?", 1, MSG_NOSIGNAL);
  } else {
    knock_.reset();
  }
  // With EAGAIN nobody is accepting. Any other failure tells nothing.
  misses_ = error == EAGAIN ? misses_ + 1 : 0;
  return misses_ > kMostMisses;
}

}  // namespace opmux::internal
