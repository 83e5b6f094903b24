// What an HTTP request asks for, by its method and target, and how a status is told to its client.
#pragma once

#include "server/inference/service.h"

namespace opmux::http {

struct Route {
  enum class Kind : uint8_t { kLive, kReady, kCall, kWrongVerb, kUnserved };

  static Route Of(absl::string_view verb, absl::string_view target);

  Kind kind = Kind::kUnserved;
  metrics::Method method = metrics::Method::kOther;  // Of a call.
  inference::Service::Subject subject;
  const char* verb = "";  // The one that the target takes.
  absl::Status error;     // Set for the last two kinds.
};

int HttpCodeOf(absl::StatusCode code);

}  // namespace opmux::http
