// A batch for a loop. The daemon plans it at its first run, and later runs send a handle in its
// place. Inputs that are not in shared memory keep the elements that they have in the request. If
// the daemon has forgotten the handle, as after a restart or on another replica, the client sends
// the whole batch again.
//
// Thread-safe. Copies share the handle. Each run reads the shared memory afresh.
#pragma once

#include <memory>

#include "opmux/v1/opmux.pb.h"

namespace opmux {
namespace internal {
class PreparedState;
}

class PreparedBatch {
 public:
  explicit PreparedBatch(const v1::ExecuteBatchRequest& request);

 private:
  friend class Client;

  std::shared_ptr<internal::PreparedState> state_;
};

}  // namespace opmux
