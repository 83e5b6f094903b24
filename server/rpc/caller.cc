#include "server/rpc/caller.h"

#include "absl/strings/strip.h"

namespace opmux::rpc {
namespace {

std::optional<absl::string_view> Metadata(const grpc::ServerContext& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return std::nullopt;
  return absl::string_view(found->second.data(), found->second.size());
}

// The Python client's user agent is "opmux (NAME)", and then what gRPC adds.
std::optional<absl::string_view> NameOf(const grpc::ServerContext& context) {
  if (const auto name = Metadata(context, "opmux-client")) return name;
  absl::string_view agent = Metadata(context, "user-agent").value_or("");
  if (!absl::ConsumePrefix(&agent, "opmux (")) return std::nullopt;
  return agent.substr(0, agent.rfind(") grpc-"));
}

}  // namespace

absl::StatusOr<std::shared_ptr<metrics::Client>> Admit(service::Daemon& daemon,
                                                       const grpc::ServerContext& context,
                                                       metrics::Method method) {
  if (absl::Status status = daemon.token.CheckAuthorization(Metadata(context, "authorization"));
      !status.ok()) {
    return daemon.Refuse(method, metrics::Client{context.peer()}, std::move(status));
  }
  const std::optional<absl::string_view> name = NameOf(context);
  return name ? daemon.engine.clients().Named(*name)
              : daemon.engine.clients().Named(context.peer());
}

void StartEngineCall(service::EngineCall& call, Caller caller, absl::Cord request,
                     const grpc::ServerContext& context, Queue& queue) {
  if (const auto deadline = context.deadline(); deadline != decltype(deadline)::max()) {
    const Time now = Clock::now();
    const Duration left = deadline - std::chrono::system_clock::now();
    caller.deadline = now + std::min(left, Time::max() - now);
  }
  queue.lone_batches = queue.polling || queue.unsent > 1 ? 0 : queue.lone_batches + 1;
  // Looking for further calls takes a system call, which a lone client need seldom pay for.
  queue.polling = queue.lone_batches < 16 || queue.lone_batches % 8 == 0;
  call.Start(std::move(caller), std::move(request),
             queue.polling ? Submitter::kPolling : Submitter::kWaiting);
}

}  // namespace opmux::rpc
