// Accepts connections on the local sockets, and reads what each sends first: memory to share, or
// the greeting that opens calls. One thread does so, and waits for no client.
#pragma once

#include <functional>
#include <memory>

#include "absl/types/span.h"
#include "server/local/mapping.h"
#include "server/memory/regions.h"

namespace opmux::local {

struct Greeting {
  absl::string_view name, token;
  absl::Span<const absl::string_view> places;  // The daemon must listen at one, if there are any.
};

class Greeter {
 public:
  // Gets a connection with its greeting, and must answer it with Say.
  using Welcome = std::function<void(Descriptor, const Greeting&)>;

  // `regions` outlives it.
  static std::unique_ptr<Greeter> Start(std::vector<Descriptor> listeners,
                                        const SharingLimits& limits, Regions& regions,
                                        Welcome welcome);

  // Removes all its regions. Each one's connection closes when the work that uses it ends.
  virtual ~Greeter() = default;
};

// Answers a fresh connection with one short line.
void Say(int connection, absl::string_view line);

}  // namespace opmux::local
