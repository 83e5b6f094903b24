#include "kernels/cpu/loops.h"

#include <mutex>

namespace opmux::cpu {

const Loops& Loops::For(Target target) {
  struct Entry {
    std::once_flag once;
    Loops loops;
  };
  static auto& entries = *new std::array<Entry, static_cast<size_t>(Target::kAvx512) + 1>();
  Entry& entry = entries[static_cast<size_t>(target)];
  // Even the code that fills a table uses its instruction set, so only the one asked for is built.
  std::call_once(entry.once, [&] {
    for (const auto add :
         {AddMathLoops, AddActivationLoops, AddArithmeticLoops, AddConvertLoops, AddFoldLoops,
          AddRowLoops, AddMoveLoops, AddPixelLoops, AddProductLoops, AddIntegerLoops}) {
      add(target, entry.loops);
    }
  });
  return entry.loops;
}

}  // namespace opmux::cpu
