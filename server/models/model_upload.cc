#include "server/models/model_upload.h"

#include <cstring>

#include "kernels/core/status.h"
#include "server/models/weights.h"

namespace opmux {

absl::StatusOr<UploadProgress> ModelUpload::Begin(ModelHeader header) {
  using enum ModelHeader::Source;
  header_ = std::move(header);
  const Definition& definition = header_.definition;
  OPMUX_RETURN_IF_ERROR(CheckHeading(definition));
  OPMUX_RETURN_IF_ERROR(catalog_.CheckOpen(definition.name));
  if (header_.source == kUpdate || header_.source == kUpdateLatest) {
    const auto version =
        header_.source == kUpdate ? std::optional(definition.version) : std::nullopt;
    OPMUX_ASSIGN_OR_RETURN(const SharedOp base, catalog_.BaseOfUpdate(definition.name, version));
    OPMUX_RETURN_IF_ERROR(CheckWeights(*base, header_.weights));
  }
  if (header_.source != kOnnx) {
    OPMUX_RETURN_IF_ERROR(ExpectWeights());
    return Advance();
  }
  if (header_.onnx_bytes > onnx::kLargestFile) {
    return Invalid("an ONNX file has less than 2 GiB; save larger weights as external data");
  }
  constexpr int64_t kChunkBytes = 4 << 20;
  OPMUX_RETURN_IF_ERROR(store_.Reserve(static_cast<double>(header_.onnx_bytes)));
  for (auto left = static_cast<int64_t>(header_.onnx_bytes); left > 0; left -= kChunkBytes) {
    const int64_t bytes = std::min(left, kChunkBytes);
    OPMUX_ASSIGN_OR_RETURN(Buffer chunk, store_.AllocateReserved(bytes));
    Expect(chunk.get(), bytes);
    file_.push_back({std::move(chunk), bytes});
  }
  return Advance();
}

void ModelUpload::Expect(std::byte* destination, int64_t bytes) {
  if (bytes > 0) unfilled_.emplace_back(destination, bytes);
}

absl::Status ModelUpload::ExpectWeights() {
  double total = 0;
  for (const Weight& weight : header_.weights)
    total += static_cast<double>(weight.tensor.type.bytes());
  OPMUX_RETURN_IF_ERROR(store_.Reserve(total));
  for (Weight& weight : header_.weights) {
    OPMUX_ASSIGN_OR_RETURN(weight.tensor, store_.Allocate(weight.tensor.type));
    Expect(weight.tensor.buffer.get(), weight.tensor.type.bytes());
  }
  return absl::OkStatus();
}

absl::StatusOr<UploadProgress> ModelUpload::Append(absl::Span<const std::byte> piece) {
  while (!piece.empty()) {
    if (unfilled_.empty()) return Invalid("a piece has ", piece.size(), " bytes too many");
    absl::Span<std::byte>& room = unfilled_.front();
    const size_t bytes = std::min(room.size(), piece.size());
    std::memcpy(room.data(), piece.data(), bytes);
    piece.remove_prefix(bytes);
    room.remove_prefix(bytes);
    if (room.empty()) unfilled_.pop_front();
  }
  return Advance();
}

absl::StatusOr<UploadProgress> ModelUpload::Advance() {
  UploadProgress progress = {.piece_bytes = piece_bytes_};
  if (unfilled_.empty() && header_.source == ModelHeader::Source::kOnnx && imported_ == nullptr) {
    OPMUX_ASSIGN_OR_RETURN(
        onnx::Imported imported,
        onnx::Import(std::move(file_), header_.definition, *catalog_.snapshot(), store_));
    imported_ = std::move(imported.op);
    OPMUX_RETURN_IF_ERROR(CheckWeights(*imported_, header_.weights));
    for (const onnx::ExternalData& data : imported.external_data)
      Expect(data.destination, data.bytes);
    progress.external_data = std::move(imported.external_data);
    OPMUX_RETURN_IF_ERROR(ExpectWeights());
  }
  if (unfilled_.empty()) {
    OPMUX_ASSIGN_OR_RETURN(progress.published, Publish());
  }
  return progress;
}

absl::StatusOr<Catalog::Published> ModelUpload::Publish() {
  const Definition& definition = header_.definition;
  switch (header_.source) {
    case ModelHeader::Source::kDefinition:
      return catalog_.Register(definition, header_.weights);
    case ModelHeader::Source::kOnnx:
      return catalog_.Register(
          WithWeights(*imported_, header_.weights, definition.version, std::nullopt));
    case ModelHeader::Source::kUpdate:
      return catalog_.Update(definition.name, definition.version, header_.least_patch,
                             header_.weights);
    default:
      return catalog_.Update(definition.name, std::nullopt, header_.least_patch, header_.weights);
  }
}

}  // namespace opmux
