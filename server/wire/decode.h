// From parsed messages to what the engine takes. The results borrow the messages' text.
#pragma once

#include "opmux/v1/opmux.pb.h"
#include "server/engine/request.h"

namespace opmux::wire {

// With an empty `payload`, the message holds its inputs' elements itself.
absl::Status Decode(const v1::ExecuteBatchRequest& message, const Payload& payload,
                    const Regions& regions, Batch& batch);

absl::StatusOr<Definition> Decode(const v1::OpDefinition& message, const Regions& regions);

// These requests share their messages.
absl::StatusOr<LoadRequest> Decode(const std::shared_ptr<const v1::LoadModelRequest>& message,
                                   const Regions& regions);
PreparedRequest Decode(const std::shared_ptr<const v1::ExecutePreparedRequest>& message);

}  // namespace opmux::wire
