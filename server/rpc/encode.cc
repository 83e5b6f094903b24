#include "server/rpc/encode.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstring>

#include "kernels/core/element.h"
#include "server/rpc/wire_dtype.h"

namespace opmux::rpc {
namespace {

using google::protobuf::io::CodedOutputStream;

// A slice of its own costs more than copying this much.
constexpr int64_t kLargestCopied = 16 << 10;

constexpr size_t kMostVarintBytes = 10;

size_t FieldSize(size_t length) { return 1 + CodedOutputStream::VarintSize64(length) + length; }

// Writes into room that is known to suffice. Its fields have numbers below 16, so tags are one
// byte.
struct Cursor {
  void Varint(uint64_t value) { next = CodedOutputStream::WriteVarint64ToArray(value, next); }

  // Begins a length-delimited field.
  void Header(int field, size_t length) {
    Varint(field << 3 | 2);
    Varint(length);
  }

  void Copy(absl::string_view bytes) { next = std::copy(bytes.begin(), bytes.end(), next); }

  uint8_t* next;
};

class SliceWriter {
 public:
  // Calls `write` with a cursor that has room for `most` bytes.
  template <class Function>
  void Write(size_t most, Function write) {
    Cursor cursor = {Room(most)};
    write(cursor);
    next_ = cursor.next;
  }

  void Header(int field, size_t length) {
    Write(1 + kMostVarintBytes, [&](Cursor& at) { at.Header(field, length); });
  }

  void Copy(absl::string_view bytes) {
    Write(bytes.size(), [&](Cursor& at) { at.Copy(bytes); });
  }
  void Copy(const google::protobuf::MessageLite& message) {
    next_ = message.SerializeWithCachedSizesToArray(Room(message.ByteSizeLong()));
  }

  void Share(const Buffer& buffer, size_t length) {
    Flush();
    slices_.emplace_back(
        buffer.get(), length, [](void* owner) { delete static_cast<Buffer*>(owner); },
        new Buffer(buffer));
  }

  // Makes all so far the contents of a field.
  void Wrap(int field) {
    Flush();
    size_t length = 0;
    for (const grpc::Slice& slice : slices_) length += slice.size();
    const size_t contents = slices_.size();
    Header(field, length);
    Flush();
    std::rotate(slices_.begin(), slices_.begin() + contents, slices_.end());
  }

  grpc::ByteBuffer Finish() && {
    Flush();
    return {slices_.data(), slices_.size()};
  }

 private:
  uint8_t* Room(size_t bytes) {
    if (static_cast<size_t>(chunk_.end() - next_) < bytes) [[unlikely]]
      NextChunk(bytes);
    return next_;
  }

  void NextChunk(size_t bytes) {
    Flush();
    chunk_ = grpc::Slice(std::max(bytes, std::min<size_t>(2 * chunk_.size(), 256 << 10)));
    next_ = const_cast<uint8_t*>(chunk_.begin());
    flushed_ = 0;
  }

  void Flush() {
    const size_t written = next_ - chunk_.begin();
    if (written > flushed_)
      slices_.push_back(chunk_.sub(std::exchange(flushed_, written), written));
  }

