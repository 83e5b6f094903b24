// Writes the protocol's JSON. As in Triton, NaN and the infinities are written bare.
#pragma once

#include <google/protobuf/message.h>

#include "absl/strings/cord.h"

namespace opmux::inference {

// Unlike protobuf's own JSON, it writes 64-bit integers as numbers. It leaves out only the fields
// that are absent messages.
absl::Cord ToJson(const google::protobuf::Message& message);

// The value of one field.
absl::Cord ToJson(const google::protobuf::Message& message,
                  const google::protobuf::FieldDescriptor& field);

}  // namespace opmux::inference
