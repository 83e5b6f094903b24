// The requests that go to the engine, each of which has its own kind of reply.
#pragma once

#include <cstdint>

namespace opmux::wire {

enum class Envelope : uint8_t {
  kBatch,     // ExecuteBatchRequest
  kStream,    // ExecuteStreamRequest
  kPrepared,  // ExecutePreparedRequest
  kRegister,  // RegisterOpRequest
  kLoad,      // LoadModelRequest
};

}  // namespace opmux::wire
