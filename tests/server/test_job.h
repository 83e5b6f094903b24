// A job whose batch comes from a builder, and whose outcome a test can wait for.
#pragma once

#include <future>
#include <thread>

#include "server/engine/job.h"
#include "tests/support/batch_builder.h"

namespace opmux::test {

class TestJob final : public Job {
 public:
  explicit TestJob(BatchBuilder builder) : builder_(std::move(builder)) {}

  bool answered() const { return outcome_.wait_for(Duration()) == std::future_status::ready; }
  const absl::StatusOr<Outcome>& outcome() const { return outcome_.get(); }
  Real value() const { return Values::Unpack(outcome().value().results.at(0).tensor).values.at(0); }
  uint32_t group_size() const { return outcome().value().steps.at(0).group_size; }

  int64_t size = 100;
  std::thread::id decoder;
  StreamState* state = nullptr;  // The stream that it belongs to.

 private:
  int64_t wire_bytes() const override { return size; }
  int GlanceAtPriority() const override { return builder_.batch.priority; }
  absl::Status Decode(const Payload& /*payload*/, const Regions& /*regions*/, Batch& batch,
                      Hold /*hold*/) override {
    decoder = std::this_thread::get_id();
    batch = builder_.batch;
    return absl::OkStatus();
  }
  absl::StatusOr<double> ReplyBytes(const Batch& /*batch*/, const Plan& /*plan*/) const override {
    return 0;
  }
  const StreamState* stream() const override { return state; }
  void Reply(absl::StatusOr<Outcome> outcome) override {
    if (state != nullptr && outcome.ok() && StreamState::Conclude(*outcome)) {
      state->Commit(planned()->batch, planned()->plan, *outcome, lasting());
    }
    promise_.set_value(std::move(outcome));
  }

  BatchBuilder builder_;
  std::promise<absl::StatusOr<Outcome>> promise_;  // Throws if it is set twice.
  std::shared_future<absl::StatusOr<Outcome>> outcome_ = promise_.get_future();
};

using JobPtr = std::shared_ptr<TestJob>;

}  // namespace opmux::test
