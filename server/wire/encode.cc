#include "server/wire/encode.h"

#include <google/protobuf/io/coded_stream.h>

#include <string>
#include <utility>

#include "kernels/core/element.h"
#include "server/wire/dtype.h"

namespace opmux::wire {
namespace {

using google::protobuf::io::CodedOutputStream;

// A chunk of its own costs more than copying this much.
constexpr int64_t kLargestCopied = 16 << 10;

size_t FieldSize(size_t length) { return 1 + CodedOutputStream::VarintSize64(length) + length; }

// Results are written by hand, since a message object for each takes ten times as long, and would
// copy the elements. All their fields have numbers below 16, so each tag is one byte.
class Writer {
 public:
  Writer() { pending_.reserve(256); }

  void Varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) pending_.push_back(static_cast<char>(value | 0x80));
    pending_.push_back(static_cast<char>(value));
  }

  // Begins a length-delimited field.
  void Header(int field, size_t length) {
    Varint(field << 3 | 2);
    Varint(length);
  }

  void Copy(absl::string_view bytes) { pending_.append(bytes.data(), bytes.size()); }
  void Copy(const google::protobuf::MessageLite& message) { message.AppendToString(&pending_); }

  void Share(const Buffer& buffer, size_t length) {
    Flush();
    written_.Append(absl::MakeCordFromExternal(
        {reinterpret_cast<const char*>(buffer.get()), length}, [buffer] {}));
  }

  // So that the pending bytes are not copied again and again as they grow.
  void FlushIfLong() {
    if (pending_.size() > 64 << 10) Flush();
  }

  absl::Cord Finish() && {
    Flush();
    return std::move(written_);
  }

 private:
  void Flush() { written_.Append(std::exchange(pending_, {})); }

  std::string pending_;
  absl::Cord written_;
};

