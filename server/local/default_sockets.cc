#include "server/local/default_sockets.h"

#include <cstring>
#include <filesystem>

#include "kernels/core/status.h"
#include "proto/local_framing.h"

namespace opmux::local {
namespace {

// A new file may belong to a daemon that is just about to listen.
void RemoveDeadSockets(const std::string& folder) {
  namespace fs = std::filesystem;
  const auto old = fs::file_time_type::clock::now() - std::chrono::minutes(1);
  std::error_code error;
  for (fs::directory_iterator each(folder, error); each != fs::end(each); each.increment(error)) {
    if (each->is_socket(error) && each->last_write_time(error) < old &&
        host::NobodyListensAt(each->path())) {
      fs::remove(each->path(), error);
    }
  }
}

}  // namespace

absl::StatusOr<host::Address> PrepareDefaultSocket(absl::string_view address) {
  const std::string folder = framing::DefaultFolder();
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) {
    return Invalid("cannot make ", folder, ": ", std::strerror(errno));
  }
  if (!framing::IsPrivateFolder(folder)) {
    return Invalid(folder, " is not a folder that only this user can open");
  }
  const std::string path = framing::DefaultSocket(address);
  if (path.empty()) return Invalid("/proc is not mounted");
  RemoveDeadSockets(folder);
  return host::Address::Parse("unix:" + path);
}

}  // namespace opmux::local
