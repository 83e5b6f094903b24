// Serves /metrics on one thread that waits for no client. prometheus-cpp's own server gives each
// connection a thread, so a few silent ones would hold up a scrape.
#pragma once

#include <functional>
#include <memory>

#include "server/host/address.h"

namespace opmux::http {

class MetricsDoor {
 public:
  // `read` gives the body of a scrape.
  static absl::StatusOr<std::unique_ptr<MetricsDoor>> Open(const host::Address& address,
                                                           std::function<std::string()> read);

  virtual ~MetricsDoor() = default;

  // With the port that was chosen.
  virtual const std::string& url() const = 0;
};

}  // namespace opmux::http