// The `floats` or `ints` field.
std::string AsNumbers(const Tensor& tensor) {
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

void WriteTensor(const Outcome::Result& result, bool readable, Writer& out) {
  const Tensor& tensor = result.tensor;
  const bool here = result.destination == Destination::kReply;
  const std::string numbers = here && readable ? AsNumbers(tensor) : "";
  const size_t bytes = here && !readable ? tensor.type.bytes() : 0;
  size_t shape_size = 0;
  for (const int64_t size : tensor.type.shape) shape_size += CodedOutputStream::VarintSize64(size);
  constexpr size_t kDtypeSize = 2;
  const size_t name_size = FieldSize(result.name.size());
  const size_t tensor_size = name_size + kDtypeSize + FieldSize(shape_size) +
                             (bytes > 0 ? FieldSize(bytes) : numbers.size());

  out.Header(v1::ExecuteBatchResponse::kResultsFieldNumber, name_size + FieldSize(tensor_size));
  out.Header(v1::Result::kNameFieldNumber, result.name.size());
  out.Copy(result.name);
  out.Header(v1::Result::kTensorFieldNumber, tensor_size);
  out.Header(v1::Tensor::kNameFieldNumber, result.name.size());
  out.Copy(result.name);
  out.Varint(v1::Tensor::kDtypeFieldNumber << 3);
  out.Varint(ToWire(tensor.type.dtype));
  out.Header(v1::Tensor::kShapeFieldNumber, shape_size);
  for (const int64_t size : tensor.type.shape) out.Varint(size);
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

void WriteError(const Outcome::Result& result, Writer& out) {
  v1::Result wire;
  wire.set_name(std::string(result.name));
  SetError(result.fault, *wire.mutable_error());
  out.Header(v1::ExecuteBatchResponse::kResultsFieldNumber, wire.ByteSizeLong());
  out.Copy(wire);
}

void WriteNotes(const Outcome& outcome, Writer& out) {
  v1::ExecuteBatchResponse notes;
  for (const Outcome::Step& step : outcome.steps) {
    v1::Step& wire = *notes.add_steps();
    wire.mutable_op_indexes()->Add(step.op_indexes.begin(), step.op_indexes.end());
    wire.mutable_ops()->Add(step.ops.begin(), step.ops.end());
    wire.mutable_nodes()->Add(step.nodes.begin(), step.nodes.end());
    wire.set_device(std::string(step.device));
    wire.set_strategy(std::string(Name(step.strategy)));
    wire.set_approximate(step.approximate);
    wire.set_group_size(step.group_size);
    wire.set_queue_seconds(step.queue_seconds);
    wire.set_run_seconds(step.run_seconds);
  }
  notes.mutable_warnings()->Add(outcome.warnings.begin(), outcome.warnings.end());
  for (const auto& [name, version] : outcome.versions) (*notes.mutable_versions())[name] = version;
  if (outcome.stack) {
    v1::Stack& stack = *notes.mutable_stack();
    stack.set_calls(outcome.stack->calls);
    stack.set_rows(outcome.stack->rows);
    stack.mutable_row_axes()->Add(outcome.stack->row_axes.begin(), outcome.stack->row_axes.end());
    stack.set_obstacle(outcome.stack->obstacle);
  }
  notes.set_prepared(outcome.prepared);
  out.Copy(notes);
}

}  // namespace

ReplySize ReplySize::Of(const Batch& batch, const Plan& plan) {
  // What is copied lies in strings that double in size, and may leave their ends unused.
  constexpr double kCopies = 3;
  constexpr double kPerEntry = 512;
  ReplySize size = {.most_memory = batch.explain ? kPerEntry * plan.ops : 0};
  for (const Plan::Output& output : plan.outputs) {
    size.most_memory += kPerEntry + kCopies * 2 * static_cast<double>(output.name.size());
    if (output.fault != kNone) {
      const absl::string_view message = plan.graph.faults[output.fault].status.message();
      size.most_memory += (kCopies + 1) * static_cast<double>(message.size());
    }
    if (output.fault != kNone || output.destination != Destination::kReply) continue;
    const TensorType& type = *plan.values[output.value].type;
    const auto elements = static_cast<double>(type.elements());
    const auto bytes = static_cast<double>(type.bytes());
    if (batch.readable) {
      size.least_on_wire += elements * (kFloats.contains(type.dtype) ? 8 : 1);
      size.most_memory += elements * (8 + kCopies * 10);
    } else {
      size.least_on_wire += bytes;
      size.most_memory += bytes <= kLargestCopied ? kCopies * bytes : 0;
    }
  }
  return size;
}

absl::Cord Encode(const Outcome& outcome, Envelope envelope) {
  Writer out;
  for (const Outcome::Result& result : outcome.results) {
    result.fault.status.ok() ? WriteTensor(result, outcome.readable, out) : WriteError(result, out);
    out.FlushIfLong();
  }
  if (!outcome.steps.empty() || !outcome.warnings.empty() || !outcome.versions.empty() ||
      outcome.prepared || outcome.stack) {
    WriteNotes(outcome, out);
  }
  absl::Cord batch = std::move(out).Finish();
  if (envelope == Envelope::kBatch || envelope == Envelope::kRegister) return batch;
  static_assert(int{v1::ExecuteStreamResponse::kBatchFieldNumber} ==
                int{v1::ExecutePreparedResponse::kBatchFieldNumber});
  Writer header;
  header.Header(v1::ExecuteStreamResponse::kBatchFieldNumber, batch.size());
  batch.Prepend(std::move(header).Finish());
  return batch;
}

absl::Cord Encode(const UploadProgress& progress, int64_t max_message) {
  v1::LoadModelResponse response;
  response.set_piece_bytes(std::min(progress.piece_bytes, max_message / 2));
  for (const onnx::ExternalData& data : progress.external_data) {
    v1::LoadModelResponse::FileRange& range = *response.add_external_data();
    range.set_location(data.location);
    range.set_offset(data.offset);
    range.set_size(data.bytes);
  }
  if (const auto& published = progress.published) {
    response.set_version(published->version.ToString());
    response.set_highest_version(published->highest.ToString());
    if (published->replaced) response.set_replaced_version(published->replaced->ToString());
  }
  return absl::Cord(response.SerializeAsString());
}

absl::Cord EncodeStreamError(const absl::Status& status) {
  static_assert(int{v1::ExecuteStreamResponse::kErrorFieldNumber} ==
                int{v1::LoadModelResponse::kErrorFieldNumber});
  v1::ExecuteStreamResponse response;
  SetError({status}, *response.mutable_error());
  response.mutable_error()->set_nothing_ran(IsRefusedForNow(status));
  return absl::Cord(response.SerializeAsString());
}

absl::Cord EncodeUnknownHandle() {
  v1::ExecutePreparedResponse response;
  response.set_unknown_handle(true);
  return absl::Cord(response.SerializeAsString());
}

std::string EncodeDetails(const absl::Status& status) {
  if (!IsRefusedForNow(status)) return "";
  v1::StatusDetails details;
  details.set_code(status.raw_code());
  details.set_message(std::string(status.message()));
  details.add_details()->PackFrom(v1::NothingRan());
  return details.SerializeAsString();
}

}  // namespace opmux::wire
