#pragma once

#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace opmux::internal {

// A name as it travels. gRPC's headers take only ASCII, so other bytes are written as in a URL.
inline std::string EncodeName(absl::string_view name) {
  std::string encoded;
  for (const char c : name) {
    if (absl::ascii_isprint(c) && c != '%') {
      encoded += c;
    } else {
      absl::StrAppend(&encoded, "%", absl::Hex(static_cast<unsigned char>(c), absl::kZeroPad2));
    }
  }
  return encoded;
}

// What a client is called by default: "program[pid]@host".
inline std::string ProcessName() {
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  const absl::string_view program = program_invocation_short_name;
  return absl::StrCat(program.substr(0, 64), "[", getpid(), "]@", host.data());
}

}  // namespace opmux::internal
