#include "server/inference/repository.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "proto/message_file.h"
#include "server/graph/composite.h"
#include "server/host/logging.h"
#include "server/inference/datatype.h"

namespace opmux::inference {
namespace {

namespace fs = std::filesystem;

// Each of Triton's settings is in one of these lists, or else it changes results.
constexpr absl::string_view kUsedSettings =
    "name platform backend version_policy max_batch_size input output default_model_filename "
    "data_type dims format";
constexpr absl::string_view kIgnoredSettings =
    "optimization dynamic_batching instance_group cc_model_filenames metric_tags parameters "
    "model_warmup response_cache model_metrics label_filename optional";

bool Lists(absl::string_view settings, absl::string_view name) {
  const auto names = absl::StrSplit(settings, ' ');
  return std::find(names.begin(), names.end(), name) != names.end();
}

absl::Status SortSettings(const google::protobuf::Message& message,
                          std::set<std::string>& ignored) {
  std::vector<const google::protobuf::FieldDescriptor*> given;
  message.GetReflection()->ListFields(message, &given);
  for (const auto* field : given) {
    if (Lists(kIgnoredSettings, field->name())) {
      ignored.insert(field->name());
    } else if (!Lists(kUsedSettings, field->name())) {
      return Invalid("opmux does not have the setting ", field->name(),
                     ", and ignoring it would change results");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSettings(pb::ModelConfig& config, const fs::path& folder) {
  if (!config.backend().empty() && config.backend() != "onnxruntime") {
    return Invalid("its backend is ", Quote(config.backend()),
                   ", but opmux serves only onnxruntime");
  }
  if (!config.platform().empty() && config.platform() != "onnxruntime_onnx") {
    return Invalid("its platform is ", Quote(config.platform()),
                   ", but opmux serves only onnxruntime_onnx");
  }
  if (!config.name().empty() && config.name() != folder.filename()) {
    return Invalid("its name is ", Quote(config.name()), ", but must be its folder's");
  }
  if (config.max_batch_size() < 0) return Invalid("its max_batch_size is negative");
  if (!config.model_transaction_policy().decoupled()) config.clear_model_transaction_policy();
  std::set<std::string> ignored;
  OPMUX_RETURN_IF_ERROR(SortSettings(config, ignored));
  for (const auto& input : config.input()) OPMUX_RETURN_IF_ERROR(SortSettings(input, ignored));
  for (const auto& output : config.output()) OPMUX_RETURN_IF_ERROR(SortSettings(output, ignored));
  if (!ignored.empty()) {
    host::Log(host::Severity::kInfo,
              absl::StrCat("--ops_dir: ", folder.string(),
                           ": these settings are ignored: ", absl::StrJoin(ignored, ", ")));
  }
  return absl::OkStatus();
}

// The highest first. As in Triton, a name with a leading zero is no version.
absl::StatusOr<std::vector<uint32_t>> VersionsIn(const fs::path& folder) {
  std::vector<uint32_t> versions;
  std::error_code error;
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(folder, error), {})) {
    const std::string name = path.filename();
    if (!std::ranges::all_of(name, absl::ascii_isdigit) || (name[0] == '0' && name != "0") ||
        !fs::is_directory(path, error)) {
      continue;
    }
    if (!absl::SimpleAtoi(name, &versions.emplace_back())) {
      return Invalid("the version ", name, " is above ", UINT32_MAX);
    }
  }
  std::ranges::sort(versions, std::greater());
  return versions;
}

// Such as model.onnx or model.py; empty if there is none.
std::string AnyModelFileIn(const fs::path& version) {
  std::error_code error;
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(version, error), {})) {
    if (path.stem() == "model") return path.filename();
  }
  return "";
}

absl::StatusOr<std::vector<uint32_t>> Choose(std::vector<uint32_t> versions,
                                             const pb::ModelVersionPolicy& policy) {
  if (policy.has_specific()) {
    const auto& wanted = policy.specific().versions();
    for (const int64_t version : wanted) {
      if (std::ranges::count(versions, version) == 0) {
        return Invalid("its version_policy names the version ", version, ", which has no folder");
      }
    }
    std::erase_if(versions, [&](uint32_t each) { return std::ranges::count(wanted, each) == 0; });
  } else if (!policy.has_all()) {
    versions.resize(std::min<size_t>(versions.size(),
                                     policy.has_latest() ? policy.latest().num_versions() : 1));
  }
  if (versions.empty()) return Invalid("it has no version to serve, such as 1/model.onnx");
  return versions;
}

absl::StatusOr<fs::path> ModelFileIn(const fs::path& version, const pb::ModelConfig& config) {
  const std::string& given = config.default_model_filename();
  fs::path file = version / (given.empty() ? "model.onnx" : given);
  std::error_code error;
  if (fs::is_directory(file, error)) file /= "model.onnx";  // It has its external data beside it.
  if (fs::exists(file, error)) return file;
  const std::string other = given.empty() ? AnyModelFileIn(version) : "";
  return Invalid(file.string(), " is missing",
                 other.empty() ? "" : absl::StrCat("; opmux serves only ONNX, and not ", other));
}

template <class Described>
absl::Status CheckTensor(const Described& tensor, bool batched, absl::Span<const ArgDef> names,
                         absl::Span<const DeclaredType> types) {
  const size_t index = std::ranges::find(names, tensor.name(), &ArgDef::name) - names.begin();
  if (index == names.size()) return Invalid("the model has no tensor ", Quote(tensor.name()));
  const DeclaredType& type = types[index];
  Shape dims(tensor.dims().begin(), tensor.dims().end());
  if (batched) dims.insert(dims.begin(), -1);
  const auto agrees = [](int64_t size, const DeclaredType::Dim& dim) {
    return size == -1 || size == dim.size.value_or(size);
  };
  const bool same_dtype = tensor.data_type() == pb::TYPE_INVALID || !type.dtype ||
                          tensor.data_type() == DataTypeOf(*type.dtype);
  if (same_dtype &&
      (tensor.dims().empty() || !type.rank || std::ranges::equal(dims, type.dims, agrees))) {
    return absl::OkStatus();
  }
  return Invalid(Quote(tensor.name()), " is ", pb::DataType_Name(tensor.data_type()),
                 ToString(dims), batched ? " with its batch dimension" : "", ", but the model has ",
                 type.ToString());
}

absl::Status CheckTensors(const pb::ModelConfig& config, const RegisteredOp& op) {
  const int most_rows = config.max_batch_size();
  const bool batched = most_rows > 0;
  for (size_t i = 0; batched && i < op.def->inputs.size(); ++i) {
    const DeclaredType& type = op.composite->input_types[i];
    if (type.dims.empty() || !type.dims[0].size || (most_rows == 1 && type.dims[0].size == 1))
      continue;
    return Invalid("max_batch_size is ", most_rows, ", but the model fixes the rows of ",
                   Quote(op.def->inputs[i].name), ", which is ", type.ToString());
  }
  for (const pb::ModelInput& input : config.input()) {
    OPMUX_RETURN_IF_ERROR(CheckTensor(input, batched, op.def->inputs, op.composite->input_types));
  }
  std::set<std::string> listed;
  for (const pb::ModelOutput& output : config.output()) {
    if (!listed.insert(output.name()).second)
      return Invalid("it lists ", Quote(output.name()), " twice");
    OPMUX_RETURN_IF_ERROR(
        CheckTensor(output, batched, op.def->outputs, op.composite->output_types));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<OnnxFile>> Repository::Read(const fs::path& folder) {
  const std::string op = OpOfModel(folder.filename().string());
  const fs::path file = folder / "config.pbtxt";
  const auto config = std::make_shared<pb::ModelConfig>();
  OPMUX_ASSIGN_OR_RETURN(const std::vector<uint32_t> versions, VersionsIn(folder));
  const auto has_model = [&](uint32_t each) {
    return !AnyModelFileIn(folder / absl::StrCat(each)).empty();
  };
  std::error_code error;
  if (fs::exists(file, error)) {
    absl::Status status = ReadMessage(file, MessageFormat::kText, *config);
    if (status.message() == kEmptyFile) status = absl::OkStatus();
    if (status.ok()) status = CheckSettings(*config, folder);
    if (!status.ok()) return WithContext(status, "config.pbtxt");
    entries_[op] = {file, config};
  } else if (std::ranges::none_of(versions, has_model)) {
    return std::vector<OnnxFile>();
  }
  OPMUX_ASSIGN_OR_RETURN(const auto chosen, Choose(versions, config->version_policy()));
  if (chosen.size() < versions.size() && !config->has_version_policy()) {
    host::Log(host::Severity::kInfo,
              absl::StrCat("--ops_dir: ", folder.string(), ": only version ", chosen[0],
                           " is served; for the others, give it a version_policy"));
  }
  std::vector<OnnxFile> files;
  for (const uint32_t version : chosen) {
    OPMUX_ASSIGN_OR_RETURN(fs::path path, ModelFileIn(folder / absl::StrCat(version), *config));
    files.push_back({op, {version, 0, 0}, std::move(path)});
  }
  return files;
}

absl::Status Repository::Check(const RegistrySnapshot& registry) const {
  for (const auto& [name, entry] : entries_) {
    for (const RegisteredOp* op : registry.List(name)) {
      if (const absl::Status status = CheckTensors(*entry.config, *op); !status.ok()) {
        return WithContext(status, absl::StrCat(entry.file.string(), ", for ", op->def->Id()));
      }
    }
  }
  return absl::OkStatus();
}

const pb::ModelConfig* Repository::ConfigOf(absl::string_view op) const {
  const auto found = entries_.find(op);
  return found == entries_.end() ? nullptr : found->second.config.get();
}

}  // namespace opmux::inference
