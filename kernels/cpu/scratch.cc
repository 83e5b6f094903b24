#include "kernels/cpu/scratch.h"

#include <array>
#include <vector>

namespace opmux::cpu {

Scratch Scratch::OfThread(int64_t bytes) {
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };
  thread_local std::vector<Line> lines;
  const size_t needed = CeilDiv(bytes, sizeof(Line));
  if (lines.size() < needed) lines = std::vector<Line>(needed);
  return Scratch(reinterpret_cast<std::byte*>(lines.data()));
}

}  // namespace opmux::cpu
