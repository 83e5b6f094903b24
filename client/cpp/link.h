// One connection for calls on the local socket. One thread may send while another receives.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/channel.h"
#include "client/cpp/forks.h"
#include "proto/spinner.h"

namespace opmux::internal {

struct LocalTarget {
  std::string address;  // The daemon's, for gRPC.
  std::string path;
  std::string name;  // Empty for that of the process, which a fork changes.
  std::string token;
  bool tls = false;
  bool named = false;  // Whether the path is the user's, and so could be another daemon's.
};

// Whether that failure to connect means that the daemon is there, but only gRPC reaches it.
bool NeedsGrpc(const absl::Status& status);

// Whether it means that the daemon is serving, but is at --max_connections.
bool IsBusy(const absl::Status& status);

absl::Status Frozen(const LocalTarget& target, bool nothing_ran);

struct Frame {
  Frame(Method method, uint32_t id, Bytes bytes, Deadline deadline);

  size_t size() const { return sizeof header + request.body->size() + request.tail.size(); }

  framing::RequestHeader header;
  Bytes request;
  size_t sent = 0;
};

struct Reply {
  // Its error, or else that of parsing it into the message.
  absl::Status Parse(MessageLite& message) const;

  framing::ReplyHeader header;
  absl::string_view body;  // Until the link receives again.
};

class Link {
 public:
  // Connects, and greets the daemon. Welcome must succeed before the first request.
  static absl::StatusOr<std::unique_ptr<Link>> Open(std::shared_ptr<const LocalTarget> target);
  absl::Status Welcome(Deadline deadline);

  // These wait until the deadline at most, and after DEADLINE_EXCEEDED may be called again. A link
  // that has broken gives UNAVAILABLE, with NothingRan if its last request was never read.
  absl::Status Send(Frame& frame, Deadline deadline) const;
  absl::StatusOr<Reply> Receive(Deadline deadline);

  // Gives back the memory that a large reply took.
  void Trim();

  int socket() const { return socket_.get(); }

  // Leads to the same daemon even after its socket's file has been removed or replaced.
  std::string LastingPath() const;

  ~Link();

 private:
  static constexpr size_t kUsualBytes = 64 << 10;

  explicit Link(std::shared_ptr<const LocalTarget> target) : target_(std::move(target)) {}

  absl::Status Wait(int16_t event, Deadline deadline) const;
  absl::Status ReadMore(size_t wanted, Deadline deadline);
  absl::Status Broken(int error) const;

  const std::shared_ptr<const LocalTarget> target_;
  const OwnSocket socket_;
  int file_ = -1;  // The one that it was connected to.
  Spinner spinner_;
  std::unique_ptr<char[]> buffer_;
  size_t capacity_ = 0;
  size_t begin_ = 0;  // What has been read and not yet taken.
  size_t end_ = 0;
};

}  // namespace opmux::internal
