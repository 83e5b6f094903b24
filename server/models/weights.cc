#include "server/models/weights.h"

#include "kernels/core/status.h"
#include "server/registry/nearest_name.h"

namespace opmux {
namespace {

absl::flat_hash_map<absl::string_view, size_t> WeightsByName(const Composite& composite) {
  absl::flat_hash_map<absl::string_view, size_t> places;
  for (size_t i = 0; i < composite.constants.size(); ++i) {
    if (!composite.constants[i].name.empty()) places[composite.constants[i].name] = i;
  }
  return places;
}

}  // namespace

absl::Status CheckWeights(const RegisteredOp& model, absl::Span<const Weight> weights) {
  if (model.composite == nullptr || model.composite->model == nullptr) {
    return Invalid(model.def->Id(), " has no weights to update; register a new version");
  }
  const auto places = WeightsByName(*model.composite);
  absl::flat_hash_set<absl::string_view> seen;
  for (const auto& [name, tensor] : weights) {
    if (!seen.insert(name).second) return Invalid("the weight ", Quote(name), " is given twice");
    const auto found = places.find(name);
    if (found == places.end()) {
      std::vector<absl::string_view> names;
      for (const auto& [known, place] : places) names.push_back(known);
      const absl::string_view nearest = NearestName(name, names);
      return Invalid(
          model.def->Id(), " has no weight ", Quote(name),
          nearest.empty() ? "" : absl::StrCat("; did you mean ", QuoteBytes(nearest), "?"));
    }
    const TensorType& own = model.composite->constants[found->second].constant->host().type;
    if (own != tensor.type) {
      return Invalid("the weight ", Quote(name), " is ", Name(tensor.type.dtype),
                     ToString(tensor.type.shape), ", but ", model.def->Id(), " has ",
                     Name(own.dtype), ToString(own.shape), "; register a new version");
    }
  }
  return absl::OkStatus();
}

SharedOp WithWeights(const RegisteredOp& model, absl::Span<const Weight> weights, Version version,
                     std::optional<Version> replaces_from) {
  auto composite = std::make_shared<Composite>(*model.composite);
  const auto places = WeightsByName(*model.composite);
  for (const auto& [name, tensor] : weights) {
    composite->constants[places.at(name)].constant = std::make_shared<Constant>(tensor);
  }
  const Model& old = *model.composite->model;
  auto fresh = std::make_shared<Model>(old.body, old.weight_bytes);
  {
    const std::lock_guard lock(old.mutex);
    fresh->recent_calls = old.recent_calls;
  }
  composite->model = std::move(fresh);
  auto def = std::make_shared<OpDef>(*model.def);
  def->version = version;
  def->replaces_from = replaces_from;
  auto op = std::make_shared<RegisteredOp>();
  op->def = std::move(def);
  op->composite = std::move(composite);
  return op;
}

}  // namespace opmux
