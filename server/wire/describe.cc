#include "server/wire/describe.h"

#include "kernels/core/status.h"
#include "server/graph/composite.h"
#include "server/wire/dtype.h"

namespace opmux::wire {
namespace {

struct ValueWriter {
  void operator()(std::monostate /*absent*/) const {}
  void operator()(int64_t value) const { (*this)(static_cast<double>(value)); }
  void operator()(double value) const { Wire().set_number_value(value); }
  void operator()(bool value) const { Wire().set_bool_value(value); }
  void operator()(const std::string& value) const { Wire().set_string_value(value); }
  void operator()(Dtype value) const { Wire().set_string_value(std::string(Name(value))); }
  template <class T>
  void operator()(const std::vector<T>& values) const {
    google::protobuf::ListValue& list = *Wire().mutable_list_value();
    for (const T value : values) list.add_values()->set_number_value(static_cast<double>(value));
  }
  google::protobuf::Value& Wire() const { return *attr.mutable_default_value(); }

  v1::OpInfo::Attr& attr;
};

void DescribeArg(const ArgDef& arg, v1::OpInfo::Arg& wire) {
  wire.set_name(arg.name);
  wire.set_optional(arg.optional);
  wire.set_variadic(arg.variadic);
}

void DescribeType(const DeclaredType& type, v1::InputType& wire) {
  if (type.dtype) wire.set_dtype(ToWire(*type.dtype));
  if (type.rank) wire.set_rank(*type.rank);
  for (const DeclaredType::Dim& dim : type.dims) {
    v1::InputType::Dim& described = *wire.add_dims();
    if (dim.size) described.set_size(*dim.size);
    described.set_name(dim.name);
  }
}

void DescribeComposite(const Composite& composite, v1::OpInfo& wire) {
  for (int i = 0; const DeclaredType& type : composite.input_types) {
    DescribeType(type, *wire.mutable_inputs(i++)->mutable_type());
  }
  for (int i = 0; const DeclaredType& type : composite.output_types) {
    DescribeType(type, *wire.mutable_outputs(i++)->mutable_type());
  }
  if (composite.model != nullptr) wire.set_weight_bytes(composite.model->weight_bytes);
}

void DescribeAttr(const AttrDef& attr, v1::OpInfo::Attr& wire) {
  wire.set_name(attr.name);
  wire.set_type(std::string(Name(attr.type)));
  wire.set_required(attr.required);
  wire.set_doc(attr.doc);
  for (size_t i = 0; i < attr.choices.size(); ++i) {
    absl::StrAppend(wire.mutable_doc(), i == 0 ? " One of " : ", ", Quote(attr.choices[i]),
                    i + 1 == attr.choices.size() ? "." : "");
  }
  std::visit(ValueWriter{wire}, attr.default_value);
}

void DescribeOp(const RegisteredOp& op, v1::OpInfo& wire) {
  const OpDef& def = *op.def;
  wire.set_name(def.name);
  wire.set_version(def.version.ToString());
  wire.set_category(def.category);
  wire.set_doc(def.doc);
  wire.set_deprecation(def.deprecation);
  wire.set_broadcasts(def.kind == OpKind::kElementwise && def.inputs.size() > 1);
  wire.set_commutative(def.commutative);
  wire.set_associative(def.associative);
  wire.set_complexity(std::string(Name(def.complexity)));
  for (const ArgDef& arg : def.inputs) DescribeArg(arg, *wire.add_inputs());
  for (const ArgDef& arg : def.outputs) DescribeArg(arg, *wire.add_outputs());
  if (op.composite != nullptr) DescribeComposite(*op.composite, wire);
  for (const AttrDef& attr : def.attrs) DescribeAttr(attr, *wire.add_attrs());
  for (const KernelDef& kernel : op.kernels) {
    v1::OpInfo::Kernel& info = *wire.add_kernels();
    info.set_backend(std::string(Name(kernel.backend)));
    for (const Dtype dtype : kAllDtypes) {
      if (kernel.dtypes.contains(dtype)) info.add_dtypes(ToWire(dtype));
    }
  }
}

void DescribeUse(const metrics::OpUse& use, v1::GetStatsResponse::OpUse& wire) {
  wire.set_op(use.op);
  wire.set_executions(use.executions);
  wire.set_elements(use.elements);
  wire.set_bytes(use.bytes);
  wire.set_seconds(use.seconds);
  wire.set_approximations(use.approximations);
  wire.set_predicted_seconds_per_element(use.predicted_seconds_per_element);
  for (size_t i = 0; i < use.strategies.size(); ++i) {
    if (use.strategies[i] > 0) (*wire.mutable_strategies())[kStrategyNames[i]] = use.strategies[i];
  }
}

void DescribeDevice(const metrics::Gauges::Device& device, v1::GetStatsResponse::Device& wire) {
  wire.set_name(device.name);
  wire.set_description(device.description);
  wire.set_healthy(device.healthy);
  wire.set_utilization(device.utilization);
  wire.set_memory_used_bytes(device.memory_used_bytes);
  wire.set_memory_budget_bytes(device.memory_budget_bytes);
  wire.set_queued(device.queued);
}

}  // namespace

absl::StatusOr<v1::ListOpsResponse> DescribeOps(const RegistrySnapshot& registry,
                                                absl::string_view name) {
  if (!name.empty() && !registry.Has(name)) return registry.Misspelt(name);
  v1::ListOpsResponse response;
  for (const RegisteredOp* op : registry.List(name)) DescribeOp(*op, *response.add_ops());
  return response;
}

v1::GetStatsResponse DescribeStats(const metrics::Stats& stats) {
  using metrics::Event;
  v1::GetStatsResponse response;
  v1::GetStatsResponse::Registry& registry = *response.mutable_registry();
  registry.set_op_lookups(stats[Event::kOpLookup]);
  registry.set_cache_hits(stats[Event::kCacheHit]);
  registry.set_cache_misses(stats[Event::kCacheMiss]);
  v1::GetStatsResponse::Batcher& batcher = *response.mutable_batcher();
  batcher.set_groups(stats.groups());
  batcher.set_batched_ops(stats[Event::kBatchedOp]);
  batcher.set_unbatched_ops(stats[Event::kUnbatchedOp]);
  batcher.set_mean_group_size(stats.mean_group_size());
  batcher.set_efficiency(stats.batcher_efficiency());
  batcher.set_launches_saved(stats[Event::kLaunchSaved]);
  for (const metrics::OpUse& use : stats.ops) DescribeUse(use, *response.add_ops());
  for (const metrics::ModelUse& model : stats.models) {
    v1::GetStatsResponse::ModelUse& wire = *response.add_models();
    wire.set_name(model.name);
    wire.set_calls(model.calls);
    wire.set_rows(model.rows);
    wire.set_runs(model.runs);
    wire.set_queue_seconds(model.queue_seconds);
    wire.set_run_seconds(model.run_seconds);
  }
  for (const auto& device : stats.gauges.devices) DescribeDevice(device, *response.add_devices());
  for (const metrics::Gauges::Client& client : stats.gauges.clients) {
    v1::GetStatsResponse::Client& wire = *response.add_clients();
    wire.set_name(client.name);
    wire.set_requests(client.requests);
    wire.set_seconds(client.seconds);
    wire.set_held_bytes(client.held_bytes);
  }
  for (std::string& advice : metrics::Recommend(stats)) {
    response.add_recommendations(std::move(advice));
  }
  response.set_open_streams(stats.gauges.open_streams);
  response.set_shared_regions(stats.gauges.shared_regions);
  response.set_daemon_version(OPMUX_VERSION);
  return response;
}

}  // namespace opmux::wire
