// Reads an ONNX model's files, for the C++ client and for --ops_dir.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace opmux {

inline absl::StatusOr<uint64_t> SizeOfFile(const std::filesystem::path& path) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) return absl::InvalidArgumentError(error.message());
  return size;
}

// Passes `bytes` bytes from `offset` on to `take`, in pieces of at most `piece_bytes`.
inline absl::Status ReadInPieces(const std::filesystem::path& path, uint64_t offset, uint64_t bytes,
                                 uint64_t piece_bytes,
                                 const std::function<absl::Status(std::string&)>& take) {
  std::ifstream file(path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(offset));
  std::string piece;
  while (bytes > 0) {
    piece.resize(std::min(bytes, piece_bytes));
    if (!file.read(piece.data(), static_cast<std::streamsize>(piece.size()))) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot read ", absl::CHexEscape(path.string())));
    }
    bytes -= piece.size();
    if (absl::Status status = take(piece); !status.ok()) return status;
  }
  return absl::OkStatus();
}

// The file that holds a model's external data, up to the byte `end`. It must lie under the model's
// folder, as that was given or as the model's own link resolves, since a model could otherwise read
// any file of its user's. The second is how Hugging Face's cache keeps both files.
inline absl::StatusOr<std::filesystem::path> FindExternalData(const std::filesystem::path& model,
                                                              const std::string& location,
                                                              uint64_t end) {
  namespace fs = std::filesystem;
  const auto refusal = [&](const auto&... why) {
    return absl::InvalidArgumentError(
        absl::StrCat("its data file \"", absl::CHexEscape(location.substr(0, 256)), "\" ", why...));
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (location.find('\0') != std::string::npos || relative.empty() || relative.is_absolute() ||
      *relative.begin() == "..") {
    return refusal("lies outside its folder");
  }
  std::error_code error;
  const fs::path given = fs::canonical(fs::absolute(model, error).parent_path(), error);
  const fs::path resolved = fs::canonical(model, error).parent_path();
  fs::path file = fs::canonical(given / relative, error);
  if (error) file = fs::canonical(resolved / relative, error);
  if (error) return refusal("is missing; it belongs beside the model");
  const auto lies_under = [&](const fs::path& folder) {
    return !folder.empty() &&
           std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
               folder.end();
  };
  if (!lies_under(given) && !lies_under(resolved)) return refusal("lies outside its folder");
  const absl::StatusOr<uint64_t> size = SizeOfFile(file);
  if (!size.ok()) return refusal("cannot be read: ", size.status().message());
  if (*size < end) return refusal("has ", *size, " bytes, but the model needs ", end);
  return file;
}

}  // namespace opmux
