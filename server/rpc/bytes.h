// Converts between gRPC's buffers and the cords of server/wire. Only short pieces are copied.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "absl/strings/cord.h"

namespace opmux::rpc {

// Empties the buffer.
absl::Cord TakeBytes(grpc::ByteBuffer& buffer);

grpc::ByteBuffer ToBuffer(const absl::Cord& bytes);

}  // namespace opmux::rpc
