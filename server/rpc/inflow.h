// Bounds the memory of the requests that one network thread is still receiving over gRPC. Only that
// thread uses it.
//
// gRPC tells a message's size only when all of it has come, and cannot pause one. So while requests
// are slow to arrive, this watches the process's resident memory. When that is too far above the
// budget, the oldest request goes on and the others are refused. One that comes at once never is.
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

  class Reader {
   public:
    // Its request has been given up, and its read will end with a failure.
    virtual void Refuse(const absl::Status& why) = 0;

   protected:
    ~Reader() = default;
  };

  enum class Size : uint8_t { kSmall, kAny };  // What the method's requests may be.

  struct Entry {
    Reader* reader;
    Size size;
    int looks = 0;
    Time first_look;
    int64_t first_resident = 0;
  };
  using Handle = std::list<Entry>::iterator;

  // `release` gives idle memory back to the system.
  Inflow(Limits limits, std::function<int64_t()> resident, std::function<void()> release)
      : limits_(limits), resident_(std::move(resident)), release_(std::move(release)) {}

  // A read is watched until End, or until it is refused.
  Handle Begin(Reader& reader, Size size) { return reads_.insert(reads_.end(), {&reader, size}); }
  void End(Handle read) { reads_.erase(read); }

  // While it is not idle, the thread calls Look after each event, and at least this often.
  static constexpr Duration kInterval = std::chrono::milliseconds(4);
  bool idle() const { return reads_.empty(); }
  void Look(Time now);

 private:
  absl::Status Judge(const Entry& read, bool oldest, Time now, int64_t resident) const;

  const Limits limits_;
  const std::function<int64_t()> resident_;
  const std::function<void()> release_;
  std::list<Entry> reads_;  // The oldest first.
  Time next_look_;
  Time last_measured_ = Time::min();
  Time crowded_until_ = Time::min();
  int64_t ceiling_ = 0;
};

}  // namespace opmux::rpc
