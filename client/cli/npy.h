// NumPy's .npy files: every header version, either byte order, C or Fortran order.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "opmux/v1/opmux.pb.h"

namespace opmux::cli {

absl::StatusOr<v1::Tensor> ParseNpy(absl::string_view bytes);

// The tensor's elements are in `data`.
absl::StatusOr<std::string> FormatNpy(const v1::Tensor& tensor);

// Errors name the file.
absl::StatusOr<v1::Tensor> ReadNpy(const std::string& path);
absl::Status WriteNpy(const std::string& path, const v1::Tensor& tensor);

}  // namespace opmux::cli
