// Checks a serialised request before it is parsed, because parsing can multiply its size: 4 MiB of
// empty tensors become 272 MiB of objects.
#pragma once

#include <google/protobuf/message.h>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

namespace opmux::wire {

// Returns a bound on the memory that parsing and planning will take. A field that this daemon does
// not know is UNIMPLEMENTED; malformed bytes and overlong lists are INVALID_ARGUMENT.
absl::StatusOr<int64_t> Scan(const absl::Cord& bytes, const google::protobuf::Descriptor& type);

absl::Status Parse(const absl::Cord& bytes, google::protobuf::Message& message);

// Scans and parses a request that has no reason to be large, and so needs no memory budget.
inline constexpr size_t kSmallMessageBytes = 16 << 10;
absl::Status ParseSmall(const absl::Cord& bytes, google::protobuf::Message& message);

}  // namespace opmux::wire
