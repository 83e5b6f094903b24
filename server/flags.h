// The daemon's flags, checked and with every default filled in. docs/operations.md describes them.
#pragma once

#include <optional>

#include "server/devices.h"
#include "server/local/door.h"

namespace opmux {

struct Flags {
  // Exits after --help, --version or a flag that cannot be parsed. Sets up logging.
  static absl::StatusOr<Flags> Parse(int argc, char** argv);

  service::Options service;
  std::string token_file;
  std::vector<host::Address> listen;
  std::vector<host::Address> http;
  local::DoorOptions local;
  EngineOptions engine;
  std::optional<host::Address> metrics;
  DeviceOptions devices;
  std::string ops_dir;
  std::vector<std::string> plugins;
  Duration drain_timeout;
  pid_t exit_with_parent = 0;
};

}  // namespace opmux
