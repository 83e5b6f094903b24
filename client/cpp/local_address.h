// Finds a daemon's Unix socket, and connects to it.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace opmux::internal {

// Where this user's daemon at that address has its socket; empty unless it is a loopback one.
std::string DefaultSocketOf(const std::string& address);

// Where the address leads, as words of a greeting that each follow a tab; or why it leads nowhere.
absl::StatusOr<std::string> PlacesOf(const std::string& address);

// Returns the errno, or 0. EACCES also means that a default socket could be another user's.
int ConnectTo(int socket, const std::string& path);

// Why nothing is at that address, or "" if something may be. It waits for a moment at most.
std::string WhyAbsent(const std::string& address);

}  // namespace opmux::internal
