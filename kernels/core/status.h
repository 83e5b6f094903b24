// Shorthand for making and passing on absl::Status.
#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace opmux {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// UNAVAILABLE, with a payload that promises that the request had no effect, so it may be sent
// again.
absl::Status RefusedForNow(absl::string_view cause);
bool IsRefusedForNow(const absl::Status& status);

// The same code and payloads, with "context: " before the message.
absl::Status WithContext(const absl::Status& status, absl::string_view context);

// Text that a client chose, made safe for a message: quoted, escaped and cut to a bounded length.
std::string Quote(absl::string_view text);

// Likewise for bytes that need not be UTF-8, without quotes and with them. Both give ASCII.
std::string Printable(absl::string_view text);
inline std::string QuoteBytes(absl::string_view text) { return "\"" + Printable(text) + "\""; }

// "512 B", "1.5 KiB", "16 GiB".
std::string FormatBytes(double bytes);

}  // namespace opmux

#define OPMUX_RETURN_IF_ERROR(...)                                       \
  do {                                                                   \
    if (absl::Status opmux_status = (__VA_ARGS__); !opmux_status.ok()) { \
      return opmux_status;                                               \
    }                                                                    \
  } while (false)

#define OPMUX_PASTE_(a, b) a##b
#define OPMUX_PASTE(a, b) OPMUX_PASTE_(a, b)
#define OPMUX_ASSIGN_OR_RETURN(target, ...) \
  OPMUX_ASSIGN_OR_RETURN_(OPMUX_PASTE(opmux_result_, __LINE__), target, __VA_ARGS__)
// NOLINTBEGIN(bugprone-macro-parentheses): both arguments are declarations.
#define OPMUX_ASSIGN_OR_RETURN_(result, target, ...) \
  auto result = (__VA_ARGS__);                       \
  if (!result.ok()) return result.status();          \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
