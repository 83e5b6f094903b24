// What a composite says of one of its inputs or outputs. Each part may be left open.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/dtype.h"

namespace opmux {

struct DeclaredType {
  struct Dim {
    std::optional<int64_t> size;
    std::string name;  // Only a description: two dimensions with one name may differ.
  };

  // "f32[batch,3,?]", for a type that has its dims.
  std::string ToString() const {
    const auto describe = [](std::string* out, const Dim& dim) {
      absl::StrAppend(out, dim.size ? absl::StrCat(*dim.size) : dim.name.empty() ? "?" : dim.name);
    };
    return absl::StrCat(dtype ? Name(*dtype) : "", "[", absl::StrJoin(dims, ",", describe), "]");
  }

  std::optional<Dtype> dtype;
  std::optional<size_t> rank;
  std::vector<Dim> dims;  // As many as the rank, or none.
};

}  // namespace opmux
