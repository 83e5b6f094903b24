// Tensors are dense and row-major. What a tensor is (TensorType) is kept apart from where its
// elements are (Buffer), so that planning needs no data and a reshape shares its input's bytes.
#pragma once

#include <cstddef>
#include <memory>

#include "kernels/core/dtype.h"
#include "kernels/core/shape.h"

namespace opmux {

struct TensorType {
  int64_t elements() const { return Elements(shape); }
  int64_t bytes() const { return elements() * SizeOf(dtype); }
  bool operator==(const TensorType&) const = default;

  Dtype dtype = Dtype::kF32;
  Shape shape;
};

// An address, aligned for its elements, and a share in whatever keeps it valid: a pooled
// allocation, a request or a mapping. On a GPU it is a handle that only that device can interpret.
using Buffer = std::shared_ptr<std::byte>;

// A Buffer for memory that outlives every use of it by other means.
inline Buffer Borrow(const void* data) {
  return {Buffer(), static_cast<std::byte*>(const_cast<void*>(data))};
}

struct Tensor {
  TensorType type;
  Buffer buffer;
};

// What a kernel sees of a tensor. It owns nothing, and while planning only a constant has `data`.
struct TensorRef {
  Dtype dtype() const { return type->dtype; }
  const Shape& shape() const { return type->shape; }
  int64_t elements() const { return type->elements(); }

  const TensorType* type;
  std::byte* data;
};

}  // namespace opmux