  grpc::Slice chunk_ = grpc::Slice(2048);
  uint8_t* next_ = const_cast<uint8_t*>(chunk_.begin());
  size_t flushed_ = 0;
  absl::InlinedVector<grpc::Slice, 1> slices_;
};

// The `floats` or `ints` field.
std::string SpellOut(const Tensor& tensor) {
  const Dtype dtype = tensor.type.dtype;
  const auto count = static_cast<int>(tensor.type.elements());
  const bool floats = kFloats.contains(dtype);
  v1::Tensor wire;
  floats ? wire.mutable_floats()->Reserve(count) : wire.mutable_ints()->Reserve(count);
  for (int i = 0; i < count; ++i) {
    const std::byte* element = tensor.buffer.get() + i * SizeOf(dtype);
    floats ? wire.add_floats(LoadDouble(dtype, element))
           : wire.add_ints(LoadInteger(dtype, element));
  }
  return wire.SerializeAsString();
}

void WriteTensor(const Outcome::Result& result, bool readable, SliceWriter& out) {
  const Tensor& tensor = result.tensor;
  const bool here = result.destination == Destination::kReply;
  const std::string numbers = here && readable ? SpellOut(tensor) : "";
  const size_t bytes = here && !readable ? tensor.type.bytes() : 0;
  size_t shape_size = 0;
  for (const int64_t size : tensor.type.shape) shape_size += CodedOutputStream::VarintSize64(size);
  constexpr size_t kDtypeSize = 2;
  const size_t name_size = FieldSize(result.name.size());
  const size_t tensor_size = name_size + kDtypeSize + FieldSize(shape_size) +
                             (bytes > 0 ? FieldSize(bytes) : numbers.size());

  // Three more headers and the dtype take less than four varints do.
  out.Write(2 * name_size + shape_size + 4 * kMostVarintBytes, [&](Cursor& at) {
    at.Header(v1::ExecuteBatchResponse::kResultsFieldNumber, name_size + FieldSize(tensor_size));
    at.Header(v1::Result::kNameFieldNumber, result.name.size());
    at.Copy(result.name);
    at.Header(v1::Result::kTensorFieldNumber, tensor_size);
    at.Header(v1::Tensor::kNameFieldNumber, result.name.size());
    at.Copy(result.name);
    at.Varint(v1::Tensor::kDtypeFieldNumber << 3);
    at.Varint(ToWire(tensor.type.dtype));
    at.Header(v1::Tensor::kShapeFieldNumber, shape_size);
    for (const int64_t size : tensor.type.shape) at.Varint(size);
  });
  if (bytes == 0) return out.Copy(numbers);
  out.Header(v1::Tensor::kDataFieldNumber, bytes);
  if (bytes > kLargestCopied) return out.Share(tensor.buffer, bytes);
  out.Copy({reinterpret_cast<const char*>(tensor.buffer.get()), bytes});
}

void SetError(const Fault& fault, v1::Error& error) {
  error.set_code(fault.status.raw_code());
  error.set_message(std::string(fault.status.message()));
  if (fault.op_index) error.set_op_index(*fault.op_index);
}

void WriteError(const Outcome::Result& result, SliceWriter& out) {
  v1::Result wire;
  wire.set_name(std::string(result.name));
  SetError(result.fault, *wire.mutable_error());
  out.Header(v1::ExecuteBatchResponse::kResultsFieldNumber, wire.ByteSizeLong());
  out.Copy(wire);
}

void WriteNotes(const Outcome& outcome, SliceWriter& out) {
  v1::ExecuteBatchResponse notes;
  for (const Outcome::Step& step : outcome.steps) {
    v1::Step& wire = *notes.add_steps();
    wire.mutable_op_indexes()->Add(step.op_indexes.begin(), step.op_indexes.end());
    wire.mutable_ops()->Add(step.ops.begin(), step.ops.end());
    wire.set_device(std::string(step.device));
    wire.set_strategy(std::string(Name(step.strategy)));
    wire.set_approximate(step.approximate);
    wire.set_group_size(step.group_size);
    wire.set_queue_seconds(step.queue_seconds);
    wire.set_run_seconds(step.run_seconds);
  }
  notes.mutable_warnings()->Add(outcome.warnings.begin(), outcome.warnings.end());
  for (const auto& [name, version] : outcome.versions) (*notes.mutable_versions())[name] = version;
  out.Copy(notes);
}

}  // namespace

ReplySize ReplySize::Of(const Plan& plan, bool readable, bool explain) {
  // What is copied lies in chunks that double in size, and may leave their ends unused.
  constexpr double kCopies = 3;
  constexpr double kPerEntry = 512;
  ReplySize size = {.most_memory = explain ? kPerEntry * plan.ops : 0};
  for (const Graph::Output& output : plan.graph.outputs) {
    size.most_memory += kPerEntry + kCopies * 2 * static_cast<double>(output.name.size());
    if (output.fault != kNone) {
      const absl::string_view message = plan.graph.faults[output.fault].status.message();
      size.most_memory += (kCopies + 1) * static_cast<double>(message.size());
    }
    if (output.fault != kNone || output.destination != Destination::kReply) continue;
    const Graph::Value& value = plan.graph.values[output.value];
    const auto elements = static_cast<double>(value.type.elements());
    const auto bytes = static_cast<double>(value.type.bytes());
    if (readable) {
      size.least_on_wire += elements * (kFloats.contains(value.type.dtype) ? 8 : 1);
      size.most_memory += elements * (8 + kCopies * 10);
    } else {
      size.least_on_wire += bytes;
      size.most_memory += bytes <= kLargestCopied ? kCopies * bytes : 0;
    }
  }
  return size;
}

grpc::ByteBuffer Encode(const Outcome& outcome, bool readable, Envelope envelope) {
  SliceWriter out;
  for (const Outcome::Result& result : outcome.results) {
    result.fault.status.ok() ? WriteTensor(result, readable, out) : WriteError(result, out);
  }
  if (!outcome.steps.empty() || !outcome.warnings.empty() || !outcome.versions.empty()) {
    WriteNotes(outcome, out);
  }
  if (envelope == Envelope::kStream) out.Wrap(v1::ExecuteStreamResponse::kBatchFieldNumber);
  return std::move(out).Finish();
}

grpc::ByteBuffer EncodeStreamError(const absl::Status& status) {
  v1::ExecuteStreamResponse response;
  SetError({status}, *response.mutable_error());
  SliceWriter out;
  out.Copy(response);
  return std::move(out).Finish();
}

}  // namespace opmux::rpc
