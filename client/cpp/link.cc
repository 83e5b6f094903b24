#include "client/cpp/link.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "client/cpp/local_address.h"
#include "client/cpp/process_name.h"
#include "client/cpp/watchdog.h"

namespace opmux::internal {
namespace {

constexpr absl::string_view kNeedsGrpcType = "opmux/needs-grpc";
constexpr absl::string_view kBusyType = "opmux/busy";

absl::Status OnlyGrpc() {
  absl::Status status = absl::UnavailableError("the daemon takes no local calls");
  status.SetPayload(kNeedsGrpcType, {});
  return status;
}

// Rounded up, and at most 24 days.
int MillisecondsUntil(std::chrono::system_clock::time_point deadline) {
  const auto left = deadline - std::min(deadline, std::chrono::system_clock::now());
  return static_cast<int>(
      std::min<int64_t>(std::chrono::ceil<std::chrono::milliseconds>(left).count(), INT32_MAX));
}

}  // namespace

bool NeedsGrpc(const absl::Status& status) {
  return !status.ok() && status.GetPayload(kNeedsGrpcType).has_value();
}

bool IsBusy(const absl::Status& status) { return status.GetPayload(kBusyType).has_value(); }

absl::Status Frozen(const LocalTarget& target, bool nothing_ran) {
  return Unreachable(target.address, "it does not answer, and may be frozen", nothing_ran);
}

Frame::Frame(Method method, uint32_t id, Bytes bytes, Deadline deadline)
    : request(std::move(bytes)) {
  const int left = deadline ? std::max(MillisecondsUntil(*deadline), 1) : 0;
  header = {static_cast<uint32_t>(size() - sizeof header), id, method,
            left == INT32_MAX ? 0 : static_cast<uint32_t>(left)};
}

absl::Status Reply::Parse(MessageLite& message) const {
  if (header.code != 0) {
    return MakeStatus(static_cast<int>(header.code), body,
                      (header.flags & framing::ReplyHeader::kNothingRan) != 0);
  }
  if (message.ParseFromArray(body.data(), static_cast<int>(body.size()))) return absl::OkStatus();
  return absl::InternalError("the daemon's reply cannot be parsed");
}

absl::StatusOr<std::unique_ptr<Link>> Link::Open(std::shared_ptr<const LocalTarget> target) {
  const LocalTarget& to = *target;
  std::unique_ptr<Link> link(new Link(std::move(target)));
  int error = ConnectTo(link->socket(), to.path);
  if (error == EAGAIN || link->socket() < 0) {
    return Unreachable(to.address, "there are too many connections", /*nothing_ran=*/true);
  }
  if (error != 0) {
    // A daemon that is absent should start no gRPC. One that is just starting has its socket now.
    if (const std::string why = to.tls ? "" : WhyAbsent(to.address); !why.empty()) {
      return Unreachable(to.address, why, /*nothing_ran=*/true);
    }
    if (error == EACCES || ConnectTo(link->socket(), to.path) != 0) return OnlyGrpc();
  }
  link->file_ = open(to.path.c_str(), O_PATH | O_CLOEXEC);
  // A default socket's path is made of the address, and so is its proof.
  const absl::StatusOr<std::string> places = to.named ? PlacesOf(to.address) : "";
  if (!places.ok()) return Unreachable(to.address, places.status().message(), /*nothing_ran=*/true);
  const std::string name = to.name.empty() ? EncodeName(ProcessName()) : to.name;
  const std::string greeting =
      absl::StrCat(framing::kGreeting, "\t", name, "\t", to.token, *places, "\n");
  send(link->socket(), greeting.data(), greeting.size(), MSG_NOSIGNAL);  // Welcome sees a failure.
  return link;
}

absl::Status Link::Welcome(Deadline deadline) {
  while (end_ == 0 || (buffer_[end_ - 1] != '\n' && end_ < framing::kLongestGreeting)) {
    const absl::Status status = ReadMore(kUsualBytes, deadline);
    if (absl::IsUnavailable(status)) return MakeStatus(status.raw_code(), status.message(), true);
    if (!status.ok()) return status;
  }
  absl::string_view line(buffer_.get(), std::exchange(end_, 0) - 1);
  if (absl::ConsumePrefix(&line, "busy ")) {
    absl::Status status = Unreachable(target_->address, line, /*nothing_ran=*/true);
    status.SetPayload(kBusyType, {});
    return status;
  }
  return line == "ok" ? absl::OkStatus() : OnlyGrpc();
}

absl::Status Link::Send(Frame& frame, Deadline deadline) const {
  if (frame.size() > INT32_MAX) {
    return absl::ResourceExhaustedError("the request is above 2 GiB; use shared memory");
  }
  while (frame.sent < frame.size()) {
    const std::array<absl::string_view, 3> whole = {
        absl::string_view(reinterpret_cast<const char*>(&frame.header), sizeof frame.header),
        *frame.request.body, frame.request.tail};
    std::array<iovec, 3> parts;
    size_t skip = frame.sent;
    for (size_t i = 0; i < parts.size(); ++i) {
      const absl::string_view rest = absl::ClippedSubstr(whole[i], skip);
      skip -= whole[i].size() - rest.size();
      parts[i] = {const_cast<char*>(rest.data()), rest.size()};
    }
    const msghdr message = {.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    if (const ssize_t count = sendmsg(socket(), &message, MSG_NOSIGNAL); count >= 0) {
      frame.sent += count;
    } else if (errno != EAGAIN && errno != EINTR) {
      return Unreachable(target_->address, std::strerror(errno), /*nothing_ran=*/true);
    } else if (absl::Status status = Wait(POLLOUT, deadline); !status.ok()) {
      return status;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Reply> Link::Receive(Deadline deadline) {
  while (true) {
    Reply reply;
    size_t wanted = sizeof reply.header;
    if (end_ - begin_ >= wanted) {
      std::memcpy(static_cast<void*>(&reply.header), &buffer_[begin_], wanted);
      wanted += reply.header.size;
    }
    if (end_ - begin_ >= wanted) {
      reply.body = {&buffer_[begin_] + sizeof reply.header, reply.header.size};
      begin_ += wanted;
      return reply;
    }
    if (absl::Status status = ReadMore(wanted, deadline); !status.ok()) return status;
  }
}

// Makes room for `wanted` bytes from begin_ on, and reads at least one more.
absl::Status Link::ReadMore(size_t wanted, Deadline deadline) {
  if (begin_ == end_) begin_ = end_ = 0;
  if (begin_ + wanted > capacity_) {
    capacity_ = std::max(wanted, kUsualBytes);
    std::unique_ptr<char[]> larger(new char[capacity_]);
    end_ = std::copy(buffer_.get() + begin_, buffer_.get() + end_, larger.get()) - larger.get();
    buffer_ = std::move(larger);
    begin_ = 0;
  }
  ssize_t count = 0;
  const auto read = [&] {
    count = recv(socket(), &buffer_[end_], capacity_ - end_, 0);
    return count >= 0 || (errno != EAGAIN && errno != EINTR);
  };
  const bool waits = !deadline || *deadline > std::chrono::system_clock::now();
  for (bool done = waits ? spinner_.Spin(read) : read(); !done; done = read()) {
    if (absl::Status status = Wait(POLLIN, deadline); !status.ok()) return status;
  }
  if (count <= 0) return Broken(count == 0 ? 0 : errno);
  end_ += count;
  return absl::OkStatus();
}

Link::~Link() {
  if (file_ >= 0) close(file_);
}

std::string Link::LastingPath() const {
  const std::string lasting = absl::StrCat("/proc/self/fd/", file_);
  return access(lasting.c_str(), F_OK) == 0 ? lasting : target_->path;
}

absl::Status Link::Wait(int16_t event, Deadline deadline) const {
  pollfd wanted = {socket(), event};
  Watchdog watchdog;
  auto look = std::chrono::steady_clock::now() + Watchdog::kInterval;
  const auto interval = static_cast<int>(Watchdog::kInterval.count());
  while (wanted.fd >= 0 &&
         poll(&wanted, 1, deadline ? std::min(MillisecondsUntil(*deadline), interval) : interval) <=
             0) {
    if (deadline && std::chrono::system_clock::now() >= *deadline) {
      return absl::DeadlineExceededError("Deadline Exceeded");
    }
    if (const auto now = std::chrono::steady_clock::now(); now >= look) {  // Else it was a signal.
      if (watchdog.SeemsFrozen(LastingPath())) return Frozen(*target_, /*nothing_ran=*/false);
      look = now + Watchdog::kInterval;
    }
  }
  return absl::OkStatus();
}

// A reset means that the daemon closed the connection with bytes unread.
absl::Status Link::Broken(int error) const {
  const char* why = error == 0       ? "it closed the connection"
                    : error == EBADF ? "the connection is the parent process's"
                                     : std::strerror(error);
  return Unreachable(target_->address, why, /*nothing_ran=*/error == ECONNRESET);
}

void Link::Trim() {
  if (capacity_ <= kUsualBytes || begin_ != end_) return;
  buffer_.reset();
  capacity_ = begin_ = end_ = 0;
}

}  // namespace opmux::internal
