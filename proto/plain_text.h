// Shows text that a user chose, so that it can neither control a terminal nor forge a line. The
// daemon and the clients share this.
#pragma once

#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/string_view.h"

namespace opmux {

// The bytes of the UTF-8 character that the text starts with. It is 0 for bytes that are no UTF-8,
// for a control, and for a character that breaks a line or turns the direction of what follows.
inline size_t VisibleLength(absl::string_view text) {
  const auto first = static_cast<unsigned char>(text.front());
  if (first < 0x80) return first >= 0x20 && first < 0x7F ? 1 : 0;
  const size_t length = first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
  if (first < 0xC2 || first > 0xF4 || text.size() < length) return 0;
  char32_t code = first & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = (code << 6) | (next & 0x3F);
  }
  const auto within = [code](char32_t low, char32_t high) { return code >= low && code <= high; };
  const char32_t least = length == 2 ? 0xA0 : length == 3 ? 0x800 : 0x10000;
  const bool hidden = within(0x2028, 0x202E) || within(0x2066, 0x2069) || within(0xD800, 0xDFFF);
  return within(least, 0x10FFFF) && !hidden ? length : 0;
}

// All other bytes become "\n", "\x1b" and so on.
inline std::string PlainText(absl::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t length = VisibleLength(text);
    shown += length > 0 ? std::string(text.substr(0, length)) : absl::CHexEscape(text.substr(0, 1));
    text.remove_prefix(length > 0 ? length : 1);
  }
  return shown;
}

}  // namespace opmux
