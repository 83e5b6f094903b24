// Memory that this process and a daemon on the same host both map, so that tensors in it do not
// travel. The daemon lets go of it when this is destroyed, or the process ends.
//
//   auto memory = opmux::SharedMemory::Create(4096);
//   AddInput(request, "x", MakeSharedTensor(v1::DTYPE_F32, {1024}, memory->Span(0, 4096)));
//   AddOutput(request, "y", memory->Span(0, 4096));  // In place.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "opmux/v1/opmux.pb.h"

namespace opmux {

// OPMUX_MEMORY_SOCKET, or else the socket of this user's daemon at DefaultAddress.
std::string DefaultMemorySocket();

class SharedMemory {
 public:
  // Zeroed. `socket` is the daemon's --memory_socket.
  static absl::StatusOr<SharedMemory> Create(size_t bytes,
                                             const std::string& socket = DefaultMemorySocket());

  SharedMemory(SharedMemory&& other) noexcept;
  SharedMemory& operator=(SharedMemory&& other) noexcept;
  ~SharedMemory();

  size_t size() const;

  // At an offset in bytes.
  template <class T = std::byte>
  T* data(size_t offset = 0) const {
    return reinterpret_cast<T*>(start() + offset);
  }

  v1::SharedSpan Span(size_t offset, size_t bytes) const;

  // Waits until the daemon has stopped writing, and hands the memory over afresh, with its bytes as
  // they are. Call it before reusing an output of a call that failed, timed out or was cancelled,
  // and after the daemon has restarted. Earlier spans are void from then on.
  absl::Status Reattach(std::chrono::milliseconds timeout = std::chrono::seconds(30));

 private:
  struct State;

  SharedMemory();
  std::byte* start() const;

  std::unique_ptr<State> state_;
};

}  // namespace opmux
