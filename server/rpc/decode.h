// From parsed messages to what the engine takes. The results borrow the messages' text.
#pragma once

#include "opmux/v1/opmux.pb.h"
#include "server/engine/regions.h"

namespace opmux::rpc {

// With an empty `payload`, the request holds its inputs' elements itself.
absl::Status Decode(const v1::ExecuteBatchRequest& request, const Payload& payload,
                    const Regions& regions, Batch& batch);

absl::StatusOr<Definition> Decode(const v1::OpDefinition& wire, const Regions& regions);

}  // namespace opmux::rpc
