// The structure of a ModelInfer request's JSON, without its tensors' elements. RapidJSON parses it.
// Its own document is not used, since that of Debian 12 does not compile with a recent Clang.
#pragma once

#include <rapidjson/reader.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace opmux::inference {

// Numbers come as text, since RapidJSON's own conversion does not always round correctly.
inline constexpr unsigned kJsonFlags = rapidjson::kParseNumbersAsStringsFlag |
                                       rapidjson::kParseNanAndInfFlag |
                                       rapidjson::kParseValidateEncodingFlag;

struct JsonOutline {
  enum class Kind : uint8_t { kNull, kBool, kInteger, kReal, kString, kList, kObject, kData };

  static absl::StatusOr<JsonOutline> Parse(absl::string_view json);

  // Null if the object has no such member, or if that is null.
  const JsonOutline* Find(absl::string_view name) const;

  Kind kind = Kind::kNull;
  int64_t number = 0;  // For a tensor's "data", where its key ends in the text.
  std::string text;
  std::string key;  // Of an object's member.
  std::vector<JsonOutline> items;
};

}  // namespace opmux::inference
