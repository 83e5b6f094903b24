#include "server/service/connection_cap.h"

#include <sys/stat.h>

namespace opmux::service {
namespace {

ino_t InodeOfSocket(int descriptor) {
  struct stat file = {};
  return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

}  // namespace

bool ConnectionCap::Admit(int socket) {
  const std::lock_guard lock(mutex_);
  if (std::ssize(inodes_) >= most_) ForgetClosed();
  if (std::ssize(inodes_) >= most_) {
    refused_.Add();
    return false;
  }
  inodes_[socket] = InodeOfSocket(socket);
  return true;
}

int64_t ConnectionCap::open() {
  const std::lock_guard lock(mutex_);
  ForgetClosed();
  return std::ssize(inodes_);
}

void ConnectionCap::ForgetClosed() {
  absl::erase_if(inodes_,
                 [](const auto& each) { return InodeOfSocket(each.first) != each.second; });
}

}  // namespace opmux::service
