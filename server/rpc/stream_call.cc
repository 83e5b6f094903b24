#include "server/rpc/stream_call.h"

#include "server/rpc/encode.h"

namespace opmux::rpc {

// It is in one state at a time: reading, running a batch, writing its reply, or finished.
class StreamMethod::StreamCall final : public Call {
 public:
  StreamCall(Queue& queue, StreamMethod& method) : Call(queue), method_(method) {}

  void SayGoodbye() { End({grpc::UNAVAILABLE, "the daemon is shutting down"}); }

 private:
  class StreamJob final : public BatchJob {
   public:
    explicit StreamJob(std::shared_ptr<StreamCall> call)
        : BatchJob(call->method_.daemon_, Envelope::kStream), call_(std::move(call)) {}

    using WireJob::Start;

   private:
    const StreamState* stream() const override { return call_->state_.get(); }

    // The reply is made before anything is committed, since making it can fail too.
    void Reply(absl::StatusOr<Outcome> outcome) override {
      const bool all_sound = outcome.ok() && StreamState::Conclude(*outcome);
      const absl::StatusOr<grpc::ByteBuffer> reply = Serialize(outcome);
      StreamState& state = *call_->state_;
      if (all_sound && reply.ok()) {
        state.Commit(planned()->batch, planned()->plan, *outcome, lasting());
      } else {
        state.aborted =
            planned() != nullptr ? planned()->batch.Mutates() : Glance::At(Message()).mutates;
      }
      Count(reply.status(), outcome);
      call_->Write(reply);
    }

    const std::shared_ptr<StreamCall> call_;
  };

  void Request(void* tag) override {
    method_.requester_(&context_, &wire_, queue_.events.get(), queue_.events.get(), tag);
  }

  void OnStart() override {
    method_.Serve(queue_);
    auto caller = method_.daemon_.Admit(context_, metrics::Method::kExecuteStream);
    if (!caller.ok()) return End(ToGrpc(caller.status()));
    caller_ = *std::move(caller);
    state_ = method_.daemon_.engine.OpenStream();
    Read();
  }

  void Read() {
    const std::lock_guard lock(method_.mutex_);
    if (method_.ending_) return SayGoodbye();
    method_.reading_.insert(this);
    wire_.Read(&request_, read_tag());
  }

  void OnRead(bool ok) override {
    {
      const std::lock_guard lock(method_.mutex_);
      if (method_.reading_.erase(this) == 0) return;
    }
    if (!ok || cancelled_) return End(grpc::Status::OK);
    if (state_->aborted && !Glance::At(request_).resumes) {
      method_.daemon_.counters.CountRequest(metrics::Method::kExecuteStream,
                                            absl::StatusCode::kAborted);
      request_.Clear();
      return Write(absl::AbortedError(
          "an earlier batch that keeps, releases or writes shared memory failed; set resume"));
    }
    state_->aborted = false;
    job_ = std::make_shared<StreamJob>(std::static_pointer_cast<StreamCall>(self()));
    job_->Start(job_, caller_, request_, context_, queue_);
  }

  // On any thread.
  void Write(const absl::StatusOr<grpc::ByteBuffer>& reply) {
    wire_.Write(reply.ok() ? *reply : EncodeStreamError(reply.status()), write_tag());
  }

  void OnWritten(bool ok) override {
    job_.reset();
    ok && !cancelled_ ? Read() : End(grpc::Status::CANCELLED);
  }

  void OnCancelled() override {
    cancelled_ = true;
    if (job_ != nullptr) method_.daemon_.engine.Cancel(*job_);
  }

  // The tensors go first: a client that sees the end may count on their memory being free.
  void End(const grpc::Status& status) {
    state_.reset();
    wire_.Finish(status, finish_tag());
  }

  StreamMethod& method_;
  Wire wire_{&context_};
  std::shared_ptr<metrics::Client> caller_;
  std::unique_ptr<StreamState> state_;
  std::shared_ptr<StreamJob> job_;  // From its request until its reply has been written.
  bool cancelled_ = false;
};

void StreamMethod::Serve(Queue& queue) { Call::Offer(std::make_shared<StreamCall>(queue, *this)); }

void StreamMethod::EndAll() {
  const std::lock_guard lock(mutex_);
  ending_ = true;
  for (StreamCall* call : std::exchange(reading_, {})) call->SayGoodbye();
}

}  // namespace opmux::rpc
