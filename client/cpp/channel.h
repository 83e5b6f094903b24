// What the two ways to a daemon have in common: its local socket, and gRPC.
#pragma once

#include <google/protobuf/message_lite.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "proto/local_framing.h"

namespace opmux::internal {

using framing::Method;
using google::protobuf::MessageLite;
using Deadline = std::optional<std::chrono::system_clock::time_point>;

// A serialised request, in two parts, since messages merge when they are joined.
struct Bytes {
  static Bytes Of(const MessageLite& message) {
    return {std::make_shared<std::string>(message.SerializeAsString()), ""};
  }

  std::shared_ptr<const std::string> body;
  std::string tail;
};

struct AsyncCall {
  Method method;
  Bytes request;
  Deadline deadline;
  MessageLite* reply;  // It lasts until `done` has run.
  std::function<void(absl::Status)> done;
};

// Runs calls, and their callbacks on a thread of its own. Thread-safe.
class CallQueue {
 public:
  virtual ~CallQueue() = default;

  // Returns false, and leaves the call alone, once it is closed.
  virtual bool Start(AsyncCall& call) = 0;

  // The thread's work. It returns once the queue is closed, and every callback has run.
  virtual void Serve() = 0;

  // Cancels the calls.
  virtual void Close() = 0;
};

// A streaming call. One thread may write while another reads.
class Duplex {
 public:
  virtual ~Duplex() = default;

  // Both return false when the call has ended.
  virtual bool Write(const MessageLite& request) = 0;
  virtual bool Read(MessageLite& reply) = 0;

  virtual void FinishWriting() = 0;
  virtual void Cancel() = 0;

  // Why it has ended. To be called once, after Read has returned false.
  virtual absl::Status End() = 0;
};

// The status of a failed call, or of a stream's batch.
absl::Status MakeStatus(int code, absl::string_view message, bool nothing_ran);

// UNAVAILABLE, for a daemon that is out of reach.
absl::Status Unreachable(absl::string_view address, absl::string_view why, bool nothing_ran);

// The whole of a small file, which must hold `needed`. Without a path, nothing.
absl::Status ReadInto(std::string& text, const std::string& path, absl::string_view needed = "");

}  // namespace opmux::internal
