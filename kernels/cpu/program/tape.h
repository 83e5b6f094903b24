// An elementwise computation as the CPU runs it: a list of Loops over slots, each slot a block of
// elements. Built on one thread; after Finish it is immutable and may be shared.
#pragma once

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "kernels/cpu/loops.h"

namespace opmux::cpu {

class Tape {
 public:
  struct Value {
    int slot;
    Dtype dtype;
  };
  struct Instruction {
    Loop loop;
    const char* failure;
    int out;
    std::array<int, 3> in;  // Unused operands repeat the first.
  };
  struct Slot {
    int width;  // Of an element, in bytes.
    // A narrow result is rounded only when an instruction reads it, because storing rounds anyway.
    // This is the slot that then holds it, or -1, and the dtype that it was rounded to.
    int rounded = -1;
    Dtype rounded_to = Dtype::kF32;
    int buffer = -1;  // Which block buffer it uses. An input has none.
  };

  explicit Tape(const Loops& loops) : loops_(&loops) {}

  Value Input(Dtype dtype);

  // `dtype` selects the body's loop.
  Value Apply(const Body& body, Dtype dtype, Dtype result, absl::Span<const Value> operands);
  Value Cast(Value value, Dtype dtype);

  // Adds an output, in its dtype's storage format.
  void Store(Value value);

  // Adds an output that stays in its compute dtype and may be an input itself.
  void Expose(Value value) { outputs_.push_back(Rounded(value)); }

  // Gives out block buffers, reusing each after its value's last use.
  void Finish();

  const Loops& loops() const { return *loops_; }
  absl::Span<const Instruction> instructions() const { return instructions_; }
  absl::Span<const Slot> slots() const { return slots_; }
  absl::Span<const int> inputs() const { return inputs_; }
  absl::Span<const int> outputs() const { return outputs_; }
  int buffers() const { return buffers_; }
  int widest() const { return widest_; }

 private:
  int NewSlot(int64_t width);
  int Emit(Loop loop, int64_t width, int in);
  int Rounded(Value value);

  const Loops* loops_;
  absl::InlinedVector<Instruction, 8> instructions_;
  absl::InlinedVector<Slot, 12> slots_;
  absl::InlinedVector<int, 4> inputs_;
  absl::InlinedVector<int, 4> outputs_;
  int buffers_ = 0;
  int widest_ = 4;
};

}  // namespace opmux::cpu
