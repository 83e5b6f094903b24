#include "server/service/connection_cap.h"

#include <sys/stat.h>

#include "kernels/core/status.h"
#include "server/host/logging.h"

namespace opmux::service {
namespace {

ino_t InodeOfSocket(int descriptor) {
  struct stat file = {};
  return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

void ForgetClosed(absl::flat_hash_map<int, ino_t>& inodes) {
  absl::erase_if(inodes, [](const auto& each) { return InodeOfSocket(each.first) != each.second; });
}

bool AddWithin(int64_t most, int socket, absl::flat_hash_map<int, ino_t>& inodes) {
  if (std::ssize(inodes) >= most) ForgetClosed(inodes);
  if (std::ssize(inodes) >= most) return false;
  inodes[socket] = InodeOfSocket(socket);
  return true;
}

}  // namespace

bool ConnectionCap::Admit(int socket) {
  const std::lock_guard lock(mutex_);
  if (AddWithin(most_, socket, calls_)) return true;
  refused_.Add();
  if (const Time now = Clock::now(); now >= next_warning_) {
    next_warning_ = now + std::chrono::seconds(10);
    host::Log(
        host::Severity::kWarning, "new clients are refused, at --max_connections",
        {{"connections", static_cast<double>(most_)}, {"refused", static_cast<double>(refused())}});
  }
  return false;
}

bool ConnectionCap::AdmitProbe(int socket) {
  const std::lock_guard lock(mutex_);
  return AddWithin(std::clamp<int64_t>(most_ / 8, 32, 512), socket, probes_);
}

absl::Status ConnectionCap::Refusal() {
  return RefusedForNow("the daemon is at --max_connections");
}

int64_t ConnectionCap::open() {
  const std::lock_guard lock(mutex_);
  ForgetClosed(calls_);
  return std::ssize(calls_);
}

}  // namespace opmux::service
