#include "kernels/plugin/plugin.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "kernels/core/shared_library.h"
#include "kernels/core/status.h"
#include "kernels/plugin/plugin_kernel.h"
#include "kernels/plugin/view.h"

namespace opmux::plugin {
namespace {

std::string Text(const char* text) { return text == nullptr ? "" : text; }

std::vector<ArgDef> Args(const char* names) {
  std::vector<ArgDef> args;
  for (const auto name : absl::StrSplit(Text(names), absl::ByAnyChar(", "), absl::SkipEmpty())) {
    args.push_back({std::string(name)});
  }
  return args;
}

absl::StatusOr<AttrValue> DefaultOf(const opmux_attr& attr) {
  switch (attr.type) {
    case OPMUX_INT:
      return attr.integer;
    case OPMUX_FLOAT:
      return attr.number;
    case OPMUX_FLAG:
      return attr.integer != 0;
    case OPMUX_STRING:
      return Text(attr.text);
    case OPMUX_DTYPE:
      return DtypeOf(attr.integer);
    case OPMUX_INTS:
      return std::vector(attr.integers, attr.integers + attr.count);
    default:
      return std::vector(attr.numbers, attr.numbers + attr.count);
  }
}

absl::StatusOr<OutputTypes> InferWith(const opmux_op& op, size_t output_count, const OpCall& call) {
  std::vector<opmux_tensor> inputs;
  for (const TensorType* input : call.inputs) inputs.push_back(View(*input));
  std::vector<opmux_tensor> outputs(output_count);
  const std::vector<opmux_attr> attrs = View(call.attrs);
  opmux_call asked = {inputs.data(),  inputs.size(), outputs.data(),
                      outputs.size(), attrs.data(),  attrs.size()};
  OPMUX_RETURN_IF_ERROR(Invoke(op.infer, asked));
  OutputTypes types;
  for (const opmux_tensor& output : outputs) {
    OPMUX_ASSIGN_OR_RETURN(const Dtype dtype, DtypeOf(output.dtype));
    if (output.rank > kMaxRank) return Invalid("its result would have rank ", output.rank);
    types.push_back({dtype, {output.shape, output.shape + output.rank}});
  }
  return types;
}

absl::StatusOr<OpDef> DefOf(const opmux_op& op) {
  OpDef def = {.name = Text(op.name),
               .category = "plugin",
               .doc = Text(op.doc),
               .inputs = Args(op.inputs),
               .outputs = Args(op.outputs),
               .complexity = Complexity::kAdvanced};  // Until it has been measured.
  OPMUX_ASSIGN_OR_RETURN(def.version, Version::Parse(Text(op.version)));
  for (const opmux_attr& attr : absl::MakeSpan(op.attrs, op.attr_count)) {
    if (attr.name == nullptr || attr.type > OPMUX_FLOATS) {
      return Invalid("each attribute needs a name, and a known type");
    }
    AttrDef& declared = def.attrs.emplace_back(
        AttrDef{.name = attr.name, .type = static_cast<AttrType>(attr.type), .required = true});
    if (attr.present == 0) continue;
    OPMUX_ASSIGN_OR_RETURN(declared.default_value, DefaultOf(attr));
    declared.required = false;
  }
  if (op.infer == nullptr) {
    def.kind = OpKind::kElementwise;
    def.shape_rule = [](const OpCall& call) { return BroadcastTo(call.dtype, call); };
  } else {
    def.shape_rule = std::bind_front(InferWith, op, def.outputs.size());
  }
  return def;
}

absl::StatusOr<KernelDef> DefOf(const opmux_kernel& kernel, absl::Span<const OpDef> own,
                                FindOp find) {
  KernelDef def = {.op = Text(kernel.op), .from_plugin = true};
  OPMUX_ASSIGN_OR_RETURN(def.version, Version::Parse(Text(kernel.version)));
  const OpDef* op = std::ranges::find_if(
      own, [&](const OpDef& each) { return each.name == def.op && each.version == def.version; });
  if (op == own.end()) op = find(def.op, def.version);
  if (op == nullptr) return absl::NotFoundError("there is no such op at " + def.version.ToString());
  for (const Dtype dtype : kAllDtypes) {
    if ((kernel.dtypes & BitOf(dtype)) != 0) def.dtypes = def.dtypes | DtypeSet{dtype};
  }
  if (kernel.run == nullptr || def.dtypes.empty()) return Invalid("it needs dtypes and a function");
  def.kernel = MakeKernel(kernel.run, op->kind == OpKind::kElementwise);
  return def;
}

}  // namespace

absl::StatusOr<Plugin> Load(const std::string& path, FindOp find) {
  // A bare name would be looked for among the system's libraries.
  OPMUX_ASSIGN_OR_RETURN(SharedLibrary library,
                         SharedLibrary::Open({absl::StrContains(path, '/') ? path : "./" + path}));
  decltype(&opmux_plugin_v1) entry = nullptr;
  library.Bind("opmux_plugin_v1", entry);
  if (entry == nullptr) {
    return Invalid(
        "it does not export opmux_plugin_v1, so it is no plugin, or one for a later daemon");
  }
  const opmux_plugin* table = entry();
  if (table == nullptr) return Invalid("opmux_plugin_v1 gave null");
  return Adopt(*table, find);
}

absl::StatusOr<Plugin> Adopt(const opmux_plugin& table, FindOp find) {
  Plugin plugin;
  for (const opmux_op& op : absl::MakeSpan(table.ops, table.op_count)) {
    absl::StatusOr<OpDef> def = DefOf(op);
    if (!def.ok()) return WithContext(def.status(), "op " + Quote(Text(op.name)));
    plugin.ops.push_back(*std::move(def));
  }
  for (const opmux_kernel& kernel : absl::MakeSpan(table.kernels, table.kernel_count)) {
    absl::StatusOr<KernelDef> def = DefOf(kernel, plugin.ops, find);
    if (!def.ok()) return WithContext(def.status(), "the kernel for " + Quote(Text(kernel.op)));
    plugin.kernels.push_back(*std::move(def));
  }
  for (const OpDef& op : plugin.ops) {
    const auto serves = [&](const KernelDef& each) {
      return each.op == op.name && each.version == op.version;
    };
    if (std::ranges::none_of(plugin.kernels, serves)) return Invalid(op.Id(), " has no kernel");
  }
  return plugin;
}

}  // namespace opmux::plugin
