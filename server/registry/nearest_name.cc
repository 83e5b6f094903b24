#include "server/registry/nearest_name.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace opmux {
namespace {

bool SameLetter(char a, char b) { return absl::ascii_tolower(a) == absl::ascii_tolower(b); }

// A slip adds, drops or changes a letter, or swaps two neighbours. For so few of them, trying each
// at the first difference is quicker than filling the usual table.
bool WithinSlips(absl::string_view a, absl::string_view b, size_t slips) {
  if (a.size() > b.size() + slips || b.size() > a.size() + slips) return false;
  while (!a.empty() && !b.empty() && SameLetter(a[0], b[0])) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  if (a.empty() || b.empty()) return true;
  if (slips == 0) return false;
  const auto skipping = [&](size_t in_a, size_t in_b) {
    return WithinSlips(a.substr(in_a), b.substr(in_b), slips - 1);
  };
  const bool swapped =
      a.size() > 1 && b.size() > 1 && SameLetter(a[0], b[1]) && SameLetter(a[1], b[0]);
  return skipping(1, 1) || skipping(1, 0) || skipping(0, 1) || (swapped && skipping(2, 2));
}

}  // namespace

absl::string_view NearestName(absl::string_view typed, absl::Span<const absl::string_view> names) {
  const size_t most_slips = typed.size() > 4 ? 2 : typed.size() > 1 ? 1 : 0;
  absl::string_view nearest;
  for (size_t slips = 0; slips <= most_slips && nearest.empty(); ++slips) {
    for (const absl::string_view name : names) {
      if (!nearest.empty() && nearest < name) continue;
      if (WithinSlips(typed, name, slips) ||
          (slips == 0 && absl::EqualsIgnoreCase(typed, name.substr(name.rfind('.') + 1)))) {
        nearest = name;
      }
    }
  }
  return nearest;
}

}  // namespace opmux
