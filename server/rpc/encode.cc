#include "server/rpc/encode.h"

#include <google/protobuf/io/coded_stream.h>

#include "kernels/core/element.h"
#include "server/rpc/wire_dtype.h"

namespace opmux::rpc {
namespace {

using google::protobuf::io::CodedOutputStream;

// A slice of its own costs more than copying this much.
constexpr int64_t kLargestCopied = 16 << 10;

// Writes length-delimited fields with numbers below 16, whose tags are one byte.
class SliceWriter {
 public:
  static size_t FieldSize(size_t length) {
    return 1 + CodedOutputStream::VarintSize64(length) + length;
  }

  SliceWriter() { text_.reserve(2048); }

  void Header(int field, size_t length) {
    std::array<uint8_t, 11> bytes = {static_cast<uint8_t>(field << 3 | 2)};
    const uint8_t* end = CodedOutputStream::WriteVarint64ToArray(length, &bytes[1]);
    text_.append(reinterpret_cast<const char*>(bytes.data()), end - bytes.data());
  }

  void Copy(absl::string_view bytes) { text_.append(bytes.data(), bytes.size()); }
  void Copy(const google::protobuf::MessageLite& message) { message.AppendToString(&text_); }

  void Share(const Buffer& buffer, size_t length) {
    Flush();
    slices_.emplace_back(
        buffer.get(), length, [](void* owner) { delete static_cast<Buffer*>(owner); },
        new Buffer(buffer));
  }

  grpc::ByteBuffer Finish() && {
    Flush();
    return {slices_.data(), slices_.size()};
  }

 private:
  void Flush() {
    slices_.emplace_back(text_);
    text_.clear();
  }

  std::string text_;
  absl::InlinedVector<grpc::Slice, 1> slices_;
};

void SpellOut(const Tensor& tensor, v1::Tensor& wire) {
  const Dtype dtype = tensor.type.dtype;
  const auto count = static_cast<int>(tensor.type.elements());
  const bool floats = kFloats.contains(dtype);
  floats ? wire.mutable_floats()->Reserve(count) : wire.mutable_ints()->Reserve(count);
  for (int i = 0; i < count; ++i) {
    const std::byte* element = tensor.buffer.get() + i * SizeOf(dtype);
    floats ? wire.add_floats(LoadDouble(dtype, element))
           : wire.add_ints(LoadInteger(dtype, element));
  }
}

void WriteTensor(const Outcome::Result& result, bool readable, v1::Tensor& head, SliceWriter& out) {
  const Tensor& tensor = result.tensor;
  head.Clear();
  head.set_name(result.name.data(), result.name.size());
  head.set_dtype(ToWire(tensor.type.dtype));
  head.mutable_shape()->Add(tensor.type.shape.begin(), tensor.type.shape.end());
  if (readable) SpellOut(tensor, head);
  const size_t bytes = readable ? 0 : tensor.type.bytes();
  const size_t tensor_size = head.ByteSizeLong() + (bytes > 0 ? SliceWriter::FieldSize(bytes) : 0);

  out.Header(v1::ExecuteBatchResponse::kResultsFieldNumber,
             SliceWriter::FieldSize(result.name.size()) + SliceWriter::FieldSize(tensor_size));
  out.Header(v1::Result::kNameFieldNumber, result.name.size());
  out.Copy(result.name);
  out.Header(v1::Result::kTensorFieldNumber, tensor_size);
  out.Copy(head);
  if (bytes == 0) return;
  out.Header(v1::Tensor::kDataFieldNumber, bytes);
  if (bytes > kLargestCopied) return out.Share(tensor.buffer, bytes);
  out.Copy({reinterpret_cast<const char*>(tensor.buffer.get()), bytes});
}

void WriteError(const Outcome::Result& result, SliceWriter& out) {
  v1::Result wire;
  wire.set_name(std::string(result.name));
  v1::Error& error = *wire.mutable_error();
  error.set_code(result.fault.status.raw_code());
  error.set_message(std::string(result.fault.status.message()));
  if (result.fault.op_index) error.set_op_index(*result.fault.op_index);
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
  out.Copy(notes);
}

}  // namespace

ReplySize ReplySize::Of(const Plan& plan, bool readable, bool explain) {
  // What is copied stands in the growing text, twice over, and then in its slice.
  constexpr double kCopies = 3;
  constexpr double kPerEntry = 512;
  ReplySize size = {.most_memory = explain ? kPerEntry * plan.ops : 0};
  for (const int id : plan.graph.outputs) {
    const Graph::Value& value = plan.graph.values[id];
    size.most_memory += kPerEntry + kCopies * 2 * static_cast<double>(value.name.size());
    if (value.fault != kNone) continue;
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

grpc::ByteBuffer Encode(const Outcome& outcome, bool readable) {
  SliceWriter out;
  v1::Tensor head;
  for (const Outcome::Result& result : outcome.results) {
    result.fault.status.ok() ? WriteTensor(result, readable, head, out) : WriteError(result, out);
  }
  if (!outcome.steps.empty() || !outcome.warnings.empty()) WriteNotes(outcome, out);
  return std::move(out).Finish();
}

}  // namespace opmux::rpc
