#include "server/inference/service.h"

#include "server/inference/describe.h"
#include "server/inference/json_writer.h"
#include "server/wire/scan.h"

namespace opmux::inference {

using metrics::Method;

absl::StatusOr<absl::Cord> Service::Answer(Method method, const metrics::Client& client,
                                           const Subject& subject, Format format) const {
  absl::StatusOr<absl::Cord> reply = Describe(method, subject, format);
  daemon_.log.Record({method, client, reply.status(), reply.status()});
  return reply;
}

absl::StatusOr<absl::Cord> Service::Answer(Method method, const metrics::Client& client,
                                           const absl::Cord& request) const {
  pb::ModelReadyRequest subject;  // All requests about a model have its two fields.
  pb::RepositoryIndexRequest index;
  const absl::Status status = method == Method::kRepositoryIndex
                                  ? wire::ParseSmall(request, index)
                                  : wire::ParseSmall(request, subject);
  if (!status.ok()) return daemon_.Refuse(method, client, status);
  return Answer(method, client, {subject.name(), subject.version()}, Format::kProtobuf);
}

// Over HTTP, the protocol leaves out a response's wrapper where it has only one field.
absl::StatusOr<absl::Cord> Service::Describe(Method method, const Subject& subject,
                                             Format format) const {
  const bool json = format == Format::kJson;
  const auto encode = [json](const google::protobuf::Message& message) {
    return json ? ToJson(message) : absl::Cord(message.SerializeAsString());
  };
  const std::shared_ptr<const RegistrySnapshot> registry = daemon_.registry.snapshot();
  if (method == Method::kServerMetadata) return encode(DescribeServer());
  if (method == Method::kRepositoryIndex) {
    const pb::RepositoryIndexResponse index = IndexOf(*registry);
    return json ? ToJson(index, *index.GetDescriptor()->field(0)) : encode(index);
  }
  if (method == Method::kModelStatistics && subject.model.empty()) {
    return encode(StatisticsOf(registry->List(), daemon_.counters));
  }
  const absl::StatusOr<ServedModel> model =
      ServedModel::Find(*registry, repository_, subject.model, subject.version);
  if (method == Method::kModelReady && (model.ok() || !json)) {
    pb::ModelReadyResponse response;
    response.set_ready(model.ok());
    return json ? absl::Cord(absl::StrCat(R"({"name":")", subject.model, R"(","ready":true})"))
                : encode(response);
  }
  OPMUX_RETURN_IF_ERROR(model.status());
  if (method == Method::kModelMetadata) return encode(MetadataOf(*model, *registry));
  if (method == Method::kModelStatistics) {
    return encode(StatisticsOf({model->op.get()}, daemon_.counters));
  }
  pb::ModelConfigResponse response;
  *response.mutable_config() = ConfigOf(*model, batching_);
  return json ? encode(response.config()) : encode(response);
}

}  // namespace opmux::inference
