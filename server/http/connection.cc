#include "server/http/connection.h"

#include <boost/asio/dispatch.hpp>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "server/inference/infer_call.h"

namespace opmux::http {
namespace {

// A header must arrive within this time, and so must each further kSmallBody bytes of a body.
constexpr Duration kPatience = std::chrono::seconds(10);

// A body needs a share of the arrivals only beyond this, so one that trickles in holds none.
constexpr uint64_t kSmallBody = 64 << 10;

absl::Status CheckSize(uint64_t bytes, const Route& route, int64_t max_message) {
  const bool infers = route.method == metrics::Method::kModelInfer;
  const auto most = infers ? static_cast<uint64_t>(max_message) : kSmallBody;
  if (bytes <= most) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request has ", FormatBytes(static_cast<double>(bytes)), ", but may have ",
      FormatBytes(static_cast<double>(most)), infers ? "; send less, or raise --max_message" : ""));
}

}  // namespace

class Connection::Call final : public inference::InferCall {
 public:
  Call(std::shared_ptr<Connection> connection, inference::JsonCodec codec)
      : InferCall(connection->home_.shared.protocol, codec_),
        codec_(std::move(codec)),
        work_(connection->home_.io.get_executor()),
        connection_(std::move(connection)) {}

 private:
  void Reply(const absl::StatusOr<absl::Cord>& reply) override {
    asio::dispatch(work_.get_executor(), [connection = std::move(connection_), reply,
                                          json_bytes = codec_.reply_json_bytes()] {
      connection->Respond(reply, json_bytes);
    });
    work_.reset();
  }

  inference::JsonCodec codec_;
  asio::executor_work_guard<asio::io_context::executor_type> work_;  // The loop must not end first.
  std::shared_ptr<Connection> connection_;
};

Connection::Connection(Home& home, host::Descriptor socket, asio::ssl::context* tls,
                       bool only_probes)
    : home_(home),
      daemon_(home.shared.protocol.daemon()),
      transport_(home.io, std::move(socket), tls),
      pause_(home.io),
      only_probes_(only_probes) {
  home_.connections.insert(this);
}

Connection::~Connection() {
  Enter(State::kClosed);
  home_.connections.erase(this);
}

void Connection::Start() {
  transport_.Handshake([self = shared_from_this()](bool ok) { ok ? self->Read() : self->Close(); });
}

void Connection::Enter(State state) {
  const auto owes = [](State each) { return each == State::kRunning || each == State::kWriting; };
  if (owes(state) != owes(state_)) home_.shared.unsent += owes(state) ? 1 : -1;
  state_ = state;
  since_ = Clock::now();
}

void Connection::Close() {
  Enter(State::kClosed);
  transport_.Close();
  if (const std::shared_ptr<Call> call = call_) call->Cancel();
}

void Connection::Read() {
  if (std::exchange(reading_, true)) return;
  transport_.Read(reader_.Room(), std::bind_front(&Connection::OnRead, shared_from_this()));
}

// Only a refusal leaves a read under way while it writes.
void Connection::OnRead(size_t bytes) {
  using enum State;
  reading_ = false;
  if (state_ == kWriting || state_ == kClosed) return;
  if (bytes == 0 && (state_ == kHeader || state_ == kBody)) {
    return Refuse(Invalid("the request ended ", reader_.DescribeProgress()));
  }
  if (bytes == 0) return Close();
  if (state_ == kLingering) return Read();
  reader_.Commit(bytes);
  Parse();
}

