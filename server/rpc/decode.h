// Turns a parsed request into the engine's Batch.
#pragma once

#include <memory>

#include "opmux/v1/opmux.pb.h"
#include "server/engine/batch.h"

namespace opmux::rpc {

// The batch shares the request's text and bytes.
absl::Status Decode(const std::shared_ptr<const v1::ExecuteBatchRequest>& request, Batch& batch);

}  // namespace opmux::rpc
