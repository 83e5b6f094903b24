#include "client/cli/run_command.h"

#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/literal.h"
#include "client/cli/npy.h"

namespace opmux::cli {
namespace {

using Pair = std::pair<std::string, std::string>;

// A number stays a number even if a file has that name.
bool NamesFile(const std::string& argument) {
  std::error_code ignored;
  return absl::EndsWithIgnoreCase(argument, ".npy") ||
         (!ParseTensor(argument, v1::DTYPE_F64).ok() && std::filesystem::exists(argument, ignored));
}

absl::StatusOr<std::vector<v1::Tensor>> ReadInputs(const RunArguments& arguments) {
  std::optional<v1::Dtype> dtype = DtypeFromName(arguments.dtype);
  if (!dtype && !arguments.dtype.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--dtype: \"", arguments.dtype, "\" is not a dtype such as f32 or i64"));
  }
  std::vector<v1::Tensor> inputs(arguments.inputs.size());
  for (const bool files : {true, false}) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string& text = arguments.inputs[i];
      if (NamesFile(text) != files) continue;
      if (absl::StartsWith(text, "--")) {
        return absl::InvalidArgumentError(absl::StrCat(
            "there is no option ", text, "; give an attribute as -a NAME=VALUE, or see --help"));
      }
      absl::StatusOr<v1::Tensor> input =
          files ? ReadNpy(text) : ParseTensor(text, dtype.value_or(v1::DTYPE_F32));
      if (!input.ok() && files) return input.status();
      if (!input.ok()) {
        return absl::InvalidArgumentError(
            absl::StrCat("input \"", text,
                         "\" is neither a .npy file nor a tensor: ", input.status().message()));
      }
      if (files && !dtype) dtype = input->dtype();
      inputs[i] = *std::move(input);
    }
  }
  return inputs;
}

absl::StatusOr<v1::ExecuteBatchRequest> MakeRequest(const Client& client,
                                                    const CallOptions& options,
                                                    const RunArguments& arguments) {
  OpAttrs attrs;
  for (const std::string& text : arguments.attrs) {
    const Pair attr = absl::StrSplit(text, absl::MaxSplits('=', 1));
    if (attr.second.empty()) {
      return absl::InvalidArgumentError(absl::StrCat("-a takes NAME=VALUE, not \"", text, "\""));
    }
    attrs.insert_or_assign(attr.first, ParseAttr(attr.second));
  }
  absl::StatusOr<std::vector<v1::Tensor>> inputs = ReadInputs(arguments);
  if (!inputs.ok()) return inputs.status();

  const Pair op = absl::StrSplit(arguments.op, absl::MaxSplits('@', 1));
  const absl::StatusOr<v1::ListOpsResponse> listed = client.ListOps(op.first, options);
  if (!listed.ok()) return listed.status();
  if (op.first.empty() || listed->ops().empty()) return absl::InvalidArgumentError("name an op");
  std::vector<std::string> outputs;
  for (const auto& output : listed->ops().rbegin()->outputs()) outputs.push_back(output.name());
  if (!arguments.output_files.empty() && arguments.output_files.size() != outputs.size()) {
    return absl::InvalidArgumentError(absl::StrCat("give one -o for each output of ", op.first,
                                                   ": ", absl::StrJoin(outputs, ", ")));
  }

  v1::ExecuteBatchRequest request = OneOp(op.first, *std::move(inputs), attrs, outputs);
  request.mutable_ops(0)->set_version(op.second);
  request.set_device(arguments.device);
  request.set_readable(arguments.output_files.empty());
  request.set_explain(arguments.explain);
  if (arguments.fast) request.set_accuracy(v1::ACCURACY_FAST);
  return request;
}

}  // namespace

absl::Status Run(const Client& client, const CallOptions& options, const RunArguments& arguments,
                 std::ostream& out, std::ostream& notes) {
  const absl::StatusOr<v1::ExecuteBatchRequest> request = MakeRequest(client, options, arguments);
  if (!request.ok()) return request.status();
  absl::StatusOr<v1::ExecuteBatchResponse> response = client.Execute(*request, options);
  if (!response.ok()) return response.status();
  for (const std::string& warning : response->warnings()) notes << "warning: " << warning << "\n";
  for (const v1::Step& step : response->steps()) {
    notes << absl::StrFormat("%s on %s: %s%s, waited %.1f us, ran %.1f us\n",
                             absl::StrJoin(step.ops(), " "), step.device(), step.strategy(),
                             step.approximate() ? ", approximate" : "", step.queue_seconds() * 1e6,
                             step.run_seconds() * 1e6);
  }
  for (int i = 0; i < response->results_size(); ++i) {
    const absl::StatusOr<v1::Tensor> tensor = TensorOf(std::move(*response->mutable_results(i)));
    if (!tensor.ok()) return tensor.status();
    if (arguments.output_files.empty()) {
      out << FormatTensor(*tensor) << "\n";
    } else if (absl::Status status = WriteNpy(arguments.output_files.at(i), *tensor);
               !status.ok()) {
      return status;
    }
  }
  return absl::OkStatus();
}

}  // namespace opmux::cli
