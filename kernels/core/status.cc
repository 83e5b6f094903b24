#include "kernels/core/status.h"

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"

namespace opmux {
namespace {

constexpr absl::string_view kNothingRan = "type.googleapis.com/opmux.v1.NothingRan";

}  // namespace

absl::Status RefusedForNow(absl::string_view cause) {
  absl::Status status = absl::UnavailableError(absl::StrCat(cause, "; nothing ran, so try again"));
  status.SetPayload(kNothingRan, {});
  return status;
}

bool IsRefusedForNow(const absl::Status& status) {
  return status.GetPayload(kNothingRan).has_value();
}

absl::Status WithContext(const absl::Status& status, absl::string_view context) {
  absl::Status result(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& payload) { result.SetPayload(type, payload); });
  return result;
}

std::string Quote(absl::string_view text) {
  constexpr size_t kLongest = 64;
  const bool cut = text.size() > kLongest;
  if (cut) {
    // Cutting inside a UTF-8 sequence would make the whole reply unparsable.
    size_t length = kLongest;
    while (length > 0 && (text[length] & 0xC0) == 0x80) --length;
    text = text.substr(0, length);
  }
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text), cut ? "...\"" : "\"");
}

std::string Printable(absl::string_view text) {
  constexpr size_t kLongest = 256;
  std::string shown;
  for (const char c : text) {
    if (shown.size() + 7 > kLongest) return shown + "...";
    shown += absl::ascii_isprint(c) ? std::string(1, c) : absl::CHexEscape({&c, 1});
  }
  return shown;
}

std::string FormatBytes(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return absl::StrFormat("%.4g %s", bytes, kUnits[unit]);
}

}  // namespace opmux
