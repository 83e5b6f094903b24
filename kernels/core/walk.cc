#include "kernels/core/walk.h"

#include <cstring>

namespace opmux {
namespace {

template <class T>
[[gnu::always_inline]] inline void CopyRun(T* to, int64_t to_stride, const T* from,
                                           int64_t from_stride, int64_t length) {
  constexpr int64_t kWorthACall = 16;
  if (length >= kWorthACall && to_stride == 1) {
    if (from_stride == 1) return static_cast<void>(std::memcpy(to, from, length * sizeof(T)));
    if (from_stride == 0) return static_cast<void>(std::fill_n(to, length, T{*from}));
    if (from_stride == -1)
      return static_cast<void>(std::reverse_copy(from - length + 1, from + 1, to));
  }
  for (int64_t i = 0; i < length; ++i) to[i * to_stride] = from[i * from_stride];
}

}  // namespace

Walk::Walk(ShapeView shape, ShapeView strides) {
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] == 1) continue;
    if (rank_ > 0 && strides[dim] == dims_[rank_ - 1].size * dims_[rank_ - 1].stride) {
      dims_[rank_ - 1].size *= shape[dim];
    } else {
      dims_[rank_++] = {shape[dim], strides[dim]};
    }
  }
  if (rank_ == 0) dims_[rank_++] = {1, 0};
}

void Walk::Gather(std::byte* dense, const std::byte* tensor, int64_t width, int64_t position,
                  int64_t count) const {
  WithWidth(width, [&]<class T>(T) {
    ForEachRun(position, count,
               [to = reinterpret_cast<T*>(dense), from = reinterpret_cast<const T*>(tensor),
                stride = inner().stride](int64_t offset, int64_t done, int64_t length) {
                 CopyRun(to + done, 1, from + offset, stride, length);
               });
  });
}

void Walk::Scatter(std::byte* tensor, const std::byte* dense, int64_t width, int64_t position,
                   int64_t count) const {
  WithWidth(width, [&]<class T>(T) {
    ForEachRun(position, count,
               [to = reinterpret_cast<T*>(tensor), from = reinterpret_cast<const T*>(dense),
                stride = inner().stride](int64_t offset, int64_t done, int64_t length) {
                 CopyRun(to + offset, stride, from + done, 1, length);
               });
  });
}

}  // namespace opmux
