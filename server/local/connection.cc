#include "server/local/connection.h"

#include <sys/epoll.h>

#include "kernels/core/status.h"
#include "server/host/process.h"
#include "server/wire/encode.h"

namespace opmux::local {
namespace {

using framing::Method;
using wire::Envelope;

bool IsStreamed(Method method) {
  return method == Method::kExecuteStream || method == Method::kLoadModel;
}

// Those of gRPC's service, which the framing numbers in the order of the metrics.
std::optional<metrics::Method> ServiceMethod(Method method) {
  static_assert(static_cast<int>(Method::kResetStats) ==
                static_cast<int>(metrics::Method::kResetStats) + 1);
  if (method < Method::kExecuteBatch || method > Method::kResetStats) return std::nullopt;
  return static_cast<metrics::Method>(static_cast<int>(method) - 1);
}

absl::Status ShuttingDown() { return absl::UnavailableError("the daemon is shutting down"); }

}  // namespace

class Connection::Call final : public service::Exchange {
 public:
  Call(std::shared_ptr<Connection> connection, uint32_t id, Envelope envelope)
      : Exchange(connection->shared_.daemon, envelope),
        connection_(std::move(connection)),
        id_(id) {}

  uint32_t id() const { return id_; }

 private:
  // A batch that fails as a whole leaves its stream open.
  void Reply(const absl::StatusOr<absl::Cord>& reply) override {
    if (reply.ok() || (envelope_ != Envelope::kStream && envelope_ != Envelope::kLoad)) {
      return connection_->Reply(id_, reply, this);
    }
    connection_->Reply(id_, wire::EncodeStreamError(reply.status()), this);
  }

  const std::shared_ptr<Connection> connection_;
  const uint32_t id_;
};

Connection::Connection(Visitor visitor, Loop& loop, Shared& shared)
    : loop_(loop),
      shared_(shared),
      socket_(std::move(visitor.socket)),
      client_(std::move(visitor.client)),
      process_(visitor.process),
      token_(std::move(visitor.token)),
      events_(EPOLLIN) {
  ++shared_.connections;
}

// The tensors go first: a client that sees the end may count on their memory being free.
Connection::~Connection() {
  stream_.reset();
  socket_ = {};
  --shared_.connections;
}

bool Connection::Advance(uint32_t events, absl::Span<char> scratch) {
  using enum FrameReader::State;
  if ((events & (EPOLLHUP | EPOLLERR)) != 0) return false;
  if ((events & EPOLLOUT) != 0) {
    const std::lock_guard lock(mutex_);
    outbox_.Flush(socket());
    UpdateEvents();
  }
  if (reader_.state() == kHeld || reader_.state() == kNeedsRoom) {
    reader_.Resume();
  } else if (reader_.state() == kReading && (events & EPOLLIN) != 0) {
    reader_.Read(socket(), scratch);
  }
  if (stream_ != nullptr && shared_.draining) EndStream(ShuttingDown());
  const bool ended = stream_ended_ || reader_.state() == kEnded;
  const std::lock_guard lock(mutex_);
  reading_ = !ended && reader_.state() == kReading;
  UpdateEvents();
  return !ended || !calls_.empty() || !outbox_.empty();
}

Connection::Verdict Connection::Judge(const framing::RequestHeader& header) {
  if (stream_ended_) return Verdict::kSkip;
  if (header.method != Method::kCancel || header.size > 0) {
    const size_t most = IsStreamed(header.method) ? 1 : framing::kMostInFlight;
    const std::lock_guard lock(mutex_);
    if (calls_.size() >= most || outbox_.full()) {
      reading_ = false;
      return Verdict::kLater;
    }
  }
  absl::Status status = Check(header);
  if (status.ok()) return Verdict::kRead;
  if (const std::optional<metrics::Method> method = ServiceMethod(header.method)) {
    status = shared_.daemon.Refuse(*method, *client_, std::move(status));
  }
  IsStreamed(header.method) ? EndStream(status) : Reply(header.id, status);
  return Verdict::kSkip;
}

absl::Status Connection::Check(const framing::RequestHeader& header) const {
  if (header.method == Method::kHealth || header.method == Method::kCancel) {
    return header.size == 0 ? absl::OkStatus() : Invalid("that method's request has no body");
  }
  if (!ServiceMethod(header.method)) {
    return absl::UnimplementedError(
        absl::StrCat("there is no method ", static_cast<uint32_t>(header.method)));
  }
  OPMUX_RETURN_IF_ERROR(token_);
  if (const int64_t most = shared_.daemon.options.max_message; header.size > most) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the request has ", FormatBytes(header.size), ", but a message may have ",
        FormatBytes(static_cast<double>(most)), "; use shared memory, or raise --max_message"));
  }
  return IsStreamed(header.method) && shared_.draining ? ShuttingDown() : absl::OkStatus();
}

