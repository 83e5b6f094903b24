#include "server/rpc/dispatch/service.h"

namespace opmux::rpc {

DispatchService::DispatchService(Methods& methods, service::Daemon& daemon) {
  using enum wire::Envelope;
  using enum metrics::Method;
  const auto declare = [&](metrics::Method method) -> const Requester& {
    return methods.Declare(kName, metrics::kMethodNames[static_cast<size_t>(method)]);
  };
  for (const wire::Envelope envelope : {kBatch, kPrepared, kRegister}) {
    const metrics::Method method = service::MethodOf(envelope);
    unary_.emplace_back(declare(method), method, daemon, envelope);
  }
  for (const wire::Envelope envelope : {kStream, kLoad}) {
    streams_.emplace_back(daemon, envelope, declare(service::MethodOf(envelope)));
  }
  for (const metrics::Method method : {kUnregisterOp, kListOps, kGetStats, kResetStats}) {
    quick_.push_back(
        QuickMethod::ForCallers(declare(method), daemon, method,
                                std::bind_front(&service::Daemon::Answer, &daemon, method)));
  }
}

void DispatchService::Serve(Queue& queue) {
  for (const auto& method : unary_) method.Serve(queue);
  for (StreamMethod& method : streams_) method.Serve(queue);
  for (const QuickMethod& method : quick_) method.Serve(queue);
}

void DispatchService::EndStreams() {
  for (StreamMethod& method : streams_) method.EndAll();
}

}  // namespace opmux::rpc
