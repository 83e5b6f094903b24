// Serves /metrics on a thread of its own, reading the counters at each scrape.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/metrics/counters.h"

namespace opmux::metrics {

class Exporter {
 public:
  // `address` is "ip:port". What the arguments refer to outlives the exporter.
  static absl::StatusOr<std::unique_ptr<Exporter>> Start(const std::string& address,
                                                         const Counters& counters,
                                                         std::function<Gauges()> gauges);

  virtual ~Exporter() = default;
  virtual int port() const = 0;
};

}  // namespace opmux::metrics
