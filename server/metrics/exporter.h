// The daemon's counters and gauges as Prometheus reads them.
#pragma once

#include <string>

#include "server/metrics/counters.h"

namespace opmux::metrics {

// In Prometheus's text format, version 0.0.4.
std::string Export(const Counters& counters, const Gauges& gauges);

}  // namespace opmux::metrics
