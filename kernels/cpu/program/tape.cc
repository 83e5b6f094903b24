#include "kernels/cpu/program/tape.h"

#include <algorithm>

namespace opmux::cpu {

int Tape::NewSlot(int64_t width) {
  slots_.push_back({static_cast<int>(width)});
  widest_ = std::max(widest_, slots_.back().width);
  return static_cast<int>(slots_.size()) - 1;
}

int Tape::Emit(Loop loop, int64_t width, int in) {
  instructions_.push_back({loop, "", NewSlot(width), {in, in, in}});
  return instructions_.back().out;
}

int Tape::Rounded(Value value) {
  const Loop round = loops_->round[value.dtype];
  if (round == nullptr) return value.slot;
  if (slots_[value.slot].rounded < 0 || slots_[value.slot].rounded_to != value.dtype) {
    const int rounded = Emit(round, 4, value.slot);
    slots_[value.slot].rounded = rounded;
    slots_[value.slot].rounded_to = value.dtype;
  }
  return slots_[value.slot].rounded;
}

Tape::Value Tape::Input(Dtype dtype) {
  const int slot = NewSlot(SizeOf(ComputeDtype(dtype)));
  slots_[slot].rounded = slot;
  slots_[slot].rounded_to = dtype;
  inputs_.push_back(slot);
  return {slot, dtype};
}

Tape::Value Tape::Apply(const Body& body, Dtype dtype, Dtype result,
                        absl::Span<const Value> operands) {
  std::array<int, 3> in = {};
  for (size_t i = 0; i < in.size(); ++i) in[i] = i < operands.size() ? Rounded(operands[i]) : in[0];
  const int out = NewSlot(SizeOf(ComputeDtype(result)));
  instructions_.push_back({body.loops[ComputeDtype(dtype)], body.failure, out, in});
  return {out, result};
}

Tape::Value Tape::Cast(Value value, Dtype dtype) {
  if (value.dtype == dtype) return value;
  const Dtype from = ComputeDtype(value.dtype);
  const Dtype to = ComputeDtype(dtype);
  // A narrow integer is exact in f32, so it needs no care against rounding twice.
  const bool exact = from != value.dtype && kHalves.contains(dtype);
  const Loop loop = loops_->convert[from][exact ? to : dtype];
  const int in = Rounded(value);
  return {loop == nullptr ? in : Emit(loop, SizeOf(to), in), dtype};
}

void Tape::Store(Value value) {
  int slot = value.slot;
  if (const Loop narrow = loops_->narrow[value.dtype]) {
    slot = Emit(narrow, SizeOf(value.dtype), slot);
  } else if (std::ranges::count(inputs_, slot) + std::ranges::count(outputs_, slot) > 0) {
    slot = Emit(loops_->bodies.at("copy").loops[value.dtype], SizeOf(value.dtype), slot);
  }
  outputs_.push_back(slot);
}

void Tape::Finish() {
  const size_t end = instructions_.size();
  absl::InlinedVector<size_t, 12> last_use(slots_.size(), end);
  for (size_t i = 0; i < end; ++i) {
    for (const int in : instructions_[i].in) last_use[in] = i;
  }
  for (const int slot : inputs_) last_use[slot] = end;
  for (const int slot : outputs_) last_use[slot] = end;

  absl::InlinedVector<int, 8> free;
  for (size_t i = 0; i < end; ++i) {
    Slot& out = slots_[instructions_[i].out];
    const auto release = [&](bool same_width) {
      for (const int in : instructions_[i].in) {
        if (last_use[in] != i || (slots_[in].width == out.width) != same_width) continue;
        free.push_back(slots_[in].buffer);
        last_use[in] = end;
      }
    };
    release(true);  // A loop may run in place only between equal widths.
    if (free.empty()) free.push_back(buffers_++);
    out.buffer = free.back();
    free.pop_back();
    release(false);
  }
}

}  // namespace opmux::cpu
