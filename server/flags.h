// The daemon's flags, checked and with every default filled in. docs/operations.md describes them.
#pragma once

#include <optional>

#include "server/devices.h"
#include "server/local/door.h"
#include "server/rpc/server.h"

namespace opmux {

struct Flags {
  // Exits after --help, --version or a flag that cannot be parsed. Sets up logging.
  static absl::StatusOr<Flags> Parse(int argc, char** argv);

  service::Options service;
  std::string token_file;
  rpc::ServerOptions server;
  local::DoorOptions local;
  EngineOptions engine;
  std::optional<host::Address> metrics;
  DeviceOptions devices;
  std::string ops_dir;
  std::vector<std::string> plugins;
  Duration drain_timeout;
};

}  // namespace opmux
