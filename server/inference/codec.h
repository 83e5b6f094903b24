// One ModelInfer call's request and reply, free of any wire format, and the two formats of them.
#pragma once

#include "absl/strings/cord.h"
#include "server/engine/request.h"

namespace opmux::inference {

struct InferRequest {
  struct Input {
    std::string name;
    Tensor tensor;
  };
  struct Output {
    std::string name;
    bool as_text = false;
  };

  std::string model;
  std::string version;
  std::string id;
  std::vector<Input> inputs;
  std::vector<Output> outputs;  // None means all.
  bool all_as_text = false;     // For that case.
};

// Every result has succeeded, and there is one for each of the request's outputs.
struct InferReply {
  const InferRequest& request;
  Version version;
  absl::Span<const Outcome::Result> results;
};

// For one call. One thread at a time uses it.
class Codec {
 public:
  virtual ~Codec() = default;

  // What stays charged afterwards is the tensors' memory.
  virtual absl::StatusOr<InferRequest> Decode(const absl::Cord& bytes,
                                              Decoder::Context& context) = 0;

  // A large tensor is not copied: the reply shares its buffer until it has been sent.
  virtual absl::Cord Encode(const InferReply& reply) = 0;
};

class ProtobufCodec final : public Codec {
 public:
  absl::StatusOr<InferRequest> Decode(const absl::Cord& bytes, Decoder::Context& context) override;
  absl::Cord Encode(const InferReply& reply) override;
};

// An HTTP body: JSON, which the elements of binary tensors may follow.
class JsonCodec final : public Codec {
 public:
  // The URL names the model. `json_bytes` is absent if all of the body is JSON.
  JsonCodec(std::string model, std::string version, std::optional<uint64_t> json_bytes)
      : model_(std::move(model)), version_(std::move(version)), json_bytes_(json_bytes) {}

  absl::StatusOr<InferRequest> Decode(const absl::Cord& bytes, Decoder::Context& context) override;
  absl::Cord Encode(const InferReply& reply) override;

  // As for the request, once Encode has been called.
  std::optional<uint64_t> reply_json_bytes() const { return reply_json_bytes_; }

 private:
  const std::string model_;
  const std::string version_;
  const std::optional<uint64_t> json_bytes_;
  std::optional<uint64_t> reply_json_bytes_;
};

// {"error": ...}, which is how HTTP clients expect a failure.
absl::Cord ErrorAsJson(const absl::Status& status);

}  // namespace opmux::inference
