// One model, or one update of a model's weights, on its way in. Its bytes arrive in pieces of any
// size, and each goes straight to where it will stay. For one thread at a time.
//
// The bytes come in this order: the ONNX file, if there is one; the external data that Append then
// asks for; and the header's weights. With the last of them, the model is published.
#pragma once

#include <deque>

#include "server/memory/weight_store.h"
#include "server/models/catalog.h"
#include "server/models/onnx/importer.h"

namespace opmux {

struct ModelHeader {
  enum class Source : uint8_t {
    kDefinition,    // Its body can read the weights.
    kOnnx,          // The weights replace initializers of the file.
    kUpdate,        // The weights replace some of that version's, or of its successor's.
    kUpdateLatest,  // Likewise for the highest version.
  };

  Source source = Source::kDefinition;
  Definition definition;  // For any other source, only its name, version and descriptions.
  uint64_t onnx_bytes = 0;
  uint32_t least_patch = 0;          // Of an update's version.
  std::vector<Weight> weights;       // Without buffers.
  std::shared_ptr<const void> text;  // Owns what the others refer to.
};

struct UploadProgress {
  std::vector<onnx::ExternalData> external_data;  // What is to follow, once the file is complete.
  std::optional<Catalog::Published> published;
  int64_t piece_bytes = 0;  // The most that a piece should have, for the memory budget's sake.
};

class ModelUpload {
 public:
  // All three outlive it.
  ModelUpload(Catalog& catalog, HostDevice& cpu, MemoryBudget& budget)
      : catalog_(catalog),
        store_(cpu, budget),
        piece_bytes_(std::min<int64_t>(budget.limit() / 32, 1 << 20)) {}

  // After an error or the publication, neither may be called again.
  absl::StatusOr<UploadProgress> Begin(ModelHeader header);
  absl::StatusOr<UploadProgress> Append(absl::Span<const std::byte> piece);

 private:
  void Expect(std::byte* destination, int64_t bytes);
  absl::Status ExpectWeights();
  absl::StatusOr<UploadProgress> Advance();
  absl::StatusOr<Catalog::Published> Publish();

  Catalog& catalog_;
  WeightStore store_;
  const int64_t piece_bytes_;
  ModelHeader header_;
  onnx::FileChunks file_;
  SharedOp imported_;
  std::deque<absl::Span<std::byte>> unfilled_;
};

}  // namespace opmux
