// Reads a request's flags without parsing it, and without touching its tensors. A network thread
// needs the priority in order to queue a request that is too large for it to decode.
#pragma once

#include "absl/strings/cord.h"
#include "server/engine/request.h"
#include "server/wire/envelope.h"

namespace opmux::wire {

RequestFlags Peek(const absl::Cord& request, Envelope envelope);

}  // namespace opmux::wire
