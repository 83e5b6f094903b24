// Serialises the engine's answers. A large tensor is not copied: the reply shares its buffer until
// it has been sent.
#pragma once

#include "absl/strings/cord.h"
#include "server/execute/outcome.h"
#include "server/models/model_upload.h"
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

// A LoadModelResponse, which asks for pieces that fit a message of `max_message` bytes.
absl::Cord Encode(const UploadProgress& progress, int64_t max_message);

// An ExecuteStreamResponse for a batch that failed as a whole. It is also a LoadModelResponse.
absl::Cord EncodeStreamError(const absl::Status& status);

// An ExecutePreparedResponse that asks for the whole batch.
absl::Cord EncodeUnknownHandle();

// A StatusDetails message, or nothing if the status has no details.
std::string EncodeDetails(const absl::Status& status);

}  // namespace opmux::wire
