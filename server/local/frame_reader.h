// Cuts what a connection sends into requests. One thread uses it, and it never waits.
#pragma once

#include <optional>
#include <string>

#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "proto/local_framing.h"
#include "server/service/arrivals.h"

namespace opmux::local {

using service::Arrivals;

class FrameReader {
 public:
  class Handler {
   public:
    enum class Verdict : uint8_t { kRead, kSkip, kLater };

    // Before a request's body is read. After kRead it may be asked again.
    virtual Verdict Judge(const framing::RequestHeader& header) = 0;

    // With `more`, further bytes have come already.
    virtual void Take(const framing::RequestHeader& header, absl::Cord body, bool more) = 0;

   protected:
    ~Handler() = default;
  };

  enum class State : uint8_t {
    kReading,
    kHeld,       // The handler said kLater.
    kNeedsRoom,  // Other large requests are arriving.
    kEnded,      // The client has sent its last byte.
  };

  // A larger request that does not come in one piece needs a share of the arrivals.
  static constexpr size_t kSmallBytes = 64 << 10;

  FrameReader(Handler& handler, Arrivals& arrivals) : handler_(handler), arrivals_(arrivals) {}

  // Reads once from the socket, in the state kReading. It may overwrite `scratch`.
  void Read(int socket, absl::Span<char> scratch);

  // Tries again after kHeld or kNeedsRoom.
  void Resume() { Consume({}); }

  // Whether a request has begun to arrive, and has taken too long.
  bool in_frame() const { return !pending_.empty() || large_ || to_skip_ > 0; }

  bool Stalled(Time now, Duration patience) const;

  State state() const { return state_; }

 private:
  struct LargeBody {
    framing::RequestHeader header;
    Arrivals::Share share;
    std::unique_ptr<char[]> bytes;
    size_t received;
    Time begun;
  };

  void Consume(absl::string_view fresh);
  bool TakeOne(absl::string_view& bytes);

  Handler& handler_;
  Arrivals& arrivals_;
  State state_ = State::kReading;
  std::string pending_;  // What has been read, and not yet taken.
  size_t to_skip_ = 0;   // The rest of a request that was refused.
  std::optional<LargeBody> large_;
  Time last_read_;  // While a request is incomplete.
};

}  // namespace opmux::local
