// Serialises the engine's answers. A large tensor is not copied: the reply shares its buffer until
// it has been sent.
#pragma once

#include "absl/strings/cord.h"
#include "server/execute/outcome.h"
#include "server/plan/plan.h"
#include "server/wire/envelope.h"

namespace opmux::wire {

struct ReplySize {
  static ReplySize Of(const Batch& batch, const Plan& plan);

  double least_on_wire = 0;
  double most_memory = 0;  // The most that Encode allocates.
};

// The response that goes with the envelope.
absl::Cord Encode(const Outcome& outcome, Envelope envelope);

// An ExecuteStreamResponse for a batch that failed as a whole.
absl::Cord EncodeStreamError(const absl::Status& status);

// An ExecutePreparedResponse that asks for the whole batch.
absl::Cord EncodeUnknownHandle();

// A StatusDetails message, or nothing if the status has no details.
std::string EncodeDetails(const absl::Status& status);

}  // namespace opmux::wire
