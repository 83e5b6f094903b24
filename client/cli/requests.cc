#include "client/cli/requests.h"

#include <filesystem>
#include <iostream>
#include <ranges>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/literal.h"
#include "client/cli/npy.h"
#include "proto/message_file.h"

namespace opmux::cli {
namespace {

using Pair = std::pair<std::string, std::string>;

// A number stays a number even if a file has that name.
bool NamesFile(const std::string& argument) {
  std::error_code ignored;
  return absl::EndsWithIgnoreCase(argument, ".npy") ||
         (!ParseTensor(argument, v1::DTYPE_F64).ok() && std::filesystem::exists(argument, ignored));
}

absl::StatusOr<std::vector<v1::Tensor>> ReadInputs(const WorkArguments& arguments) {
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

absl::StatusOr<v1::ExecuteBatchRequest> OpRequest(const Client& client, const CallOptions& options,
                                                  const WorkArguments& arguments) {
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
  for (const auto& output : listed->ops().rbegin()->outputs()) {
    // A model may give one tensor twice, or under the name that OneOp gives an input.
    std::string name = output.name();
    const auto is_input = [&](int i) { return name == absl::StrCat("x", i); };
    while (std::ranges::count(outputs, name) > 0 ||
           std::ranges::any_of(std::views::iota(0, static_cast<int>(inputs->size())), is_input))
      name += "'";
    outputs.push_back(name);
  }

  v1::ExecuteBatchRequest request = OneOp(op.first, *std::move(inputs), attrs, outputs);
  request.mutable_ops(0)->set_version(op.second);
  return request;
}

template <class Message>
absl::StatusOr<Message> ReadFileOf(const std::string& file) {
  Message message;
  const MessageFormat format = MessageFormatOf(file).value_or(MessageFormat::kJson);
  const absl::Status status =
      file == "-" ? ReadMessage(std::cin, format, message) : ReadMessage(file, format, message);
  if (status.ok()) return message;
  return absl::Status(status.code(),
                      absl::StrCat(file == "-" ? "standard input" : file, ": ", status.message()));
}

}  // namespace

absl::StatusOr<v1::ExecuteBatchRequest> MakeRequest(const Client& client,
                                                    const CallOptions& options,
                                                    const WorkArguments& arguments) {
  absl::StatusOr<v1::ExecuteBatchRequest> request =
      arguments.file.empty() ? OpRequest(client, options, arguments)
                             : ReadFileOf<v1::ExecuteBatchRequest>(arguments.file);
  if (!request.ok()) return request;
  if (!arguments.device.empty()) request->set_device(arguments.device);
  if (arguments.priority) request->set_priority(*arguments.priority);
  if (arguments.fast) request->set_accuracy(v1::ACCURACY_FAST);
  return request;
}

absl::StatusOr<v1::OpDefinition> ReadDefinition(const std::string& file) {
  return ReadFileOf<v1::OpDefinition>(file);
}

}  // namespace opmux::cli
