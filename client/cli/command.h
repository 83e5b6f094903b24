// What every command is given.
#pragma once

#include <ostream>

#include "opmux/client.h"

namespace opmux::cli {

struct Console {
  std::ostream& stream;
  bool terminal;
};

struct CommandContext {
  Client client;
  CallOptions options;
  bool json;
  Console out;    // For results alone, so that they can be piped.
  Console notes;  // For warnings, explanations and progress.
};

}  // namespace opmux::cli
