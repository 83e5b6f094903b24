// Tensors and attributes as people type and read them.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "opmux/request.h"

namespace opmux::cli {

// "2.5", "1,2,3" or "[[1,2],[3,4]]", of `dtype` unless it begins like "i64:".
absl::StatusOr<v1::Tensor> ParseTensor(absl::string_view text, v1::Dtype dtype);

// "true", a number, a list of numbers as above, or else a string.
OpAttr ParseAttr(absl::string_view text);

// Nested lists, with the middle of a large tensor left out. Its elements are in floats or ints.
std::string FormatTensor(const v1::Tensor& tensor);

}  // namespace opmux::cli
