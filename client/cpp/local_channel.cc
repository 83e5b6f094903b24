#include "client/cpp/local_channel.h"

#include <sys/socket.h>

#include <atomic>

#include "client/cpp/local_queue.h"
#include "opmux/client.h"

namespace opmux::internal {
namespace {

class LocalDuplex final : public Duplex {
 public:
  LocalDuplex(std::unique_ptr<Link> link, Method method, Deadline deadline)
      : link_(std::move(link)), method_(method), deadline_(deadline) {}

  bool Write(const MessageLite& request) override {
    Frame frame(method_, 0, Bytes::Of(request), deadline_);
    const absl::Status status = link_->Send(frame, deadline_);
    if (!status.ok() && !NothingRan(status)) FinishWriting();
    return status.ok();
  }

  bool Read(MessageLite& message) override {
    const absl::StatusOr<Reply> reply = link_->Receive(deadline_);
    end_ = reply.ok() ? reply->Parse(message) : reply.status();
    link_->Trim();
    if (end_.ok()) return true;
    shutdown(link_->socket(), SHUT_RDWR);
    return false;
  }

  void FinishWriting() override { shutdown(link_->socket(), SHUT_WR); }

  void Cancel() override {
    cancelled_ = true;
    shutdown(link_->socket(), SHUT_RDWR);
  }

  // Earlier batches may have run, whatever became of the last.
  absl::Status End() override {
    return cancelled_ ? absl::CancelledError("the call was cancelled")
                      : absl::Status(end_.code(), end_.message());
  }

 private:
  const std::unique_ptr<Link> link_;
  const Method method_;
  const Deadline deadline_;
  std::atomic<bool> cancelled_ = false;
  absl::Status end_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> LocalChannel::Dial(Deadline deadline) const {
  absl::StatusOr<std::unique_ptr<Link>> link = Link::Open(target_);
  if (!link.ok()) return link;
  if (absl::Status status = (*link)->Welcome(deadline); !status.ok()) return status;
  return link;
}

absl::Status LocalChannel::Call(Method method, const Bytes& request, MessageLite& reply,
                                Deadline deadline) {
  constexpr size_t kMostIdle = 16;
  while (true) {
    std::unique_ptr<Link> link;
    if (const std::lock_guard lock(ForkMutex()); !idle_.empty()) {
      link = std::move(idle_.back());
      idle_.pop_back();
    }
    const bool reused = link != nullptr;
    if (!reused) {
      absl::StatusOr<std::unique_ptr<Link>> fresh = Dial(deadline);
      if (!fresh.ok()) return fresh.status();
      link = *std::move(fresh);
    }
    Frame frame(method, 0, request, deadline);
    const absl::Status sent = link->Send(frame, deadline);
    const absl::StatusOr<Reply> answer = sent.ok() ? link->Receive(deadline) : sent;
    // An idle connection may be one to a daemon that has since stopped, or a parent's.
    if (!answer.ok() && reused && NothingRan(answer.status())) continue;
    if (!answer.ok()) return answer.status();
    absl::Status status = answer->Parse(reply);
    link->Trim();
    const std::lock_guard lock(ForkMutex());
    if (idle_.size() < kMostIdle) idle_.push_back(std::move(link));
    return status;
  }
}

absl::StatusOr<std::unique_ptr<Duplex>> LocalChannel::Open(Method method, Deadline deadline) const {
  absl::StatusOr<std::unique_ptr<Link>> link = Dial(deadline);
  if (!link.ok()) return link.status();
  return std::make_unique<LocalDuplex>(*std::move(link), method, deadline);
}

std::shared_ptr<CallQueue> LocalChannel::NewQueue() const {
  return std::make_shared<LocalQueue>(target_);
}

}  // namespace opmux::internal
