// Bounds the memory of the requests that one network thread is still receiving over gRPC. Only that
// thread uses it.
//
// gRPC tells a message's size only when all of it has come, and cannot pause one. So while requests
// are slow to arrive, this watches the process's resident memory. When that is too far above the
// budget, one request in the whole daemon goes on, the oldest of its thread, and the others are
// refused. One that comes at once never is.
//
// A stream's read may wait for long. It counts as a request only while its bytes are seen to come.
// Streams that share a connection cannot be told apart. They go on or are refused together, and
// since some may be idle, they are refused only if refusing the others has not been enough.
#pragma once

#include <list>

#include "server/rpc/crowding.h"

namespace opmux::rpc {

class Inflow {
 public:
  // Who got the bytes that came on a read's connection.
  enum class Whose : uint8_t { kOwn, kAnyStream, kUnknown };

  struct Heard {
    Whose whose;
    int64_t bytes;
  };

  class Reader {
   public:
    // Since this was last called, or since a stream's read began.
    virtual Heard Listen() = 0;

    virtual const void* connection() const = 0;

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
    // A stream must be heard twice, since an unread call may pass for it.
    bool arriving = !waiting;
    bool shared = false;  // Another stream may be the one that is receiving.
    int64_t backlog = 0;  // What has come for a stream, beyond the requests that were read.
    Time heard;
    int looks = 0;
    Time first_look;
    int64_t first_resident = 0;
    int64_t own_bytes = 0;  // Since the first look.
    Crowding::Lead lead;
  };
  using Handle = std::list<Entry>::iterator;

  explicit Inflow(Crowding& crowding) : crowding_(crowding) {}

  // A read is watched until End, or until it is refused.
  Handle Begin(Reader& reader, Size size);
  void End(Handle read) { (read->waiting ? waiting_ : reads_).erase(read); }

  // While it is not idle, the thread calls Look after each event, and at least once in an interval.
  bool idle() const { return reads_.empty() && waiting_.empty(); }
  Duration interval() const { return std::chrono::milliseconds(reads_.empty() ? 20 : 4); }
  void Look(Time now);

 private:
  void ListenToReads(Time now);
  void ListenToWaiting(Time now);
  absl::Status Judge(Entry& read, const Crowding::Reading& memory, Time now);

  Crowding& crowding_;
  std::list<Entry> reads_;  // The oldest first.
  std::list<Entry> waiting_;
  Time last_look_ = Time::min();
  Time last_listened_ = Time::min();
  int64_t least_since_listened_ = 0;
};

}  // namespace opmux::rpc
