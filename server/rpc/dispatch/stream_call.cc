#include "server/rpc/dispatch/stream_call.h"

#include "server/wire/encode.h"

namespace opmux::rpc {

// It is in one state at a time: reading, running a batch, writing its reply, or finished.
class StreamMethod::StreamCall final : public Call {
 public:
  StreamCall(Queue& queue, StreamMethod& method)
      : Call(queue, method.requester_), method_(method) {}

  void SayGoodbye() { End(absl::UnavailableError("the daemon is shutting down")); }

 private:
  class StreamExchange final : public service::Exchange {
   public:
    explicit StreamExchange(std::shared_ptr<StreamCall> call)
        : Exchange(call->method_.daemon_, call->method_.envelope_), call_(std::move(call)) {}

   private:
    // A batch that fails as a whole leaves the stream open.
    void Reply(const absl::StatusOr<absl::Cord>& reply) override {
      call_->Write(reply.ok() ? *reply : wire::EncodeStreamError(reply.status()));
    }

    const std::shared_ptr<StreamCall> call_;
  };

  void OnStart() override {
    method_.Serve(queue_);
    OweReply();
    auto caller = Admit(method_.daemon_, context_, service::MethodOf(method_.envelope_));
    if (!caller.ok()) return End(caller.status());
    caller_ = *std::move(caller);
    state_ = method_.daemon_.engine.OpenStream();
    ReadNext();
  }

  void ReadNext() {
    const std::lock_guard lock(method_.mutex_);
    if (method_.ending_) return SayGoodbye();
    method_.reading_.insert(this);
    Read(Inflow::Size::kStream);
  }

  // False if the daemon has ended the stream meanwhile.
  bool StopReading() {
    const std::lock_guard lock(method_.mutex_);
    return method_.reading_.erase(this) > 0;
  }

  // gRPC cannot drop one message and go on to the next.
  void OnRefused(const absl::Status& why) override {
    if (!StopReading()) return;
    End(method_.daemon_.Refuse(service::MethodOf(method_.envelope_), *caller_, why));
  }

  void OnRead(std::optional<absl::Cord> request) override {
    if (!StopReading()) return;
    if (!request || cancelled_) return End(absl::OkStatus());
    exchange_ = std::make_shared<StreamExchange>(std::static_pointer_cast<StreamCall>(self()));
    StartEngineCall(*exchange_, {.responder = exchange_, .client = caller_, .stream = state_.get()},
                    *std::move(request), context_, queue_);
  }

  void OnWritten(bool ok) override {
    exchange_.reset();
    ok && !cancelled_ ? ReadNext() : End(absl::CancelledError());
  }

  void OnCancelled() override {
    cancelled_ = true;
    if (exchange_ != nullptr) exchange_->Cancel();
  }

  // The tensors go first: a client that sees the end may count on their memory being free.
  void End(const absl::Status& status) {
    state_.reset();
    Finish(status);
  }

  StreamMethod& method_;
  std::shared_ptr<metrics::Client> caller_;
  std::unique_ptr<StreamState> state_;
  std::shared_ptr<StreamExchange> exchange_;  // From its request until its reply has been written.
  bool cancelled_ = false;
};

void StreamMethod::Serve(Queue& queue) { Call::Offer(std::make_shared<StreamCall>(queue, *this)); }

void StreamMethod::EndAll() {
  const std::lock_guard lock(mutex_);
  ending_ = true;
  for (StreamCall* call : std::exchange(reading_, {})) call->SayGoodbye();
}

}  // namespace opmux::rpc
