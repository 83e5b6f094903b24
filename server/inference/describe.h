// The protocol's descriptions of the daemon and its models.
#pragma once

#include "inference/grpc_service.pb.h"
#include "server/inference/datatype.h"
#include "server/inference/served_model.h"
#include "server/metrics/counters.h"
#include "server/schedule/batcher.h"

namespace opmux::inference {

pb::ServerMetadataResponse DescribeServer();

// An entry for each major version of each registered op.
pb::RepositoryIndexResponse IndexOf(const RegistrySnapshot& registry);

pb::ModelMetadataResponse MetadataOf(const ServedModel& model, const RegistrySnapshot& registry);

// The settings that are in effect.
pb::ModelConfig ConfigOf(const ServedModel& model, const BatcherOptions& batching);

// `ops` are sorted by name and version. Each name has one entry, which counts all its versions.
pb::ModelStatisticsResponse StatisticsOf(absl::Span<const RegisteredOp* const> ops,
                                         const metrics::Counters& counters);

}  // namespace opmux::inference
