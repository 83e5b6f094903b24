#include "server/inference/describe.h"

#include "server/graph/composite.h"

namespace opmux::inference {
namespace {

constexpr const char* kPlatform = "opmux";

struct TensorInfo {
  std::string name;
  std::optional<Dtype> dtype;
  Shape shape;  // A size that varies is -1.
};

// A configuration may fix sizes that the model leaves open, and load generators rely on those.
template <class Described>
TensorInfo InfoOf(const std::string& name, const DeclaredType& type, const Described* configured,
                  bool batched) {
  TensorInfo info = {name, type.dtype, Shape(type.rank.value_or(1), -1)};
  if (configured != nullptr && !configured->dims().empty()) {
    info.shape.assign(configured->dims().begin(), configured->dims().end());
    if (batched) info.shape.insert(info.shape.begin(), -1);
  }
  for (size_t i = 0; i < type.dims.size(); ++i) {
    info.shape[i] = type.dims[i].size.value_or(info.shape[i]);
  }
  return info;
}

template <class Described>
const Described* Named(const google::protobuf::RepeatedPtrField<Described>& tensors,
                       const std::string& name) {
  const auto found = std::ranges::find(tensors, name, &Described::name);
  return found == tensors.end() ? nullptr : &*found;
}

struct Tensors {
  explicit Tensors(const ServedModel& model)
      : config(model.config != nullptr ? *model.config : pb::ModelConfig::default_instance()) {
    const auto& [def, composite] = std::tie(*model.op->def, *model.op->composite);
    const auto type = [](const std::vector<DeclaredType>& types, size_t i) {
      return types.empty() ? DeclaredType() : types[i];
    };
    const bool batched = config.max_batch_size() > 0;
    for (size_t i = 0; i < def.inputs.size(); ++i) {
      const std::string& name = def.inputs[i].name;
      inputs.push_back(
          InfoOf(name, type(composite.input_types, i), Named(config.input(), name), batched));
    }
    for (const size_t i : model.DefaultOutputs()) {
      const std::string& name = def.outputs[i].name;
      outputs.push_back(
          InfoOf(name, type(composite.output_types, i), Named(config.output(), name), batched));
    }
  }

  // Above 0, it tells a client that each tensor begins with a batch dimension.
  int MaxBatchSize(int64_t otherwise) const {
    const auto has_rows = [](const TensorInfo& each) {
      return !each.shape.empty() && each.shape[0] == -1;
    };
    if (!std::ranges::all_of(inputs, has_rows) || !std::ranges::all_of(outputs, has_rows)) return 0;
    const bool decided =
        config.max_batch_size() > 0 || !config.input().empty() || !config.output().empty();
    return decided ? config.max_batch_size() : static_cast<int>(otherwise);
  }

