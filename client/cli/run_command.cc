#include "client/cli/run_command.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/cli/literal.h"
#include "client/cli/npy.h"
#include "client/cli/report.h"
#include "proto/plain_text.h"

namespace opmux::cli {
namespace {

absl::Status CheckFileCount(const std::vector<std::string>& files,
                            const v1::ExecuteBatchResponse& response) {
  if (files.empty() || std::ssize(files) == response.results_size()) return absl::OkStatus();
  const auto name = [](std::string* out, const v1::Result& result) { *out += result.name(); };
  return absl::InvalidArgumentError(
      absl::StrCat("give one -o for each output: ", absl::StrJoin(response.results(), ", ", name)));
}

// "name = [[1, 2],\n        [3, 4]]".
std::string Labelled(const std::string& name, const std::string& text) {
  const std::string label = PlainText(name) + " = ";
  return label + absl::StrReplaceAll(text, {{"\n", "\n" + std::string(label.size(), ' ')}});
}

}  // namespace

absl::Status Run(const CommandContext& context, const WorkArguments& work,
                 const RunArguments& arguments) {
  absl::StatusOr<v1::ExecuteBatchRequest> request =
      MakeRequest(context.client, context.options, work);
  if (!request.ok()) return request.status();
  const std::vector<std::string>& files = arguments.output_files;
  request->set_readable(files.empty());
  if (arguments.explain) request->set_explain(true);
  BatchReply response = context.client.Execute(*request, context.options);
  if (!response.ok()) return response.status();
  if (absl::Status status = CheckFileCount(files, *response); !status.ok()) return status;
  if (!context.json) {
    for (const std::string& warning : response->warnings())
      context.notes.stream << "warning: " << warning << "\n";
    context.notes.stream << FormatSteps(*response);
  }

  absl::Status first_failure;
  for (int i = 0; i < response->results_size(); ++i) {
    v1::Result& result = *response->mutable_results(i);
    const bool shared = i < request->outputs_size() && request->outputs(i).has_shared();
    std::string text;
    if (!result.has_tensor()) {
      first_failure.Update(TensorOf(result).status());
      if (!work.file.empty()) text = "failed: " + PlainText(result.error().message());
    } else if (shared) {
      text = "in shared memory";
    } else if (!files.empty()) {
      first_failure.Update(WriteNpy(files[i], result.tensor()));
      result.mutable_tensor()->clear_data();
    } else {
      text = FormatTensor(result.tensor());
    }
    if (context.json || text.empty()) continue;
    context.out.stream << (work.file.empty() ? text : Labelled(result.name(), text)) << "\n";
  }
  if (context.json) context.out.stream << FormatJson(*response, /*sparse=*/true);
  return first_failure;
}

}  // namespace opmux::cli