void Connection::Take(const framing::RequestHeader& header, absl::Cord body, bool more) {
  constexpr std::array kEnvelopes = {Envelope::kBatch, Envelope::kPrepared, Envelope::kStream,
                                     Envelope::kRegister, Envelope::kLoad};
  if (header.method == Method::kCancel) return Cancel(header.id);
  if (header.method == Method::kHealth) {
    // A HealthCheckResponse of grpc.health.v1, with NOT_SERVING or SERVING.
    return Reply(header.id, absl::Cord(shared_.draining ? "\x08\x02" : "\x08\x01"));
  }
  has_called_ = true;
  idle_since_ = Time::max();
  const metrics::Method method = *ServiceMethod(header.method);
  if (const auto index = static_cast<size_t>(method); index < kEnvelopes.size()) {
    return Submit(header, kEnvelopes[index], std::move(body), more);
  }
  Reply(header.id, shared_.daemon.Answer(method, *client_, body));
}

void Connection::Submit(const framing::RequestHeader& header, Envelope envelope, absl::Cord body,
                        bool more) {
  if (stream_ended_) return;
  const auto call = std::make_shared<Call>(shared_from_this(), header.id, envelope);
  Caller caller = {call, client_};
  if (header.timeout_milliseconds > 0) {
    caller.deadline = Clock::now() + std::chrono::milliseconds(header.timeout_milliseconds);
  }
  if (IsStreamed(header.method)) {
    if (stream_ == nullptr) stream_ = shared_.daemon.engine.OpenStream();
    caller.stream = stream_.get();
    more = false;  // Its next request waits for this one.
  }
  Submitter submitter = loop_.NextSubmitter(more);
  const bool idle = shared_.unanswered++ == 0 && submitter == Submitter::kWaiting;
  constexpr int64_t kCallsToSeemAlone = 4;
  if (shared_.last_caller.exchange(this) != this || !idle) {
    shared_.lone_calls = 0;
  } else if (++shared_.lone_calls >= kCallsToSeemAlone) {
    submitter = Submitter::kAlone;
  }
  {
    const std::lock_guard lock(mutex_);
    calls_.push_back(call);
  }
  call->Start(std::move(caller), std::move(body), submitter);
}

// Without an id, all calls.
void Connection::Cancel(std::optional<uint32_t> id) {
  std::unique_lock lock(mutex_);
  const std::vector<std::shared_ptr<Call>> calls = calls_;
  lock.unlock();
  for (const std::shared_ptr<Call>& call : calls) {
    if (id.value_or(call->id()) == call->id()) call->Cancel();
  }
}

// It does nothing while a batch runs; Advance tries again after that.
void Connection::EndStream(const absl::Status& status) {
  if (const std::lock_guard lock(mutex_); !calls_.empty()) return;
  stream_.reset();
  stream_ended_ = true;
  Reply(0, status);
}

void Connection::Reply(uint32_t id, const absl::StatusOr<absl::Cord>& reply, const Call* call) {
  const absl::Status& status = reply.status();
  const absl::Cord text(status.message());
  const absl::Cord& body = reply.ok() ? *reply : text;
  const framing::ReplyHeader header = {
      static_cast<uint32_t>(body.size()), id, static_cast<uint32_t>(status.raw_code()),
      !status.ok() && IsRefusedForNow(status) ? framing::ReplyHeader::kNothingRan : 0};
  std::shared_ptr<Call> ended;  // It holds the request's memory until the reply has been written.
  const std::lock_guard lock(mutex_);
  if (call != nullptr) {
    const auto found = std::ranges::find(calls_, call, &std::shared_ptr<Call>::get);
    ended = std::exchange(*found, calls_.back());
    calls_.pop_back();
  }
  if (!closed_) {
    outbox_.Send(socket(), header, body, ended);
    UpdateEvents();
    if (call != nullptr && (!reading_ || shared_.draining)) loop_.Wake(shared_from_this());
  }
  if (call != nullptr) --shared_.unanswered;
}

void Connection::UpdateEvents() {
  const uint32_t events = (reading_ ? EPOLLIN : 0U) | (outbox_.empty() ? 0U : EPOLLOUT);
  if (events == events_) return;
  if (((events ^ events_) & EPOLLOUT) != 0) shared_.writing += outbox_.empty() ? -1 : 1;
  events_ = events;
  if (!closed_) loop_.Watch(*this, events);
}

// A library that has no thread of its own could not answer a ping, so the system is asked instead.
bool Connection::Frozen(Time now, Duration patience) {
  if (now - seen_running_ < patience / 2) return false;
  if (stream_ == nullptr || !host::IsStopped(process_)) seen_running_ = now;
  return now - seen_running_ > patience;
}

bool Connection::Stalled(Time now) {
  const Duration patience = 2 * shared_.daemon.options.keepalive;
  if (Frozen(now, patience)) return true;
  const std::lock_guard lock(mutex_);
  return reader_.Stalled(now, patience) || outbox_.Stalled(now, patience);
}

Duration Connection::IdleFor(Time now) {
  const std::lock_guard lock(mutex_);
  const bool idle = stream_ == nullptr && calls_.empty() && outbox_.empty() && !reader_.in_frame();
  idle_since_ = idle ? std::min(idle_since_, now) : Time::max();
  return idle ? now - idle_since_ : Duration();
}

void Connection::Close() {
  Outbox dropped;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    std::swap(dropped, outbox_);
    UpdateEvents();
  }
  Cancel(std::nullopt);
}

}  // namespace opmux::local
