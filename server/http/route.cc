#include "server/http/route.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace opmux::http {
namespace {

using metrics::Method;

struct Endpoint {
  const char* verb;
  absl::string_view path;  // With * for a model, and its version if that is given.
  Method method;
  Route::Kind kind = Route::Kind::kCall;
};

constexpr std::array kEndpoints = {
    Endpoint{"POST", "v2/models/*/infer", Method::kModelInfer},
    Endpoint{"GET", "v2/health/live", Method::kOther, Route::Kind::kLive},
    Endpoint{"GET", "v2/health/ready", Method::kOther, Route::Kind::kReady},
    Endpoint{"GET", "v2", Method::kServerMetadata},
    Endpoint{"GET", "v2/models/*", Method::kModelMetadata},
    Endpoint{"GET", "v2/models/*/ready", Method::kModelReady},
    Endpoint{"GET", "v2/models/*/config", Method::kModelConfig},
    Endpoint{"GET", "v2/models/*/stats", Method::kModelStatistics},
    Endpoint{"GET", "v2/models/stats", Method::kModelStatistics},
    Endpoint{"POST", "v2/repository/index", Method::kRepositoryIndex}};

// Moves the model and its version from the path to `subject`. No name of a model needs escaping.
std::string PatternOf(absl::string_view path, inference::Service::Subject& subject) {
  std::vector<absl::string_view> parts = absl::StrSplit(path, '/', absl::SkipEmpty());
  if (parts.size() >= 3 && parts[1] == "models" && !(parts.size() == 3 && parts[2] == "stats")) {
    subject.model = std::string(std::exchange(parts[2], "*"));
    if (parts.size() >= 5 && parts[3] == "versions") {
      subject.version = std::string(parts[4]);
      parts.erase(parts.begin() + 3, parts.begin() + 5);
    }
  }
  return absl::StrJoin(parts, "/");
}

}  // namespace

Route Route::Of(absl::string_view verb, absl::string_view target) {
  if (absl::ConsumePrefix(&target, "http://") || absl::ConsumePrefix(&target, "https://")) {
    target.remove_prefix(std::min(target.find('/'), target.size()));
  }
  const absl::string_view path = target.substr(0, target.find('?'));
  Route route;
  const std::string pattern = PatternOf(path, route.subject);
  const auto* endpoint = std::ranges::find(kEndpoints, pattern, &Endpoint::path);
  if (endpoint == kEndpoints.end()) {
    route.error = inference::NotServed(absl::StrCat(Printable(verb), " ", Printable(path)));
    if (!absl::StartsWith(pattern, "v2/")) {
      route.error =
          absl::NotFoundError(absl::StrCat(route.error.message(), "; its API is under /v2"));
    }
    return route;
  }
  route.method = endpoint->method;
  route.verb = endpoint->verb;
  route.kind = (verb == "HEAD" ? "GET" : verb) == route.verb ? endpoint->kind : Kind::kWrongVerb;
  if (route.kind == Kind::kWrongVerb) {
    route.error = Invalid(Printable(path), " takes ", route.verb, ", not ", Printable(verb));
  }
  return route;
}

int HttpCodeOf(absl::StatusCode code) {
  using enum absl::StatusCode;
  switch (code) {
    case kInvalidArgument:
    case kOutOfRange:
    case kFailedPrecondition:
    case kCancelled:
      return 400;
    case kUnauthenticated:
      return 401;
    case kNotFound:
      return 404;
    case kDeadlineExceeded:
      return 408;
    case kResourceExhausted:
      return 413;
    case kUnimplemented:
      return 501;
    case kUnavailable:
      return 503;
    default:
      return 500;
  }
}

}  // namespace opmux::http
