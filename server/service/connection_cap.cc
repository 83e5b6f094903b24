#include "server/service/connection_cap.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "kernels/core/status.h"
#include "server/host/descriptor.h"
#include "server/host/logging.h"

namespace opmux::service {
namespace {

ino_t InodeOfSocket(int descriptor) {
  struct stat file = {};
  return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

// Through a copy of the descriptor, since its owner may close it at any moment.
void HangUp(int socket, ino_t inode) {
  const host::Descriptor copy(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  if (InodeOfSocket(copy.get()) == inode) shutdown(copy.get(), SHUT_RDWR);
}

}  // namespace

bool ConnectionCap::Admit(int socket) {
  const std::lock_guard lock(mutex_);
  if (std::ssize(inodes_) >= most_) ForgetClosed();
  if (std::ssize(inodes_) < most_) {
    inodes_[socket] = InodeOfSocket(socket);
    return true;
  }
  refused_.Add();
  if (const Time now = Clock::now(); now >= next_warning_) {
    next_warning_ = now + std::chrono::seconds(10);
    host::Log(
        host::Severity::kWarning, "new clients are refused, at --max_connections",
        {{"connections", static_cast<double>(most_)}, {"refused", static_cast<double>(refused())}});
  }
  return false;
}

void ConnectionCap::AdmitProbe(int socket) {
  const std::lock_guard lock(mutex_);
  probes_.emplace_back(socket, InodeOfSocket(socket));
  if (std::ssize(probes_) <= std::clamp<int64_t>(most_ / 8, 64, 512)) return;
  std::apply(HangUp, probes_.front());
  probes_.pop_front();
}

absl::Status ConnectionCap::Refusal() {
  return RefusedForNow("the daemon is at --max_connections");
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