void Connection::Parse() {
  using enum RequestReader::Progress;
  absl::StatusOr<RequestReader::Progress> progress = reader_.Advance();
  if (progress.ok() && *progress == kIdle) return Read();
  if (state_ == State::kNew || state_ == State::kIdle) Enter(State::kHeader);
  if (progress.ok() && *progress == kHeader) {
    if (const absl::Status status = Admit(); !status.ok()) return Refuse(status);
    Enter(State::kBody);
    received_by_then_ = 0;
    if (reader_.expects_continue()) {
      unsent_ = "HTTP/1.1 100 Continue\r\n\r\n";
      return Write(State::kBody);
    }
    progress = reader_.Advance();
  }
  if (!progress.ok()) return Refuse(progress.status());
  const uint64_t received = reader_.received();
  if (const absl::Status status = CheckSize(received, route_, daemon_.options.max_message);
      !status.ok())
    return Refuse(status);
  if (*progress == kWhole) return Dispatch();
  if (received >= received_by_then_ + kSmallBody) {
    since_ = Clock::now();
    received_by_then_ = received;
  }
  if (received <= std::max(kSmallBody, room_bytes()) || TakeRoom()) Read();
}

absl::Status Connection::Admit() {
  route_ = Route::Of(reader_.verb(), reader_.target());
  wants_body_ = reader_.verb() != "HEAD";
  last_ = only_probes_ || !reader_.keep_alive();
  for (const auto& [name, served] :
       {std::pair("Content-Encoding", "identity"), std::pair("Transfer-Encoding", "chunked")}) {
    const absl::string_view coding = reader_.Field(name).value_or(served);
    if (absl::EqualsIgnoreCase(coding, served)) continue;
    return inference::NotServed(absl::StrCat("the ", name, " ", QuoteBytes(coding)));
  }
  if (route_.kind == Route::Kind::kLive || route_.kind == Route::Kind::kReady)
    return absl::OkStatus();
  if (only_probes_) return service::ConnectionCap::Refusal();
  OPMUX_RETURN_IF_ERROR(daemon_.token.CheckAuthorization(reader_.Field("Authorization")));
  const absl::string_view name = reader_.Field("opmux-client").value_or(transport_.peer());
  if (client_ == nullptr || name != client_name_) {
    client_ = daemon_.engine.clients().Named(client_name_ = std::string(name));
  }
  OPMUX_RETURN_IF_ERROR(route_.error);
  OPMUX_RETURN_IF_ERROR(
      CheckSize(reader_.content_length().value_or(0), route_, daemon_.options.max_message));
  json_bytes_.reset();
  const std::optional<absl::string_view> length = reader_.Field("Inference-Header-Content-Length");
  if (!length || absl::SimpleAtoi(*length, &json_bytes_.emplace())) return absl::OkStatus();
  return Invalid("Inference-Header-Content-Length is ", QuoteBytes(*length), ", which is no size");
}

// If there is none, it goes on by itself once there is. A body of unknown size takes more as it
// grows, but must not wait for that, since two such could wait for each other.
bool Connection::TakeRoom() {
  const bool growing = std::exchange(room_, nullptr) != nullptr;
  const uint64_t bytes = reader_.content_length().value_or(
      std::min<uint64_t>(4 * reader_.received(), daemon_.options.max_message));
  room_ = daemon_.arrivals.Take(static_cast<int64_t>(bytes));
  if (growing) {
    if (room_ == nullptr) Refuse(RefusedForNow("too many large requests are arriving"));
    return room_ != nullptr;
  }
  Enter(room_ != nullptr ? State::kBody : State::kNeedsRoom);
  room_taken_ = since_;
  if (room_ != nullptr) return true;
  pause_.expires_after(std::chrono::milliseconds(2));
  pause_.async_wait([self = shared_from_this()](ErrorCode /*cancelled*/) {
    if (self->state_ == State::kNeedsRoom && self->TakeRoom()) self->Read();
  });
  return false;
}

void Connection::Dispatch() {
  absl::Cord body = reader_.Finish();
  room_.reset();
  if (route_.kind == Route::Kind::kLive) return Respond(absl::Cord(R"({"live":true})"));
  if (route_.kind == Route::Kind::kReady) {
    if (home_.shared.draining)
      return Respond(absl::UnavailableError("the daemon is shutting down"));
    return Respond(absl::Cord(R"({"ready":true})"));
  }
  if (route_.method != metrics::Method::kModelInfer) {
    return Respond(home_.shared.protocol.Answer(route_.method, *client_, route_.subject,
                                                inference::Service::Format::kJson));
  }
  Enter(State::kRunning);
  const auto call = call_ = std::make_shared<Call>(
      shared_from_this(),
      inference::JsonCodec(route_.subject.model, route_.subject.version, json_bytes_));
  // Looking for further calls takes a system call, which a lone client need not pay for.
  home_.polling |= home_.connections.size() > 1;
  call->Start({call, client_}, std::move(body),
              home_.polling ? Submitter::kPolling : Submitter::kWaiting);
}

