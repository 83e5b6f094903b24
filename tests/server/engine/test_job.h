// A request whose batch comes from a builder, and whose outcome a test can wait for.
#pragma once

#include <future>
#include <thread>

#include "server/engine/engine.h"
#include "tests/support/batch_builder.h"

namespace opmux::test {

class TestJob final : public Decoder, public Responder {
 public:
  explicit TestJob(BatchBuilder builder = {}) : builder_(std::move(builder)) {}

  bool answered() const { return outcome_.wait_for(Duration()) == std::future_status::ready; }
  const absl::StatusOr<Outcome>& outcome() const { return outcome_.get(); }
  Real value() const { return Values::Unpack(outcome().value().results.at(0).tensor).values.at(0); }
  uint32_t group_size() const { return outcome().value().steps.at(0).group_size; }

  int64_t encoded_size = 100;
  std::thread::id decoder;
  Engine::JobHandle job;

 private:
  int64_t size() const override { return encoded_size; }
  RequestFlags Peek() const override { return {.priority = builder_.batch.priority}; }
  absl::StatusOr<Request> Decode(Context& /*context*/) override {
    decoder = std::this_thread::get_id();
    return BatchRequest{std::make_shared<Batch>(builder_.batch)};
  }

  absl::StatusOr<double> ReplyBytes(const Batch& /*batch*/, const Plan& /*plan*/) const override {
    return 0;
  }
  absl::Status Encode(const Outcome& outcome) override {
    encoded_ = outcome;
    return absl::OkStatus();
  }
  void Send(const absl::Status& status) override {
    promise_.set_value(status.ok() ? absl::StatusOr<Outcome>(std::move(encoded_)) : status);
  }

  BatchBuilder builder_;
  Outcome encoded_;
  std::promise<absl::StatusOr<Outcome>> promise_;  // Throws if it is set twice.
  std::shared_future<absl::StatusOr<Outcome>> outcome_ = promise_.get_future();
};

using JobPtr = std::shared_ptr<TestJob>;

}  // namespace opmux::test
