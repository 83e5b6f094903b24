#include "server/rpc/server.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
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
#include "server/host/process.h"
#include "server/rpc/credentials.h"
#include "server/rpc/dispatch/service.h"
#include "server/rpc/entrance.h"
#include "server/rpc/health.h"
#include "server/rpc/inference/service.h"
#include "server/rpc/probe_server.h"
#include "server/rpc/reflection.h"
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

void Configure(grpc::ServerBuilder& builder, const service::Options& options,
               const Crowding::Limits& limits) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_message));
  builder.SetMaxSendMessageSize(-1);  // Exchange checks, with a better message.
  // A peer that never finishes its handshake takes up one of the connections.
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
  if (options.max_connection_age) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               Milliseconds(*options.max_connection_age));
  }
  // The last resort, for what the inflow does not watch. Beyond it gRPC cancels calls at random. It
  // counts the requests that wait within the budget too.
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(limits.budget + limits.slack() + limits.max_message));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 256);
  // It also inflates a compressed message before it checks the size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // A client that has frozen or vanished is dropped, and its tensors and unsent replies freed.
  const int keepalive = Milliseconds(options.keepalive);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, keepalive);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, keepalive);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
}

gpr_timespec EndOfWait(const Queue& queue) {
  if (queue.polling) return gpr_inf_past(GPR_CLOCK_MONOTONIC);
  if (queue.inflow.idle()) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_millis(Milliseconds(queue.inflow.interval()), GPR_TIMESPAN));
}

// While the batcher gathers, the thread looks for events without blocking: finding none is what
// tells the batcher that no more calls are ready.
void ServeQueue(Queue& queue, Engine& engine) {
  pthread_setname_np(pthread_self(), "opmux-network");
  while (true) {
    void* tag = nullptr;
    bool ok = false;
    const auto status = queue.events->AsyncNext(&tag, &ok, EndOfWait(queue));
    if (status == grpc::CompletionQueue::SHUTDOWN) return;
    const bool more_ready = status == grpc::CompletionQueue::GOT_EVENT;
    if (more_ready) Call::Deliver(tag, ok);
    if (queue.polling) queue.polling = engine.Poll(more_ready);
    if (!queue.inflow.idle()) queue.inflow.Look(Clock::now());
  }
}

class GrpcServer final : public Server {
 public:
  explicit GrpcServer(const inference::Service& protocol)
      : daemon_(protocol.daemon()), inference_(methods_, protocol) {}

  absl::Status Start(absl::Span<const host::Address> addresses) {
    RedirectLibraryLogs();
    // Debian's Abseil has this debugging aid on, and each of gRPC's locks pays for it.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    grpc::ServerBuilder builder;
    Configure(builder, daemon_.options, crowding_.limits());
    OPMUX_RETURN_IF_ERROR(AddListeners(addresses, builder));
    builder.RegisterService(&methods_);
    for (int i = 0; i < daemon_.options.network_threads; ++i) {
      queues_.emplace_back(builder.AddCompletionQueue(), traffic_, crowding_);
    }
    server_ = builder.BuildAndStart();
    if (server_ == nullptr || !probes_.Start()) {
      return absl::InternalError("gRPC did not start; --log_level=debug shows why");
    }
    for (Queue& queue : queues_) {
      dispatch_.Serve(queue);
      inference_.Serve(queue);
      health_.Serve(queue);
      reflection_.Serve(queue);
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

  void Serve() override { acceptor_.emplace(std::move(listeners_), &daemon_.connections); }

  void StopServing() override {
    health_.StopServing();
    inference_.StopServing();
    dispatch_.EndStreams();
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
      const auto credentials = address.is_unix() ? grpc::InsecureServerCredentials() : tls;
      const Entrance* for_calls = &entrances_.emplace_back(builder, credentials);
      const Entrance* for_probes = &entrances_.emplace_back(probes_.builder(), credentials);
      for (host::Descriptor& socket : listening.sockets) {
        const auto take = [=, this, from = socket.get()](host::Descriptor given, bool only_probes) {
          only_probes ? probes_.Wake() : traffic_.Add(given.get());
          (only_probes ? for_probes : for_calls)->Take(from, std::move(given));
        };
        listeners_.push_back({std::move(socket), take});
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<absl::Cord> AnswerProbe(absl::string_view path) {
    const auto is = [path](absl::string_view service, absl::string_view method) {
      return path == absl::StrCat("/", service, "/", method);
    };
    if (is(Health::kName, "Check")) return health_.Report();
    if (is(InferenceService::kName, "ServerLive")) return InferenceService::Live();
    if (is(InferenceService::kName, "ServerReady")) return inference_.Ready();
    return service::ConnectionCap::Refusal();
  }

  service::Daemon& daemon_;
  Methods methods_;
  DispatchService dispatch_{methods_, daemon_};
  InferenceService inference_;
  Health health_{methods_};
  const Reflection reflection_{methods_};
  TrafficTable traffic_;
  Crowding crowding_{{daemon_.engine.memory_budget(), daemon_.options.max_message},
                     host::PrivateResidentBytes,
                     [this] { daemon_.engine.ReleaseIdleMemory(); }};
  std::deque<Queue> queues_;
  std::unique_ptr<grpc::Server> server_;
  ProbeServer probes_{std::bind_front(&GrpcServer::AnswerProbe, this)};
  std::deque<Entrance> entrances_;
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
