// What the runs of a PreparedBatch share, and one such run. A run sends the handle if there is one.
// It sends the whole batch if there is none, or if the daemon turns out not to know it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/cpp/channel.h"
#include "opmux/request.h"

namespace opmux::internal {

// Thread-safe.
class PreparedState {
 public:
  explicit PreparedState(const v1::ExecuteBatchRequest& request);

  bool writes_shared() const { return shared_outputs_ > 0; }
  bool writes_only_shared() const {
    return writes_shared() && shared_outputs_ == is_shared_.size();
  }

 private:
  friend class PreparedRun;

  // The reply that said "prepared". Only its results in shared memory are kept.
  struct Known {
    std::string handle;
    std::vector<v1::Result> shared_results;
  };

  std::shared_ptr<const std::string> batch_;  // The ExecuteBatchRequest, without a handle.
  std::shared_ptr<const std::string> run_;    // The ExecutePreparedRequest, without a handle.
  std::vector<bool> is_shared_;               // By output.
  size_t shared_outputs_ = 0;

  // ForkMutex guards the rest.
  std::shared_ptr<const Known> known_;
  int whole_runs_ = 0;  // How many more runs send the batch, although there is a handle.
};

// One thread at a time uses it.
class PreparedRun {
 public:
  PreparedRun(std::shared_ptr<PreparedState> state, bool balanced);

  // What to send next, and the message that receives its reply.
  Method method() const { return by_handle_ ? Method::kExecutePrepared : Method::kExecuteBatch; }
  Bytes Request() const;
  google::protobuf::MessageLite& reply();

  // After a reply has come. Returns false if another request must be sent.
  bool Finish();

  // Once it has finished: the whole response, or only the first error among the results.
  void MoveResponseTo(v1::ExecuteBatchResponse& response);
  absl::Status FirstError() const;

 private:
  void ChooseHandle();

  const std::shared_ptr<PreparedState> state_;
  std::shared_ptr<const PreparedState::Known> known_;
  const bool balanced_;
  bool by_handle_;
  std::string handle_;
  v1::ExecutePreparedResponse reply_;
};

}  // namespace opmux::internal
