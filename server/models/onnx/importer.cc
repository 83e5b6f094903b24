#include "server/models/onnx/importer.h"

#include <google/protobuf/arena.h>
#include <google/protobuf/io/zero_copy_stream.h>
#include <sys/mman.h>

#include "absl/strings/match.h"
#include "kernels/core/status.h"
#include "server/models/onnx/flatten.h"
#include "server/models/onnx/lowering.h"

namespace opmux::onnx {
namespace {

// Faults of single pages would take most of the time that a large string needs to be read.
void MapAtOnce(const std::string& room) {
  constexpr uintptr_t kPage = 4096;
  constexpr size_t kOwnMapping = 32 << 20;  // malloc keeps nothing else beside one this large.
  const uintptr_t skipped = -reinterpret_cast<uintptr_t>(room.data()) % kPage;
  char* start = const_cast<char*>(room.data()) + skipped;
  const size_t bytes = (room.capacity() - skipped) / kPage * kPage;
  madvise(start, bytes, bytes >= kOwnMapping ? MADV_HUGEPAGE : MADV_POPULATE_WRITE);
}

// Parsing can multiply a file's size. So this feeds the parser small slices, charges what its arena
// has grown by, and ends the file if the budget refuses.
class ChargingStream final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  ChargingStream(FileChunks chunks, const v1::Model& model, WeightStore& store)
      : chunks_(std::move(chunks)), model_(model), store_(store) {}

  const absl::Status& status() const { return status_; }

  bool Next(const void** data, int* size) override {
    constexpr uint64_t kLargestOutline = 1 << 30;
    if (const uint64_t taken = model_.GetArena()->SpaceAllocated();
        taken > charged_ && status_.ok()) {
      status_ = taken > kLargestOutline
                    ? Invalid("it takes more than 1 GiB without its raw data")
                    : store_.Reserve(static_cast<double>(taken - std::exchange(charged_, taken)));
    }
    if (!chunks_.empty() && offset_ == chunks_.front().bytes) {
      chunks_.pop_front();
      offset_ = 0;
    }
    if (chunks_.empty() || !status_.ok()) return false;
    NoteWeight();
    *data = chunks_.front().data.get() + offset_;
    *size = static_cast<int>(std::min(kSliceBytes, chunks_.front().bytes - offset_));
    BackUp(-*size);
    return true;
  }

  void BackUp(int count) override {
    offset_ -= count;
    position_ -= count;
  }

  bool Skip(int count) override {
    const void* data = nullptr;
    for (int size = 0; count > 0; count -= size) {
      if (!Next(&data, &size)) return false;
    }
    BackUp(-count);
    return true;
  }

  int64_t ByteCount() const override { return position_; }

 private:
  static constexpr int64_t kSliceBytes = 64 << 10;

  // The parser makes room for a weight's bytes before it asks for them.
  void NoteWeight() {
    const auto& weights = model_.graph().initializer();
    if (weights.empty()) return;
    const std::string& room = weights.rbegin()->raw_data();
    if (room.capacity() > kSliceBytes && std::exchange(noted_, room.data()) != room.data()) {
      MapAtOnce(room);
    }
  }

  FileChunks chunks_;
  const v1::Model& model_;
  const char* noted_ = nullptr;
  WeightStore& store_;
  int64_t offset_ = 0;  // In the first chunk.
  int64_t position_ = 0;
  uint64_t charged_ = 0;
  absl::Status status_;
};

absl::Status Parse(FileChunks file, v1::Model& model, WeightStore& store) {
  if (file.empty()) return Invalid("it is empty");
  const absl::string_view start(reinterpret_cast<const char*>(file[0].data.get()),
                                std::min<int64_t>(file[0].bytes, 64));
  if (absl::StartsWith(start, "version ") && absl::StrContains(start, "git-lfs")) {
    return Invalid("it is a Git LFS pointer, not the model; run `git lfs pull`");
  }
  const std::string beginning = QuoteBytes(start.substr(0, 16));
  ChargingStream stream(std::move(file), model, store);
  const bool parsed = model.ParseFromZeroCopyStream(&stream);
  OPMUX_RETURN_IF_ERROR(stream.status());
  if (parsed && model.has_graph() && !model.opset_import().empty()) return absl::OkStatus();
  return Invalid("it is cut short, nests too deeply, or is no ONNX model; it begins with ",
                 beginning);
}

}  // namespace

absl::StatusOr<Imported> Import(FileChunks file, const Definition& heading,
                                const RegistrySnapshot& registry, WeightStore& store) {
  google::protobuf::Arena arena;
  v1::Model& proto = *google::protobuf::Arena::CreateMessage<v1::Model>(&arena);
  OPMUX_RETURN_IF_ERROR(Parse(std::move(file), proto, store));
  OPMUX_ASSIGN_OR_RETURN(Flattened flat, Flatten(proto, store));

  auto composite = std::make_shared<Composite>();
  composite->constants = std::move(flat.constants);
  composite->expanded_size = flat.size;
  composite->fingerprint = proto.SerializeAsString();  // Its tensors' elements have been taken.
  Definition definition = heading;
  definition.inputs.clear();
  definition.outputs.clear();
  for (const auto& [name, type] : flat.inputs) {
    definition.inputs.push_back(name);
    composite->input_types.push_back(type);
  }
  for (const auto& [name, type] : flat.outputs) {
    definition.outputs.push_back(name);
    composite->output_types.push_back(type);
  }
  int64_t weight_bytes = 0;
  for (const auto& each : composite->constants) weight_bytes += each.constant->host().type.bytes();
  const int64_t own_bytes = static_cast<int64_t>(arena.SpaceUsed()) + 512 * flat.size.ops +
                            2 * std::ssize(composite->fingerprint);
  OPMUX_ASSIGN_OR_RETURN(composite->charge, store.Charge(own_bytes));
  composite->model =
      std::make_shared<Model>(MakeBody(std::move(flat.graph), registry), weight_bytes);
  return Imported{MakeOp(definition, std::move(composite)), std::move(flat.external_data)};
}

}  // namespace opmux::onnx
