#include "client/cli/report.h"

#include <google/protobuf/util/json_util.h>

#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "opmux/request.h"
#include "proto/plain_text.h"

namespace opmux::cli {
namespace {

std::string FormatValue(const google::protobuf::Value& value) {
  if (value.has_number_value()) return absl::StrCat(value.number_value());
  if (value.has_bool_value()) return value.bool_value() ? "true" : "false";
  if (value.has_string_value()) return absl::StrCat("\"", value.string_value(), "\"");
  if (!value.has_list_value()) return "null";
  const auto item = [](std::string* out, const auto& each) { *out += FormatValue(each); };
  return absl::StrCat("[", absl::StrJoin(value.list_value().values(), ",", item), "]");
}

// "f32[batch,3,?]".
std::string FormatType(const v1::InputType& type) {
  std::string text = type.dtype() == v1::DTYPE_UNSPECIFIED ? "" : DtypeName(type.dtype());
  if (!type.has_rank()) return text;
  if (type.dims().empty() && type.rank() > 0) return absl::StrCat(text, " of rank ", type.rank());
  const auto describe = [](std::string* out, const v1::InputType::Dim& dim) {
    *out += dim.has_size()       ? absl::StrCat(dim.size())
            : dim.name().empty() ? "?"
                                 : PlainText(dim.name());
  };
  return absl::StrCat(text, "[", absl::StrJoin(type.dims(), ",", describe), "]");
}

double Ratio(uint64_t part, double whole) {
  return whole > 0 ? static_cast<double>(part) / whole : 0;
}

void AppendClients(const v1::GetStatsResponse& stats, std::string& out) {
  if (stats.clients().empty()) return;
  absl::StrAppendFormat(&out, "\n%10s %10s %10s  %s\n", "seconds", "batches", "MiB held", "client");
  for (const v1::GetStatsResponse::Client& client : stats.clients()) {
    absl::StrAppendFormat(&out, "%10.3f %10d %10.1f  %s\n", client.seconds(), client.requests(),
                          Ratio(client.held_bytes(), 1 << 20), client.name());
  }
}

void AppendModels(const v1::GetStatsResponse& stats, std::string& out) {
  if (stats.models().empty()) return;
  absl::StrAppendFormat(&out, "\n%10s %10s %10s %10s %10s  %s\n", "calls", "rows", "calls/run",
                        "queue ms", "run ms", "model");
  for (const v1::GetStatsResponse::ModelUse& use : stats.models()) {
    const auto calls = static_cast<double>(use.calls());
    const auto runs = static_cast<double>(use.runs());
    absl::StrAppendFormat(&out, "%10d %10d %10.1f %10.3f %10.3f  %s\n", use.calls(), use.rows(),
                          Ratio(calls, runs), Ratio(use.queue_seconds() * 1e3, calls),
                          Ratio(use.run_seconds() * 1e3, runs), use.name());
  }
}

void AppendOpUse(const v1::GetStatsResponse& stats, std::string& out) {
  if (stats.ops().empty()) return;
  absl::StrAppendFormat(&out, "\n%-14s %10s %14s %10s %8s  %s\n", "op", "runs", "elements", "ms",
                        "GB/s", "strategies");
  for (const v1::GetStatsResponse::OpUse& use : stats.ops()) {
    std::map<std::string, uint64_t> strategies(use.strategies().begin(), use.strategies().end());
    if (use.approximations() > 0) strategies["approximate"] = use.approximations();
    absl::StrAppendFormat(&out, "%-14s %10d %14d %10.3f %8.2f  %s\n", use.op(), use.executions(),
                          use.elements(), use.seconds() * 1e3,
                          Ratio(use.bytes(), use.seconds() * 1e9),
                          absl::StrJoin(strategies, ", ", absl::PairFormatter(" ")));
  }
}

}  // namespace

std::string FormatSignature(const v1::OpInfo& op) {
  std::vector<std::string> parts;
  for (const v1::OpInfo::Arg& arg : op.inputs()) {
    const std::string name = PlainText(arg.name());
    parts.push_back(arg.optional() ? absl::StrCat("[", name, "]")
                                   : absl::StrCat(name, arg.variadic() ? "..." : ""));
  }
  for (const v1::OpInfo::Attr& attr : op.attrs()) {
    parts.push_back(absl::StrCat(
        attr.name(), "=",
        attr.required() ? absl::StrCat("<", attr.type(), ">") : FormatValue(attr.default_value())));
  }
  return absl::StrCat(op.name(), "(", absl::StrJoin(parts, ", "), ")");
}

std::string FormatOpList(const v1::ListOpsResponse& list) {
  std::string out;
  for (const v1::OpInfo& op : list.ops()) {
    absl::StrAppendFormat(&out, "%-14s %-7s %-11s %s%s\n", op.name(), op.version(), op.category(),
                          op.deprecation().empty() ? "" : "Deprecated. ", PlainText(op.doc()));
  }
  return out;
}

std::string FormatOpDetails(const v1::ListOpsResponse& list) {
  std::string out;
  for (const v1::OpInfo& op : list.ops()) {
    const auto name = [](std::string* to, const auto& arg) { *to += PlainText(arg.name()); };
    absl::StrAppend(&out, FormatSignature(op), " -> ", absl::StrJoin(op.outputs(), ", ", name),
                    op.doc().empty() ? "" : "\n  ", PlainText(op.doc()), "\n  version ",
                    op.version(), ", ", op.category(), ", ", op.complexity(),
                    op.broadcasts() ? ", broadcasts" : "", op.commutative() ? ", commutative" : "",
                    op.associative() ? ", associative" : "", "\n");
    for (const bool inputs : {true, false}) {
      for (const v1::OpInfo::Arg& arg : inputs ? op.inputs() : op.outputs()) {
        if (!arg.has_type()) continue;
        absl::StrAppend(&out, inputs ? "  input " : "  output ", PlainText(arg.name()), ": ",
                        FormatType(arg.type()), "\n");
      }
    }
    if (op.weight_bytes() > 0)
      absl::StrAppendFormat(&out, "  weights: %.1f MiB (%d bytes)\n",
                            Ratio(op.weight_bytes(), 1 << 20), op.weight_bytes());
    if (!op.deprecation().empty()) {
      absl::StrAppend(&out, "  deprecated: ", PlainText(op.deprecation()), "\n");
    }
    for (const v1::OpInfo::Attr& attr : op.attrs()) {
      absl::StrAppend(&out, "  ", attr.name(), " (", attr.type(), "): ", attr.doc(), "\n");
    }
    for (const v1::OpInfo::Kernel& kernel : op.kernels()) {
      absl::StrAppend(&out, "  ", kernel.backend(), " kernel:");
      for (const int dtype : kernel.dtypes()) out += " " + DtypeName(static_cast<v1::Dtype>(dtype));
      out += "\n";
    }
  }
  return out;
}

std::string FormatStats(const v1::GetStatsResponse& stats) {
  constexpr double kMiB = 1 << 20;
  std::string out = absl::StrCat("opmuxd ", stats.daemon_version(), "\n");
  for (const v1::GetStatsResponse::Device& device : stats.devices()) {
    absl::StrAppendFormat(&out, "%s (%s): %s, %.0f%% busy, %d queued, %.1f of %.0f MiB in use\n",
                          device.name(), device.description(),
                          device.healthy() ? "healthy" : "FAILED", 100 * device.utilization(),
                          device.queued(), Ratio(device.memory_used_bytes(), kMiB),
                          Ratio(device.memory_budget_bytes(), kMiB));
  }
  const v1::GetStatsResponse::Registry& registry = stats.registry();
  const uint64_t steps = registry.cache_hits() + registry.cache_misses();
  absl::StrAppendFormat(&out, "registry: %d look-ups; kernel cache: %d hits in %d steps (%.1f%%)\n",
                        registry.op_lookups(), registry.cache_hits(), steps,
                        100 * Ratio(registry.cache_hits(), static_cast<double>(steps)));
  const v1::GetStatsResponse::Batcher& batcher = stats.batcher();
  absl::StrAppendFormat(&out,
                        "batcher: %.1f%% of ops batched, in %d groups of %.1f; %d launches saved\n",
                        100 * batcher.efficiency(), batcher.groups(), batcher.mean_group_size(),
                        batcher.launches_saved());
  absl::StrAppendFormat(&out, "open: %d streams, %d shared regions\n", stats.open_streams(),
                        stats.shared_regions());
  AppendClients(stats, out);
  AppendModels(stats, out);
  AppendOpUse(stats, out);
  if (!stats.recommendations().empty()) out += "\nRecommendations:\n";
  for (const std::string& advice : stats.recommendations())
    absl::StrAppend(&out, "- ", advice, "\n");
  return out;
}

std::string FormatSteps(const v1::ExecuteBatchResponse& response) {
  std::string out;
  for (const v1::Step& step : response.steps()) {
    if (!step.nodes().empty()) absl::StrAppend(&out, absl::StrJoin(step.nodes(), ", "), ": ");
    absl::StrAppendFormat(&out, "%s on %s: %s%s, waited %.1f us, ran %.1f us\n",
                          absl::StrJoin(step.ops(), " "), step.device(), step.strategy(),
                          step.approximate() ? ", approximate" : "", step.queue_seconds() * 1e6,
                          step.run_seconds() * 1e6);
  }
  if (const v1::Stack& stack = response.stack(); !stack.obstacle().empty()) {
    absl::StrAppend(&out, "not stacked: ", PlainText(stack.obstacle()), "\n");
  } else if (response.has_stack()) {
    absl::StrAppendFormat(&out, "row axes [%s]; in this run: calls %d, rows %d\n",
                          absl::StrJoin(stack.row_axes(), ", "), stack.calls(), stack.rows());
  }
  return out;
}

std::string FormatJson(const google::protobuf::Message& message, bool sparse) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_primitive_fields = !sparse;
  std::string out;
  const auto status = google::protobuf::util::MessageToJsonString(message, &out, options);
  if (!status.ok()) throw std::runtime_error("cannot write JSON: " + status.ToString());
  return out + "\n";
}

std::string FormatJsonFields(const std::map<std::string, std::string>& fields) {
  const auto field = [](std::string* out, const auto& entry) {
    google::protobuf::Value value;
    value.set_string_value(entry.second);
    absl::StrAppend(out, "\"", entry.first,
                    "\":", absl::StripSuffix(FormatJson(value, /*sparse=*/true), "\n"));
  };
  return absl::StrCat("{", absl::StrJoin(fields, ",", field), "}\n");
}

}  // namespace opmux::cli
