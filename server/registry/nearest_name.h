// Guesses which op a mistyped name means.
#pragma once

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace opmux {

// The name that differs least from `typed`, or nothing if none is close. Close are a name in other
// capitals, one whose last part is `typed`, and one that two slips lead to (one, for up to four
// letters). Ties go to the first in the alphabet. The time is linear in the bytes of `names`.
absl::string_view NearestName(absl::string_view typed, absl::Span<const absl::string_view> names);

}  // namespace opmux
