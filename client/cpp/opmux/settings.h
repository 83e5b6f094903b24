// How a client reaches the daemon. Each default comes from the environment.
#pragma once

#include <optional>
#include <string>

namespace opmux {

// OPMUX_ADDRESS, or else "127.0.0.1:7470".
std::string DefaultAddress();

struct ClientSettings {
  ClientSettings();

  std::string address;  // "host:port", "unix:path", or any other target of gRPC's.
  std::string name;     // OPMUX_CLIENT_NAME, or "program[pid]@host". Clients take turns by it.

  // The same daemon's --memory_socket, which then carries the calls. With "" they use gRPC. If it
  // is unset, that is OPMUX_MEMORY_SOCKET, or else the socket of this user's daemon at a loopback
  // address.
  std::optional<std::string> memory_socket;

  // Paths. With a CA, TCP connections use TLS.
  std::string token_file;   // OPMUX_TOKEN_FILE
  std::string tls_ca;       // OPMUX_TLS_CA
  std::string client_cert;  // OPMUX_CLIENT_CERT
  std::string client_key;   // OPMUX_CLIENT_KEY

  // OPMUX_BALANCE=1. Spreads calls over the healthy daemons at all of the target's addresses, and
  // repeats a batch that one of them fails to answer. Batches cannot then write to shared memory.
  bool balance = false;
};

}  // namespace opmux
