// What both doors of the Open Inference Protocol share, and its calls that need no engine job.
// Thread-safe.
#pragma once

#include "server/inference/served_model.h"
#include "server/service/daemon.h"

namespace opmux::inference {

class Service {
 public:
  // What a call other than ModelInfer asks about. Each part may be empty.
  struct Subject {
    std::string model;
    std::string version;
  };

  enum class Format : uint8_t { kProtobuf, kJson };

  // Both outlive it.
  Service(service::Daemon& daemon, const Repository& repository, BatcherOptions batching)
      : daemon_(daemon), repository_(repository), batching_(batching) {}

  service::Daemon& daemon() const { return daemon_; }

  absl::StatusOr<ServedModel> Find(absl::string_view model, absl::string_view version) const {
    return ServedModel::Find(*daemon_.registry.snapshot(), repository_, model, version);
  }

  // Answers, logs and counts a call. In JSON, a model that is not ready is NOT_FOUND.
  absl::StatusOr<absl::Cord> Answer(metrics::Method method, const metrics::Client& client,
                                    const Subject& subject, Format format) const;

  // The same for a serialised request.
  absl::StatusOr<absl::Cord> Answer(metrics::Method method, const metrics::Client& client,
                                    const absl::Cord& request) const;

 private:
  absl::StatusOr<absl::Cord> Describe(metrics::Method method, const Subject& subject,
                                      Format format) const;

  service::Daemon& daemon_;
  const Repository& repository_;
  const BatcherOptions batching_;
};

// The error for a part of the protocol, or of Triton's extensions, that opmux lacks.
inline absl::Status NotServed(absl::string_view what) {
  return absl::UnimplementedError(absl::StrCat("opmux does not serve ", what));
}

}  // namespace opmux::inference
