#include "client/cpp/model_loader.h"

#include "proto/model_files.h"

namespace opmux::internal {
namespace {

class ModelLoader {
 public:
  ModelLoader(std::unique_ptr<Duplex> call, const ModelOptions& options)
      : wire_(std::move(call)), options_(options) {}

  ModelLoader(const ModelLoader&) = delete;
  ModelLoader& operator=(const ModelLoader&) = delete;

  ~ModelLoader() {
    if (ended_) return;
    unanswered_ > 0 ? wire_->Cancel() : wire_->FinishWriting();
    while (wire_->Read(answer_)) continue;
    wire_->End().IgnoreError();
  }

  absl::StatusOr<RegisteredModel> Run(const std::string& name, const std::string& path) {
    const absl::StatusOr<uint64_t> size = SizeOfFile(path);
    if (!size.ok()) return size.status();
    v1::LoadModelRequest request;
    v1::OpDefinition& heading = *request.mutable_header()->mutable_definition();
    heading.set_name(name);
    heading.set_version(options_.version);
    heading.set_doc(options_.doc);
    request.mutable_header()->set_onnx_bytes(total_ = *size);
    absl::Status status = Send(request);
    if (status.ok()) status = Await(0);
    if (status.ok()) status = SendRange(path, 0, *size);
    if (status.ok()) status = Await(0);
    const auto ranges = answer_.external_data();
    for (const auto& range : ranges) total_ += range.size();
    for (const auto& range : ranges) {
      if (!status.ok()) break;
      const auto file = FindExternalData(path, range.location(), range.offset() + range.size());
      status = file.ok() ? SendRange(*file, range.offset(), range.size()) : file.status();
    }
    if (status.ok()) status = Await(0);
    if (!status.ok()) return status;
    return RegisteredModel{answer_.version(), answer_.highest_version()};
  }

 private:
  absl::Status Send(const v1::LoadModelRequest& request) {
    constexpr int kMostAhead = 8;
    ++unanswered_;
    return Await(wire_->Write(request) ? kMostAhead : 0);
  }

  absl::Status SendRange(const std::filesystem::path& file, uint64_t offset, uint64_t bytes) {
    v1::LoadModelRequest request;
    return ReadInPieces(file, offset, bytes, answer_.piece_bytes(), [&](std::string& piece) {
      sent_ += piece.size();
      request.mutable_data()->swap(piece);
      if (options_.progress) options_.progress(sent_, total_);
      return Send(request);
    });
  }

  // Reads answers until at most so many are outstanding.
  absl::Status Await(int most) {
    for (; unanswered_ > most; --unanswered_) {
      if (!wire_->Read(answer_)) {
        ended_ = true;
        const absl::Status status = wire_->End();
        return status.ok() ? absl::UnavailableError("the call has ended") : status;
      }
      const v1::Error& error = answer_.error();
      if (error.code() != 0) return MakeStatus(error.code(), error.message(), error.nothing_ran());
    }
    return absl::OkStatus();
  }

  const std::unique_ptr<Duplex> wire_;
  const ModelOptions& options_;
  v1::LoadModelResponse answer_;  // The latest.
  int unanswered_ = 0;
  bool ended_ = false;
  uint64_t sent_ = 0;
  uint64_t total_ = 0;
};

}  // namespace

absl::StatusOr<RegisteredModel> LoadOnnx(Endpoint& endpoint, const std::string& name,
                                         const std::string& path, const ModelOptions& options) {
  if (endpoint.balances()) {
    return absl::InvalidArgumentError(
        "a model would reach only one replica; put it in their --ops_dir, or register it with "
        "each");
  }
  auto call = endpoint.Open(Method::kLoadModel, DeadlineOf(options.call));
  if (!call.ok()) return call.status();
  absl::StatusOr<RegisteredModel> model = ModelLoader(*std::move(call), options).Run(name, path);
  if (model.ok() || absl::IsUnavailable(model.status())) return model;
  return absl::Status(model.status().code(), absl::StrCat(path, ": ", model.status().message()));
}

}  // namespace opmux::internal
