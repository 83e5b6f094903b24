// The sockets that clients of the same user find by themselves, from the daemon's address.
#pragma once

#include <string>

#include "server/host/address.h"

namespace opmux::local {

// Where to listen for the daemon at that numeric loopback address. It makes the user's folder, and
// removes the sockets that killed daemons have left there.
absl::StatusOr<host::Address> PrepareDefaultSocket(absl::string_view address);

}  // namespace opmux::local