  const pb::ModelConfig& config;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

// Of ops that are sorted, whether the next has the same name and, if asked, the same major number.
bool IsSuperseded(absl::Span<const RegisteredOp* const> ops, size_t i, bool within_major) {
  return i + 1 < ops.size() && ops[i + 1]->def->name == ops[i]->def->name &&
         (!within_major || ops[i + 1]->def->version.major == ops[i]->def->version.major);
}

void Count(const metrics::ModelCounters& counters, pb::ModelStatistics& statistics) {
  const auto set = [](pb::StatisticDuration* duration, uint64_t count, uint64_t nanoseconds) {
    duration->set_count(count);
    duration->set_ns(nanoseconds);
  };
  const uint64_t failures = counters.failures.total();  // First, since it follows the calls.
  const uint64_t failed_time = counters.failure_nanoseconds.total();
  const uint64_t calls = counters.calls.total();
  const uint64_t queued = counters.queue_nanoseconds.total();
  const uint64_t ran = counters.call_nanoseconds.total();
  statistics.set_inference_count(counters.rows.total());
  statistics.set_execution_count(counters.runs.total());
  if (calls > 0) {
    const auto last = std::chrono::system_clock::now() - (Clock::now() - counters.last_call.load());
    statistics.set_last_inference(last.time_since_epoch() / std::chrono::milliseconds(1));
  }
  pb::InferStatistics& times = *statistics.mutable_inference_stats();
  set(times.mutable_success(), calls - std::min(calls, failures), queued + ran - failed_time);
  set(times.mutable_fail(), failures, failed_time);
  set(times.mutable_queue(), calls, queued);
  set(times.mutable_compute_infer(), calls, ran);
  // Tensors are not moved apart from the run, and there is no cache. Clients expect all four.
  set(times.mutable_compute_input(), calls, 0);
  set(times.mutable_compute_output(), calls, 0);
  set(times.mutable_cache_hit(), 0, 0);
  set(times.mutable_cache_miss(), 0, 0);
}

}  // namespace

pb::ServerMetadataResponse DescribeServer() {
  pb::ServerMetadataResponse response;
  response.set_name("opmux");
  response.set_version(OPMUX_VERSION);
  for (const char* name : {"binary_tensor_data", "model_configuration", "statistics"}) {
    response.add_extensions(name);
  }
  return response;
}

pb::RepositoryIndexResponse IndexOf(const RegistrySnapshot& registry) {
  pb::RepositoryIndexResponse response;
  const std::vector<const RegisteredOp*> ops = registry.List();
  for (size_t i = 0; i < ops.size(); ++i) {
    if (ops[i]->composite == nullptr || IsSuperseded(ops, i, /*within_major=*/true)) continue;
    auto& entry = *response.add_models();
    entry.set_name(std::string(ModelOfOp(ops[i]->def->name)));
    entry.set_version(absl::StrCat(ops[i]->def->version.major));
    entry.set_state("READY");
  }
  return response;
}

pb::ModelMetadataResponse MetadataOf(const ServedModel& model, const RegistrySnapshot& registry) {
  pb::ModelMetadataResponse response;
  response.set_name(std::string(ModelOfOp(model.op->def->name)));
  response.set_platform(kPlatform);
  const std::vector<const RegisteredOp*> ops = registry.List(model.op->def->name);
  for (size_t i = 0; i < ops.size(); ++i) {
    if (IsSuperseded(ops, i, /*within_major=*/true)) continue;
    response.add_versions(absl::StrCat(ops[i]->def->version.major));
  }
  const auto describe = [](const TensorInfo& info, pb::ModelMetadataResponse::TensorMetadata* to) {
    to->set_name(info.name);
    if (info.dtype) to->set_datatype(DatatypeOf(*info.dtype));
    to->mutable_shape()->Add(info.shape.begin(), info.shape.end());
  };
  const Tensors tensors(model);
  for (const TensorInfo& input : tensors.inputs) describe(input, response.add_inputs());
  for (const TensorInfo& output : tensors.outputs) describe(output, response.add_outputs());
  return response;
}

pb::ModelConfig ConfigOf(const ServedModel& model, const BatcherOptions& batching) {
  const Tensors tensors(model);
  pb::ModelConfig config;
  config.set_name(std::string(ModelOfOp(model.op->def->name)));
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  config.set_max_batch_size(tensors.MaxBatchSize(batching.max_rows));
  const bool batched = config.max_batch_size() > 0;
  if (batched && batching.enabled) config.mutable_dynamic_batching();
  if (tensors.config.has_version_policy()) {
    *config.mutable_version_policy() = tensors.config.version_policy();
  }
  const auto describe = [batched](const TensorInfo& info, auto* to) {
    to->set_name(info.name);
    if (info.dtype) to->set_data_type(DataTypeOf(*info.dtype));
    to->mutable_dims()->Add(info.shape.begin() + (batched ? 1 : 0), info.shape.end());
    return to;
  };
  for (const TensorInfo& input : tensors.inputs) {
    const pb::ModelInput* configured = Named(tensors.config.input(), input.name);
    pb::ModelInput* described = describe(input, config.add_input());
    if (configured != nullptr) described->set_format(configured->format());
  }
  for (const TensorInfo& output : tensors.outputs) describe(output, config.add_output());
  return config;
}

pb::ModelStatisticsResponse StatisticsOf(absl::Span<const RegisteredOp* const> ops,
                                         const metrics::Counters& counters) {
  absl::flat_hash_map<std::string, const metrics::ModelCounters*> counted;
  counters.ForEachModel(
      [&](const std::string& name, const metrics::ModelCounters& each) { counted[name] = &each; });
  const metrics::ModelCounters never_called;
  pb::ModelStatisticsResponse response;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (ops[i]->composite == nullptr || IsSuperseded(ops, i, /*within_major=*/false)) continue;
    pb::ModelStatistics& statistics = *response.add_model_stats();
    statistics.set_name(std::string(ModelOfOp(ops[i]->def->name)));
    statistics.set_version(absl::StrCat(ops[i]->def->version.major));
    const auto found = counted.find(ops[i]->def->name);
    Count(found != counted.end() ? *found->second : never_called, statistics);
  }
  return response;
}

}  // namespace opmux::inference
