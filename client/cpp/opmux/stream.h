// An ExecuteStream call: batches that run in order, and can keep tensors in the daemon. One thread
// may send while another receives. Destroying it cancels what is unanswered and frees the tensors.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "opmux/v1/opmux.pb.h"

namespace opmux {

namespace internal {
class Duplex;
}  // namespace internal

class BatchStream {
 public:
  ~BatchStream();

  // It need not wait for the answer, but blocks once many answers are unread. False if the stream
  // has ended; Receive then says why.
  bool Send(const v1::ExecuteStreamRequest& request);

  // The answer to the oldest batch. An error is that batch's as a whole, unless ended() is now
  // true.
  absl::StatusOr<v1::ExecuteBatchResponse> Receive();

  // Both, when no other batch is unanswered.
  absl::StatusOr<v1::ExecuteBatchResponse> Execute(const v1::ExecuteStreamRequest& request);

  bool ended() const { return !end_.ok(); }

 private:
  friend class Client;

  explicit BatchStream(absl::StatusOr<std::unique_ptr<internal::Duplex>> call);

  std::unique_ptr<internal::Duplex> call_;  // Null if it could not be opened.
  absl::Status end_;
};

}  // namespace opmux
