#include "kernels/core/dtype.h"

#include "absl/strings/str_cat.h"

namespace opmux {

absl::string_view Name(Dtype dtype) {
  constexpr std::array kNames = {"f32", "f64", "f16", "bf16", "i8",
                                 "i16", "i32", "i64", "u8",   "bool"};
  return kNames[Index(dtype)];
}

std::optional<Dtype> ParseDtype(absl::string_view name) {
  for (const Dtype dtype : kAllDtypes) {
    if (Name(dtype) == name) return dtype;
  }
  return std::nullopt;
}

std::string DtypeSet::ToString() const {
  std::string text;
  for (const Dtype dtype : kAllDtypes) {
    if (contains(dtype)) absl::StrAppend(&text, text.empty() ? "" : ", ", Name(dtype));
  }
  return text;
}

}  // namespace opmux
