// Bounds the memory of the requests that one network thread is still receiving over gRPC. Only that
// thread uses it.
//
// gRPC tells a message's size only when all of it has come, and cannot pause one. So while requests
// are slow to arrive, this watches the process's resident memory. When that is too far above the
// budget, the oldest request goes on and the others are refused. One that comes at once never is.
//
// A stream's read may wait for long. It counts as a request only while its bytes are seen to come.
#pragma once

#include <functional>
#include <list>

#include "kernels/core/cancellation.h"

namespace opmux::rpc {

class Inflow {
 public:
  struct Limits {
    // How far resident memory may be above the budget before requests are refused.
    int64_t slack() const { return std::max<int64_t>(budget / 4, 96 << 20); }

    int64_t budget;
    int64_t max_message;
  };

  // kUnclear means that other calls on its connection may have got the bytes.
  enum class Sign : uint8_t { kSilent, kReceiving, kUnclear };

  class Reader {
   public:
    // For a stream, since its read began or this was last called.
    virtual Sign Listen() = 0;

    // Its request has been given up, and its read will end with a failure.
    virtual void Refuse(const absl::Status& why) = 0;

   protected:
    ~Reader() = default;
  };

  // What the method's requests may be. A stream's are of any size, and need not come at all.
  enum class Size : uint8_t { kSmall, kAny, kStream };

  struct Entry {
    Reader* reader;
    Size size;
    bool waiting = size == Size::kStream;
    bool arriving =
        !waiting;  // A stream must be heard twice, since an unread call may pass for it.
    Time heard;
    int looks = 0;
    Time first_look;
    int64_t first_resident = 0;
  };
  using Handle = std::list<Entry>::iterator;

  // `release` gives idle memory back to the system.
  Inflow(Limits limits, std::function<int64_t()> resident, std::function<void()> release)
      : limits_(limits), resident_(std::move(resident)), release_(std::move(release)) {}

  // A read is watched until End, or until it is refused.
  Handle Begin(Reader& reader, Size size);
  void End(Handle read) { (read->waiting ? waiting_ : reads_).erase(read); }

  // While it is not idle, the thread calls Look after each event, and at least once in an interval.
  bool idle() const { return reads_.empty() && waiting_.empty(); }
  Duration interval() const { return std::chrono::milliseconds(reads_.empty() ? 20 : 4); }
  void Look(Time now);

 private:
  void ListenToStreams(Time now);
  void Measure(Time now);
  absl::Status Judge(const Entry& read, bool oldest, Time now) const;

  const Limits limits_;
  const std::function<int64_t()> resident_;
  const std::function<void()> release_;
  std::list<Entry> reads_;  // The oldest first.
  std::list<Entry> waiting_;
  Time last_look_ = Time::min();
  Time last_listened_ = Time::min();
  int64_t least_since_listened_ = 0;
  int64_t measured_ = 0;
  Time last_measured_ = Time::min();
  Time crowded_until_ = Time::min();
  int64_t ceiling_ = 0;
};

}  // namespace opmux::rpc
