// Checks a serialised request before it is parsed, because parsing can multiply its size: 4 MiB of
// empty tensors become 272 MiB of objects.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "absl/status/statusor.h"

namespace opmux::rpc {

// Returns a bound on the memory that parsing and planning will take. A field that this daemon does
// not know is UNIMPLEMENTED; malformed bytes and overlong lists are INVALID_ARGUMENT.
absl::StatusOr<int64_t> Scan(const grpc::ByteBuffer& bytes,
                             const google::protobuf::Descriptor& type);

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

}  // namespace opmux::rpc
