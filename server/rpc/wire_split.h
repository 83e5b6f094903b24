// Separates a serialised ExecuteBatchRequest into its tensors' `data` and all the rest, without
// parsing it. Two requests with the same rest parse alike but for that data.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <string>

#include "server/engine/batch.h"

namespace opmux::rpc {

// Appends the rest to `signature`, and an aligned copy of each input's data, or null, to `data`.
// False for bytes that only a full parse can judge.
bool Split(const grpc::ByteBuffer& request, std::string& signature, InputData& data);

}  // namespace opmux::rpc
