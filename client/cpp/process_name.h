#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace opmux::internal {

inline std::string Printable(std::string name) {
  std::replace_if(name.begin(), name.end(), std::not_fn(absl::ascii_isprint), '?');
  return name;
}

// What a client is called by default: "program[pid]@host".
inline std::string ProcessName() {
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  const absl::string_view program = program_invocation_short_name;
  return Printable(absl::StrCat(program.substr(0, 24), "[", getpid(), "]@", host.data()));
}

}  // namespace opmux::internal
