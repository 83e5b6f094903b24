// Test tensors to and from the wire.
#pragma once

#include "opmux/request.h"
#include "server/wire/dtype.h"
#include "tests/support/values.h"

namespace opmux::test {

inline v1::Tensor ToWire(const Values& values) {
  const Tensor tensor = values.Pack();
  const auto* bytes = reinterpret_cast<const char*>(tensor.buffer.get());
  return MakeRawTensor(wire::ToWire(values.dtype), {values.shape.begin(), values.shape.end()},
                       {bytes, bytes + tensor.type.bytes()});
}

inline Values FromWire(const v1::Tensor& wire) {
  return Values::Unpack({{wire::FromWire(wire.dtype()).value_or(Dtype::kBool),
                          {wire.shape().begin(), wire.shape().end()}},
                         Borrow(wire.data().data())});
}

}  // namespace opmux::test
