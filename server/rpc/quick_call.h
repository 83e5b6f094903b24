// Unary methods that take a small request, and are answered at once on the network thread.
#pragma once

#include "server/rpc/caller.h"

namespace opmux::rpc {

// It outlives its calls.
struct QuickMethod {
  using Answer = std::function<absl::StatusOr<absl::Cord>(const absl::Cord& request)>;
  using AnswerTo = std::function<absl::StatusOr<absl::Cord>(const metrics::Client& caller,
                                                            const absl::Cord& request)>;

  static QuickMethod ForAnyone(const Requester& requester, const Answer& answer);

  // For callers that have the token.
  static QuickMethod ForCallers(const Requester& requester, service::Daemon& daemon,
                                metrics::Method method, const AnswerTo& answer);

  // Waits for calls on `queue`.
  void Serve(Queue& queue) const;

  const Requester& requester;

  // Decides before the request is read.
  std::function<absl::StatusOr<Answer>(const grpc::ServerContext&)> admit;
};

}  // namespace opmux::rpc
