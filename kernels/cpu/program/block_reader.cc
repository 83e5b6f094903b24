#include "kernels/cpu/program/block_reader.h"

#include <limits>

namespace opmux::cpu {
namespace {

// A pattern of up to one block, and a block more so that a read may start anywhere in it.
constexpr int64_t Capacity(int64_t block) { return 2 * block + kGranule; }

}  // namespace

BlockReader::BlockReader(const Loops& loops, const Source& source, int64_t block, Scratch& scratch)
    : source_(&source),
      widen_(loops.widen[source.dtype]),
      width_(SizeOf(source.dtype)),
      block_(block),
      direct_(source.dense() && widen_ == nullptr),
      stored_(scratch.Take(Capacity(block) * width_)),
      widened_(scratch.Take(widen_ == nullptr ? 0 : Capacity(block) * 4)) {
  const absl::Span<const Walk::Dim> dims = source.walk.dims();
  int64_t period = dims[0].size;
  for (size_t dim = 1; dim < dims.size() && period <= block; period *= dims[dim++].size) {
    if (dims[dim].stride != 0) continue;
    const bool outermost = dim + 1 == dims.size();
    if (!outermost && period * dims[dim].size < 4 * block) continue;
    period_ = period;
    stretch_ = outermost ? std::numeric_limits<int64_t>::max() : period * dims[dim].size;
    break;
  }
}

const std::byte* BlockReader::ReadIndirectly(int64_t position, int64_t count) {
  if (period_ > 0) {
    const int64_t start = position - position % stretch_;
    if (position + count - start > stretch_) {
      kept_ = nullptr;
      return Stage(position, count);
    }
    if (kept_ == nullptr || start != kept_offset_)
      kept_ = Stage(kept_offset_ = start, period_ + block_);
    return kept_ + position % period_ * SizeOf(ComputeDtype(source_->dtype));
  }
  const Walk& walk = source_->walk;
  if (walk.InOneRun(position, count)) {
    const int64_t offset = walk.Offset(position);
    if (walk.inner().stride == 0) {
      if (kept_ == nullptr || offset != kept_offset_ || count > kept_count_) {
        kept_ = Stage(position, count);
        kept_offset_ = offset;
        kept_count_ = count;
      }
      return kept_;
    }
    const int64_t padded = RoundUp(count, kGranule);
    if (walk.inner().stride == 1 && source_->data != nullptr &&
        offset + padded <= source_->elements) {
      return Widen(source_->data + offset * width_, padded);
    }
  }
  kept_ = nullptr;
  return Stage(position, count);
}

const std::byte* BlockReader::Stage(int64_t position, int64_t count) {
  const Walk& walk = source_->walk;
  const int64_t padded = RoundUp(count, kGranule);
  if (source_->data != nullptr) walk.Gather(stored_, source_->data, width_, position, count);
  WithWidth(width_, [&]<class T>(T) {
    T* to = reinterpret_cast<T*>(stored_);
    if (source_->data == nullptr) {
      const auto step = static_cast<T>(walk.inner().stride);
      walk.ForEachRun(position, count, [to, step](int64_t offset, int64_t done, int64_t length) {
        auto value = static_cast<T>(offset);
        for (int64_t i = 0; i < length; ++i, value += step) to[done + i] = value;
      });
    }
    // Not zeros, which would fail an integer division.
    std::fill(to + count, to + padded, T{to[count - 1]});
  });
  return Widen(stored_, padded);
}

const std::byte* BlockReader::Widen(const std::byte* stored, int64_t count) {
  if (widen_ == nullptr) return stored;
  widen_(widened_, stored, nullptr, nullptr, count);
  return widened_;
}

}  // namespace opmux::cpu
