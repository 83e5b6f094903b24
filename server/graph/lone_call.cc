#include "server/graph/lone_call.h"

#include <deque>

namespace opmux {

LoneCall::LoneCall(const Registry& registry, const std::shared_ptr<const RegisteredOp>& op,
                   absl::Span<const TensorType> inputs, absl::string_view binding)
    : scope(registry.snapshot()) {
  scope.Override(op);
  const auto text = std::make_shared<std::deque<std::string>>();
  const auto keep = [&](const auto&... parts) -> absl::string_view {
    return text->emplace_back(absl::StrCat(parts...));
  };
  batch.text = text;
  batch.device = keep(binding);
  Batch::Op& call = batch.ops.emplace_back();
  call.name = keep(op->def->name);
  call.version = keep("=", op->def->version.ToString());
  for (const TensorType& type : inputs) {
    batch.inputs.push_back({call.inputs.emplace_back(keep(text->size())), Tensor{type}});
  }
  for (size_t i = 0; i < op->def->outputs.size(); ++i) {
    batch.outputs.push_back({call.outputs.emplace_back(keep(text->size()))});
  }
}

absl::StatusOr<const std::byte*> LoneCall::NoElements(int /*input*/) {
  return absl::UnknownError("a shape depends on the elements of an input");
}

}  // namespace opmux
