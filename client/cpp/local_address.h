// Finds a daemon's Unix socket, and connects to it.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace opmux::internal {

// Where this user's daemon at that address has its socket; empty unless it is a loopback one.
std::string DefaultSocketOf(const std::string& address);

// Whether the address may be that of a daemon with those ports, which have spaces between them.
bool MayHavePort(const std::string& address, absl::string_view ports);

// Returns the errno, or 0. EACCES also means that a default socket could be another user's.
int ConnectTo(int socket, const std::string& path);

// Why nothing is at that address, or "" if something may be. It waits for a moment at most.
std::string WhyAbsent(const std::string& address);

}  // namespace opmux::internal
