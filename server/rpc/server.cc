#include "server/rpc/server.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <pthread.h>
#include <unistd.h>

#include <deque>
#include <thread>

#include "absl/strings/match.h"
#include "absl/synchronization/mutex.h"
#include "kernels/core/status.h"
#include "server/host/logging.h"
#include "server/rpc/credentials.h"
#include "server/rpc/dispatch/service.h"
#include "server/rpc/health.h"
#include "server/rpc/inference/service.h"
#include "server/service/acceptor.h"

namespace opmux::rpc {
namespace {

// Clients can make both libraries complain at will, so only a fatal message is an error.
void RedirectLibraryLogs() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    const bool fatal = absl::StrContains(entry->message, "assertion failed");
    host::Log(fatal ? host::Severity::kError : host::Severity::kDebug, entry->message);
  });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel level, const char*, int, const std::string& message) {
        const bool fatal = level == google::protobuf::LOGLEVEL_FATAL;
        host::Log(fatal ? host::Severity::kError : host::Severity::kDebug, message);
      });
}

int Milliseconds(Duration time) { return static_cast<int>(time / std::chrono::milliseconds(1)); }

void Configure(grpc::ServerBuilder& builder, const service::Options& options) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_message));
  builder.SetMaxSendMessageSize(-1);  // Exchange checks, with a better message.
  // A peer that never finishes its handshake takes up one of the connections.
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
  if (options.max_connection_age) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               Milliseconds(*options.max_connection_age));
  }
  // Reflection needs no token, and takes a thread for each call.
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(16));
  // gRPC buffers every call that a connection opens, before the memory budget sees it.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 256);
  // It also inflates a compressed message before it checks the size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // A client that has frozen or vanished is dropped, and its tensors and unsent replies freed.
  const int keepalive = Milliseconds(options.keepalive);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, keepalive);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, keepalive);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
}

// While the batcher gathers, the thread looks for events without blocking: finding none is what
// tells the batcher that no more calls are ready.
void ServeQueue(Queue& queue, Engine& engine) {
  pthread_setname_np(pthread_self(), "opmux-network");
  while (true) {
    void* tag = nullptr;
    bool ok = false;
    const gpr_timespec until =
        queue.polling ? gpr_inf_past(GPR_CLOCK_MONOTONIC) : gpr_inf_future(GPR_CLOCK_MONOTONIC);
    const grpc::CompletionQueue::NextStatus status = queue.events->AsyncNext(&tag, &ok, until);
    if (status == grpc::CompletionQueue::SHUTDOWN) return;
    const bool more_ready = status == grpc::CompletionQueue::GOT_EVENT;
    if (more_ready) Call::Deliver(tag, ok);
    if (queue.polling) queue.polling = engine.Poll(more_ready);
  }
}

class GrpcServer final : public Server {
 public:
  explicit GrpcServer(const inference::Service& protocol)
      : daemon_(protocol.daemon()), inference_(protocol) {}

  absl::Status Start(absl::Span<const host::Address> addresses) {
    RedirectLibraryLogs();
    // Debian's Abseil has this debugging aid on, and each of gRPC's locks pays for it.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    Configure(builder, daemon_.options);
    OPMUX_RETURN_IF_ERROR(AddListeners(addresses, builder));
    builder.RegisterService(&dispatch_->methods());
    builder.RegisterService(&inference_);
    builder.RegisterService(&health_->methods());
    for (int i = 0; i < daemon_.options.network_threads; ++i) {
      queues_.emplace_back().events = builder.AddCompletionQueue();
    }
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::InternalError("gRPC did not start; --log_level=debug shows why");
    }
    for (Queue& queue : queues_) {
      dispatch_->Serve(queue);
      inference_.Serve(queue);
      health_->Serve(queue);
      threads_.emplace_back(ServeQueue, std::ref(queue), std::ref(daemon_.engine));
    }
    return absl::OkStatus();
  }

  ~GrpcServer() override {
    StopListening();
    if (server_ != nullptr) {
      // Time for clients to acknowledge the GOAWAY, so that no reply is lost to a reset.
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
    }
    for (const Queue& queue : queues_) {
      while (queue.calls > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    for (Queue& queue : queues_) queue.events->Shutdown();
    for (std::thread& thread : threads_) thread.join();
  }

  const std::vector<std::string>& addresses() const override { return addresses_; }

  const host::Reach& reach() const override { return reach_; }

  void Serve() override { acceptor_.emplace(std::move(listeners_), daemon_.connections); }

  void StopServing() override {
    health_->StopServing();
    inference_.StopServing();
    dispatch_->EndStreams();
  }

  bool quiet() const override {
    return std::ranges::all_of(queues_, [](const Queue& queue) { return queue.unsent == 0; });
  }

  void StopListening() override {
    acceptor_.reset();
    for (const std::string& path : std::exchange(paths_, {})) unlink(path.c_str());
  }

 private:
  // A Unix socket has its permissions in place of TLS.
  absl::Status AddListeners(absl::Span<const host::Address> addresses,
                            grpc::ServerBuilder& builder) {
    OPMUX_ASSIGN_OR_RETURN(const auto tls, LoadCredentials(daemon_.options.tls));
    for (const host::Address& address : addresses) {
      OPMUX_ASSIGN_OR_RETURN(auto listening, address.Listen(daemon_.options.socket_mode));
      addresses_.push_back(address.ToString(listening.port));
      if (address.is_unix()) paths_.push_back(address.path());
      reach_.Add(address, listening, /*tls=*/!daemon_.options.tls.cert.empty());
      doors_.push_back(builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          address.is_unix() ? grpc::InsecureServerCredentials() : tls));
      for (host::Descriptor& socket : listening.sockets) {
        const auto take = [door = doors_.back().get(),
                           from = socket.get()](host::Descriptor given) {
          grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters handed;
          handed.listener_fd = from;
          handed.fd = given.Release();
          door->HandleNewConnection(&handed);
        };
        listeners_.push_back({std::move(socket), take});
      }
    }
    return absl::OkStatus();
  }

  service::Daemon& daemon_;
  const std::unique_ptr<DispatchService> dispatch_ = DispatchService::Make(daemon_);
  InferenceService inference_;
  const std::unique_ptr<Health> health_ = Health::Make();
  std::deque<Queue> queues_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor>> doors_;
  std::vector<service::Acceptor::Listener> listeners_;  // Until the acceptor has them.
  std::optional<service::Acceptor> acceptor_;
  std::vector<std::thread> threads_;
  std::vector<std::string> addresses_;
  host::Reach reach_;
  std::vector<std::string> paths_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Listen(absl::Span<const host::Address> addresses,
                                                       const inference::Service& protocol) {
  auto server = std::make_unique<GrpcServer>(protocol);
  OPMUX_RETURN_IF_ERROR(server->Start(addresses));
  return server;
}

}  // namespace opmux::rpc
