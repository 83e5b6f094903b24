// What the two codecs share about a tensor and its elements.
#pragma once

#include "server/inference/codec.h"

namespace opmux::inference {

// The parameter of a reply that has the full version that answered, such as "3.0.1".
inline constexpr const char* kVersionParameter = "opmux_version";

absl::StatusOr<TensorType> ParseType(absl::string_view datatype, ShapeView shape);

// Refuses the parameters of a tensor that ask for an extension that opmux lacks.
absl::Status CheckParameter(absl::string_view name);

// `where` names what holds that many bytes or elements.
absl::Status CheckBytes(const TensorType& type, uint64_t bytes, absl::string_view where);
absl::Status CheckElements(const TensorType& type, int64_t elements, absl::string_view where);

// Charges the budget, and gives the tensor an uninitialised buffer.
absl::Status Allocate(Tensor& tensor, Decoder::Context& context);

// For an integer dtype or bool. It refuses a value that does not fit.
absl::Status SetInteger(const Tensor& tensor, int64_t index, int64_t value);

// Up to this size, elements are copied into a reply.
inline constexpr int64_t kLargestCopied = 16 << 10;
void AppendElements(const Tensor& tensor, absl::Cord& reply);

}  // namespace opmux::inference
