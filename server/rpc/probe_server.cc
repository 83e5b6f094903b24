#include "server/rpc/probe_server.h"

#include <pthread.h>

#include "server/rpc/bytes.h"
#include "server/rpc/call.h"

namespace opmux::rpc {

struct ProbeServer::Visit {
  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter wire{&context};
  bool answered = false;
};

ProbeServer::ProbeServer(Answer answer) : answer_(std::move(answer)) {
  builder_.RegisterAsyncGenericService(&service_);
  builder_.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 1000);
  builder_.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, 500);
  builder_.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, 500);
  builder_.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder_.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
}

bool ProbeServer::Start() {
  server_ = builder_.BuildAndStart();
  if (server_ == nullptr) return false;
  Offer();
  thread_ = std::thread([this] { Serve(); });
  return true;
}

ProbeServer::~ProbeServer() {
  if (server_ == nullptr) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    woken_.notify_one();
  }
  server_->Shutdown(std::chrono::system_clock::now());
  events_->Shutdown();
  thread_.join();
}

void ProbeServer::Wake() {
  const std::lock_guard lock(mutex_);
  awake_until_ = Clock::now() + std::chrono::seconds(3);
  woken_.notify_one();
}

void ProbeServer::Offer() {
  auto* visit = new Visit;  // Serve takes it back.
  service_.RequestCall(&visit->context, &visit->wire, events_.get(), events_.get(), visit);
}

void ProbeServer::Serve() {
  pthread_setname_np(pthread_self(), "opmux-probes");
  std::unique_lock lock(mutex_);
  while (true) {
    woken_.wait(lock, [this] { return stopping_ || Clock::now() < awake_until_; });
    lock.unlock();
    void* tag = nullptr;
    bool ok = false;
    const auto status =
        events_->AsyncNext(&tag, &ok, std::chrono::system_clock::now() + std::chrono::seconds(1));
    if (status == grpc::CompletionQueue::SHUTDOWN) return;
    std::unique_ptr<Visit> visit(static_cast<Visit*>(tag));
    lock.lock();
    if (status == grpc::CompletionQueue::TIMEOUT || !ok || stopping_ ||
        std::exchange(visit->answered, true)) {
      continue;
    }
    Offer();
    const absl::StatusOr<absl::Cord> reply = answer_(visit->context.method());
    grpc::GenericServerAsyncReaderWriter& wire = visit->wire;
    reply.ok() ? wire.WriteAndFinish(ToBuffer(*reply), {}, grpc::Status::OK, visit.release())
               : wire.Finish(ToGrpc(reply.status()), visit.release());
  }
}

}  // namespace opmux::rpc
