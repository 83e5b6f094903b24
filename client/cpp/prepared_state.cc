#include "client/cpp/prepared_state.h"

#include <algorithm>
#include <array>
#include <random>

#include "client/cpp/forks.h"
#include "opmux/prepared_batch.h"

namespace opmux {

PreparedBatch::PreparedBatch(const v1::ExecuteBatchRequest& request)
    : state_(std::make_shared<internal::PreparedState>(request)) {}

namespace internal {

PreparedState::PreparedState(const v1::ExecuteBatchRequest& request)
    : batch_(Bytes::Of(request).body) {
  v1::ExecutePreparedRequest run;
  run.set_priority(request.priority());
  for (const v1::Tensor& input : request.inputs()) {
    if (!input.data().empty()) run.add_data(input.data());
  }
  run_ = Bytes::Of(run).body;
  for (const v1::Output& output : request.outputs()) is_shared_.push_back(output.has_shared());
  shared_outputs_ = std::count(is_shared_.begin(), is_shared_.end(), true);
}

PreparedRun::PreparedRun(std::shared_ptr<PreparedState> state, bool balanced)
    : state_(std::move(state)), balanced_(balanced) {
  {
    const std::lock_guard lock(ForkMutex());
    known_ = state_->known_;
    by_handle_ = known_ != nullptr && state_->whole_runs_ == 0;
    if (state_->whole_runs_ > 0) --state_->whole_runs_;
  }
  if (known_ != nullptr) handle_ = known_->handle;
  if (!by_handle_) ChooseHandle();
}

// A reply leaves out the types of the results in shared memory, and a new plan may change them. So
// such a batch gets a new handle each time. Any other keeps its handle, which all replicas learn.
void PreparedRun::ChooseHandle() {
  if (known_ != nullptr && !state_->writes_shared()) return;
  std::random_device entropy;
  std::array<uint32_t, 4> words;
  std::generate(words.begin(), words.end(), std::ref(entropy));
  handle_.assign(reinterpret_cast<const char*>(words.data()), sizeof words);
}

Bytes PreparedRun::Request() const {
  v1::ExecutePreparedRequest run;
  v1::ExecuteBatchRequest batch;
  by_handle_ ? run.set_handle(handle_) : batch.set_prepare(handle_);
  if (by_handle_) return {state_->run_, run.SerializeAsString()};
  return {state_->batch_, batch.SerializeAsString()};
}

google::protobuf::MessageLite& PreparedRun::reply() {
  if (by_handle_) return reply_;
  return *reply_.mutable_batch();
}

bool PreparedRun::Finish() {
  if (by_handle_ && reply_.has_batch()) return true;
  if (by_handle_) {
    by_handle_ = false;
    ChooseHandle();
    // The batch now goes to the next replica, not to the one that missed. So it is sent whole for a
    // while, until each replica has had its turn. The number of runs varies, so that no number of
    // replicas stays in step with it.
    const std::lock_guard lock(ForkMutex());
    if (balanced_) state_->whole_runs_ = 8 + static_cast<int>(std::random_device()() % 16);
    return false;
  }
  std::shared_ptr<PreparedState::Known> known;
  const v1::ExecuteBatchResponse& response = reply_.batch();
  if (response.prepared()) {
    known = std::make_shared<PreparedState::Known>(PreparedState::Known{handle_});
    const size_t outputs = std::min<size_t>(state_->is_shared_.size(), response.results_size());
    for (size_t i = 0; i < outputs; ++i) {
      if (state_->is_shared_[i])
        known->shared_results.push_back(response.results(static_cast<int>(i)));
    }
  }
  const std::lock_guard lock(ForkMutex());
  if (known != nullptr || !balanced_) state_->known_ = std::move(known);
  return true;
}

void PreparedRun::MoveResponseTo(v1::ExecuteBatchResponse& response) {
  const bool brief = by_handle_ && state_->writes_shared() && FirstError().ok();
  v1::ExecuteBatchResponse& received = *reply_.mutable_batch();
  received.clear_prepared();
  google::protobuf::RepeatedPtrField<v1::Result> others;
  if (brief) others.Swap(received.mutable_results());
  response = std::move(received);
  if (!brief) return;
  auto shared = known_->shared_results.begin();
  auto other = others.begin();
  response.mutable_results()->Reserve(static_cast<int>(state_->is_shared_.size()));
  for (const bool is_shared : state_->is_shared_) {
    if (is_shared && shared != known_->shared_results.end()) *response.add_results() = *shared++;
    if (!is_shared && other != others.end()) *response.add_results() = std::move(*other++);
  }
}

absl::Status PreparedRun::FirstError() const {
  for (const v1::Result& result : reply_.batch().results()) {
    if (!result.has_tensor()) return TensorOf(result).status();
  }
  return absl::OkStatus();
}

}  // namespace internal
}  // namespace opmux
