// How calls cross the local socket; docs/local-calls.md describes it. The daemon and the C++ client
// share this.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

namespace opmux::framing {

// A connection for calls opens with a line of words between tabs: this, the client's name, its
// token, and any places at one of which the daemon must listen.
inline constexpr absl::string_view kGreeting = "opmux/1";
inline constexpr size_t kLongestGreeting = 4096;
inline constexpr size_t kMostPlaces = 16;

// Further requests of a connection wait until one of these has been answered.
inline constexpr size_t kMostInFlight = 256;

enum class Method : uint32_t {  // NOLINT(performance-enum-size): it has this size on the wire.
  kExecuteBatch = 1,
  kExecutePrepared,
  kExecuteStream,
  kRegisterOp,
  kLoadModel,
  kUnregisterOp,
  kListOps,
  kGetStats,
  kResetStats,
  kHealth,
  kCancel,
};

// Each header is followed by `size` bytes. All numbers are little-endian.
struct RequestHeader {
  uint32_t size = 0;
  uint32_t id = 0;
  Method method = {};
  uint32_t timeout_milliseconds = 0;  // 0 is none.
};

struct ReplyHeader {
  static constexpr uint32_t kNothingRan = 1;

  uint32_t size = 0;
  uint32_t id = 0;
  uint32_t code = 0;  // With 0 the response follows, and otherwise the error's text.
  uint32_t flags = 0;
};

inline constexpr size_t kHeaderBytes = 16;
static_assert(sizeof(RequestHeader) == kHeaderBytes && sizeof(ReplyHeader) == kHeaderBytes);
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

// It does not follow TMPDIR, since a daemon and its clients must agree on it without a setting.
inline std::string DefaultFolder() { return absl::StrCat("/tmp/opmux-", geteuid()); }

inline bool IsPrivateFolder(const std::string& path) {
  struct stat folder = {};
  return lstat(path.c_str(), &folder) == 0 && S_ISDIR(folder.st_mode) &&
         folder.st_uid == geteuid() && (folder.st_mode & 0077) == 0;
}

// Names this network namespace, or is empty. Each container has its own loopback.
inline std::string Network() {
  struct stat network = {};
  return stat("/proc/self/ns/net", &network) == 0 ? absl::StrCat(network.st_ino) : "";
}

// The socket of the daemon at a numeric loopback address, such as "127.0.0.1:7470"; or nothing if
// the network namespace is unknown.
inline std::string DefaultSocket(absl::string_view address) {
  const std::string network = Network();
  return network.empty() ? "" : absl::StrCat(DefaultFolder(), "/", network, "-", address);
}

// Names a Unix socket in the same way wherever it is mounted; empty if there is no such file.
inline std::string PlaceOfFile(const std::string& path) {
  struct stat file = {};
  return stat(path.c_str(), &file) == 0 ? absl::StrCat(file.st_dev, ",", file.st_ino) : "";
}

}  // namespace opmux::framing