void Connection::Refuse(const absl::Status& status) {
  last_ = true;
  reader_.Finish();
  room_.reset();
  const metrics::Client stranger = {transport_.peer()};
  Respond(daemon_.Refuse(route_.method, client_ != nullptr ? *client_ : stranger, status));
}

void Connection::Respond(const absl::StatusOr<absl::Cord>& reply,
                         std::optional<uint64_t> json_bytes) {
  if (state_ == State::kClosed) return call_.reset();
  const std::optional<Duration> most_age = daemon_.options.max_connection_age;
  last_ = last_ || home_.shared.draining || (most_age && Clock::now() - opened_ > *most_age);
  int code = reply.ok() ? 200 : HttpCodeOf(reply.status().code());
  if (code == 400 && route_.kind == Route::Kind::kWrongVerb) code = 405;
  const absl::Cord body = reply.ok() ? *reply : inference::ErrorAsJson(reply.status());
  const auto reason = obsolete_reason(boost::beast::http::int_to_status(code));
  std::string head = absl::StrCat(
      "HTTP/1.1 ", code, " ", absl::string_view(reason.data(), reason.size()),
      "\r\nContent-Length: ", body.size(), "\r\nConnection: ", last_ ? "close" : "keep-alive",
      "\r\nContent-Type: application/");
  if (reply.ok() && json_bytes) {
    absl::StrAppend(&head, "octet-stream\r\nInference-Header-Content-Length: ", *json_bytes);
  } else {
    head += "json";
  }
  if (code == 401) head += "\r\nWWW-Authenticate: Bearer";
  if (code == 405) absl::StrAppend(&head, "\r\nAllow: ", route_.verb);
  unsent_ = head + "\r\n\r\n";
  if (std::exchange(wants_body_, true)) unsent_.Append(body);
  route_ = {};
  Write(last_ ? State::kLingering : State::kIdle);
}

void Connection::Write(State afterwards) {
  Enter(State::kWriting);
  transport_.Write(unsent_, [this, self = shared_from_this(), afterwards](size_t bytes) {
    if (bytes == 0 || state_ == State::kClosed) return Close();
    unsent_.RemovePrefix(bytes);
    if (!unsent_.empty()) return Write(afterwards);
    call_.reset();
    Enter(afterwards);
    if (afterwards != State::kLingering) return Parse();
    transport_.CloseSending();
    Read();
  });
}

void Connection::Tick(Time now, bool crowded) {
  using enum State;
  if (only_probes_ && now - opened_ > std::chrono::seconds(2)) return Close();
  const Duration waited = now - since_;
  const bool outstayed =
      room_ != nullptr && daemon_.arrivals.Outstayed(now, room_taken_, since_, reader_.received());
  if ((state_ == kHeader || state_ == kBody) && (waited > kPatience || outstayed)) {
    return Refuse(absl::DeadlineExceededError(absl::StrCat(
        "the request came too slowly, and was given up ", reader_.DescribeProgress())));
  }
  const bool spare = crowded && waited > std::chrono::seconds(1);
  // A client may close its own direction and still want the reply, so a short call is left to end.
  const bool abandoned =
      state_ == kRunning && waited > std::chrono::milliseconds(250) && transport_.PeerHasClosed();
  if (abandoned || (state_ == kIdle && spare) ||
      ((state_ == kNew || state_ == kLingering) && (waited > kPatience || spare)) ||
      (state_ == kWriting && waited > 2 * daemon_.options.keepalive)) {
    Close();
  }
}

}  // namespace opmux::http
