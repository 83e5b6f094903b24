#include "opmux/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cpp/local_address.h"
#include "opmux/settings.h"

namespace opmux {
namespace {

absl::Status SystemError(absl::StatusCode code, absl::string_view what) {
  if (errno == EAGAIN) return absl::DeadlineExceededError(absl::StrCat(what, ": it timed out"));
  return {code, absl::StrCat(what, ": ", std::strerror(errno))};
}

template <class Call>
auto Uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

void SetTimeout(int connection, std::chrono::milliseconds timeout) {
  const int64_t milliseconds = std::max<int64_t>(timeout.count(), 1);  // 0 would be none.
  const timeval limit = {milliseconds / 1000, milliseconds % 1000 * 1000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(connection, SOL_SOCKET, option, &limit, sizeof limit);
  }
}

bool SendFile(int connection, int file) {
  char byte = 0;
  iovec part = {&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof file)> control = {};
  msghdr message = {.msg_iov = &part,
                    .msg_iovlen = 1,
                    .msg_control = control.data(),
                    .msg_controllen = control.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof file);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &file, sizeof file);
  return Uninterrupted([&] { return sendmsg(connection, &message, MSG_NOSIGNAL); }) == 1;
}

// Reads up to a line's end or the connection's. False on an error.
bool ReadLine(int connection, std::string& line) {
  while (!absl::EndsWith(line, "\n")) {
    std::array<char, 256> bytes;
    const ssize_t count =
        Uninterrupted([&] { return read(connection, bytes.data(), bytes.size()); });
    if (count <= 0) return count == 0 || errno == ECONNRESET;
    line.append(bytes.data(), count);
  }
  return true;
}

}  // namespace

struct SharedMemory::State {
  ~State() {
    if (data != MAP_FAILED) munmap(data, size);
    for (const int fd : {file, connection}) {
      if (fd >= 0) close(fd);
    }
  }

  absl::Status Attach(std::chrono::milliseconds timeout) {
    if (path.empty() || path.size() >= sizeof(sockaddr_un::sun_path)) {
      return absl::InvalidArgumentError(
          "name the daemon's --memory_socket, in 1 to 107 bytes, or set OPMUX_MEMORY_SOCKET");
    }
    connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    SetTimeout(connection, timeout);
    std::string line;
    const auto connect = [&] {
      errno = internal::ConnectTo(connection, path);
      return -errno;
    };
    if (Uninterrupted(connect) != 0 || !SendFile(connection, file) || !ReadLine(connection, line)) {
      return SystemError(absl::StatusCode::kUnavailable, "cannot reach the memory socket " + path);
    }
    absl::string_view answer = absl::StripSuffix(line, "\n");
    if (absl::ConsumePrefix(&answer, "ok ") && absl::SimpleAtoi(answer, &id))
      return absl::OkStatus();
    if (!absl::ConsumePrefix(&answer, "error ")) {
      return absl::UnavailableError(path + " did not answer as opmuxd's memory socket does");
    }
    return absl::FailedPreconditionError(absl::StrCat("the daemon refused the memory: ", answer));
  }

  std::string path;
  size_t size = 0;
  int file = -1;
  void* data = MAP_FAILED;
  int connection = -1;
  uint64_t id = 0;
};

std::string DefaultMemorySocket() {
  const char* path = std::getenv("OPMUX_MEMORY_SOCKET");
  return path == nullptr ? internal::DefaultSocketOf(DefaultAddress()) : path;
}

SharedMemory::SharedMemory() : state_(std::make_unique<State>()) {}
SharedMemory::SharedMemory(SharedMemory&& other) noexcept = default;
SharedMemory& SharedMemory::operator=(SharedMemory&& other) noexcept = default;
SharedMemory::~SharedMemory() = default;

absl::StatusOr<SharedMemory> SharedMemory::Create(size_t bytes, const std::string& socket) {
  SharedMemory memory;
  State& state = *memory.state_;
  state.path = std::string(absl::StripPrefix(socket, "unix:"));
  state.size = std::max<size_t>(bytes, 1);
  state.file = memfd_create("opmux", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  // Allocated here, so that this process is charged for the pages and the daemon is not.
  const auto allocate = [&] { return fallocate(state.file, 0, 0, static_cast<off_t>(state.size)); };
  if (state.file >= 0 && Uninterrupted(allocate) == 0 &&
      fcntl(state.file, F_ADD_SEALS, F_SEAL_SHRINK) == 0) {
    state.data = mmap(nullptr, state.size, PROT_READ | PROT_WRITE, MAP_SHARED, state.file, 0);
  }
  if (state.data == MAP_FAILED) {
    return SystemError(absl::StatusCode::kResourceExhausted,
                       absl::StrCat("cannot make ", bytes, " bytes of shared memory"));
  }
  if (absl::Status status = state.Attach(std::chrono::seconds(30)); !status.ok()) return status;
  return memory;
}

size_t SharedMemory::size() const { return state_->size; }
std::byte* SharedMemory::start() const { return static_cast<std::byte*>(state_->data); }

v1::SharedSpan SharedMemory::Span(size_t offset, size_t bytes) const {
  v1::SharedSpan span;
  span.set_region(state_->id);
  span.set_offset(offset);
  span.set_size(bytes);
  return span;
}

absl::Status SharedMemory::Reattach(std::chrono::milliseconds timeout) {
  if (state_->id != 0) {
    SetTimeout(state_->connection, timeout);
    shutdown(state_->connection, SHUT_WR);
    if (std::string nothing; !ReadLine(state_->connection, nothing)) {
      return SystemError(absl::StatusCode::kUnavailable, "waiting for the daemon to stop writing");
    }
  }
  state_->id = 0;
  if (state_->connection >= 0) close(std::exchange(state_->connection, -1));
  return state_->Attach(timeout);
}

}  // namespace opmux
