// The fixed limits on a batch, and on a composite op's definition.
#pragma once

#include <cstdint>

#include "kernels/core/status.h"

namespace opmux {

inline constexpr size_t kMaxBatchEntries = 65536;  // For each of inputs, ops and outputs.
inline constexpr size_t kMaxNameBytes = 256;

inline absl::Status CheckNameLength(absl::string_view name) {
  if (name.size() <= kMaxNameBytes) return absl::OkStatus();
  return Invalid("the name ", Quote(name), " is longer than ", kMaxNameBytes, " bytes");
}

// How large a list of ops becomes once its composites are replaced by their bodies.
struct ExpandedSize {
  static constexpr int64_t kMaxWords = 16 * kMaxBatchEntries;

  void Add(const ExpandedSize& other) {
    *this = {ops + other.ops, words + other.words, has_models || other.has_models};
  }

  absl::Status Check() const {
    if (ops > int64_t{kMaxBatchEntries}) {
      return Invalid("it expands to ", ops, " ops, but a batch may have ", kMaxBatchEntries);
    }
    if (words <= kMaxWords) return absl::OkStatus();
    return Invalid("it expands to ", words, " operands and list entries, but a batch's composites ",
                   "may have ", kMaxWords);
  }

  int64_t ops = 0;
  int64_t words = 0;        // The operands of the composites' ops, and the entries of their lists.
  bool has_models = false;  // Planning those can take long, whatever their size.
};

}  // namespace opmux
