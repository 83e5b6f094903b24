#include "server/inference/tensor_io.h"

#include "kernels/core/element.h"
#include "server/inference/datatype.h"
#include "server/inference/service.h"

namespace opmux::inference {

absl::StatusOr<TensorType> ParseType(absl::string_view datatype, ShapeView shape) {
  OPMUX_ASSIGN_OR_RETURN(const Dtype dtype, ParseDatatype(datatype));
  OPMUX_RETURN_IF_ERROR(CheckShape(shape));
  return TensorType{dtype, {shape.begin(), shape.end()}};
}

absl::Status CheckParameter(absl::string_view name) {
  if (name != "classification" && name != "shared_memory_region") return absl::OkStatus();
  return NotServed(absl::StrCat("the parameter ", name));
}

absl::Status CheckBytes(const TensorType& type, uint64_t bytes, absl::string_view where) {
  if (bytes == static_cast<uint64_t>(type.bytes())) return absl::OkStatus();
  return Invalid("the shape ", ToString(type.shape), " of ", DatatypeOf(type.dtype), " takes ",
                 type.bytes(), " bytes, but ", where, " has ", bytes);
}

absl::Status CheckElements(const TensorType& type, int64_t elements, absl::string_view where) {
  if (elements == type.elements()) return absl::OkStatus();
  return Invalid("the shape ", ToString(type.shape), " has ", type.elements(), " elements, but ",
                 where, " has ", elements);
}

absl::Status Allocate(Tensor& tensor, Decoder::Context& context) {
  const int64_t bytes = tensor.type.bytes();
  if (bytes == 0) return absl::OkStatus();
  OPMUX_RETURN_IF_ERROR(context.Charge(BufferPool::SizeFor(bytes)));
  tensor.buffer = context.pool().Allocate(bytes);
  if (tensor.buffer == nullptr) throw std::bad_alloc();
  return absl::OkStatus();
}

absl::Status SetInteger(const Tensor& tensor, int64_t index, int64_t value) {
  const Dtype dtype = tensor.type.dtype;
  if (const IntegerRange range = RangeOf(dtype); value < range.lowest || value > range.highest) {
    return Invalid("its element ", index, " is ", value, ", which does not fit ",
                   DatatypeOf(dtype));
  }
  StoreInteger(dtype, value, tensor.buffer.get() + index * SizeOf(dtype));
  return absl::OkStatus();
}

void AppendElements(const Tensor& tensor, absl::Cord& reply) {
  const absl::string_view bytes(reinterpret_cast<const char*>(tensor.buffer.get()),
                                tensor.type.bytes());
  if (std::ssize(bytes) <= kLargestCopied) return reply.Append(bytes);
  reply.Append(absl::MakeCordFromExternal(bytes, [kept = tensor.buffer] {}));
}

}  // namespace opmux::inference
