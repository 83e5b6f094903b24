#include "server/inference/served_model.h"

#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "server/inference/datatype.h"

namespace opmux::inference {

absl::StatusOr<ServedModel> ServedModel::Find(const RegistrySnapshot& registry,
                                              const Repository& repository, absl::string_view name,
                                              absl::string_view version) {
  const std::string op = OpOfModel(name);
  const auto no_model = [&] {
    return absl::NotFoundError(absl::StrCat("there is no model ", QuoteBytes(name),
                                            "; the repository index names them all"));
  };
  if (!registry.Has(op)) return no_model();
  ServedModel model = {.config = repository.ConfigOf(op),
                       .spec = absl::StrCat(absl::StrContains(version, '.') ? "=" : "", version)};
  const absl::StatusOr<const RegisteredOp*> found = registry.Resolve(op, model.spec);
  if (!found.ok() || (!version.empty() && !absl::ascii_isdigit(version[0]))) {
    const auto number = [](std::string* out, const RegisteredOp* each) {
      *out += each->def->version.ToString();
    };
    return absl::NotFoundError(absl::StrCat("the model ", Quote(name), " has no version ",
                                            QuoteBytes(version), "; it has ",
                                            absl::StrJoin(registry.List(op), ", ", number)));
  }
  if ((*found)->composite == nullptr) return no_model();
  model.op = (*found)->shared_from_this();
  return model;
}

std::vector<size_t> ServedModel::DefaultOutputs() const {
  const std::vector<ArgDef>& all = op->def->outputs;
  std::vector<size_t> indices;
  if (config == nullptr || config->output().empty()) {
    indices.resize(all.size());
    std::iota(indices.begin(), indices.end(), 0);
    return indices;
  }
  for (const pb::ModelOutput& output : config->output()) {
    indices.push_back(std::ranges::find(all, output.name(), &ArgDef::name) - all.begin());
  }
  return indices;
}

absl::string_view ModelOfOp(absl::string_view op) {
  const absl::string_view rest = absl::StripPrefix(op, "models.");
  return absl::StrContains(rest, '.') ? op : rest;
}

}  // namespace opmux::inference
