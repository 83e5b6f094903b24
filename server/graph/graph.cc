#include "server/graph/graph.h"

#include <algorithm>

#include "proto/plain_text.h"

namespace opmux {

int Graph::AddValue(Value value) {
  values.push_back(std::move(value));
  return static_cast<int>(values.size()) - 1;
}

int Graph::AddFault(Fault fault) {
  faults.push_back(std::move(fault));
  return static_cast<int>(faults.size()) - 1;
}

int Graph::AddLiteral(Tensor tensor, const Model* owner) {
  literal_bytes += tensor.type.bytes();
  const Constant& constant = *literals.emplace_back(new Constant(std::move(tensor)));
  return AddValue(
      {.type = constant.host().type, .constant = &constant, .owner = owner, .literal = true});
}

int Graph::FaultAmong(const Ids& ids) const {
  for (const int id : ids) {
    if (values[id].fault != kNone) return values[id].fault;
  }
  return kNone;
}

Fault Graph::FaultAt(Site site, const absl::Status& status) const {
  const auto describe = [](Site each) {
    if (each.label != nullptr) return absl::StrCat("node ", *each.label);
    return each.def == nullptr ? absl::StrCat("op ", each.index)
                               : absl::StrCat("op ", each.index, " (", each.def->name, ")");
  };
  std::string context = describe(site);
  // Of a deep nest it names only the ends, so that a small request cannot have a huge reply.
  constexpr size_t kLongest = 200;
  while (site.call != kNone) {
    site = calls[site.call];
    if (site.call == kNone || context.size() < kLongest) {
      context = absl::StrCat(describe(site), ": ", context);
    }
  }
  return {WithContext(status, context), site.index};
}

int Graph::OpIndex(Site site) const {
  while (site.call != kNone) site = calls[site.call];
  return site.index;
}

void Graph::WarnIfDeprecated(const OpDef& def) {
  if (def.deprecation.empty() || !deprecated.insert(&def).second) return;
  warnings.push_back(absl::StrCat(def.Id(), " is deprecated: ", PlainText(def.deprecation)));
}

void Graph::KeepNodes(absl::Span<const int> order) {
  for (Node& node : nodes) node.fused = false;
  if (order.size() == nodes.size() && std::ranges::is_sorted(order)) return;
  for (Value& value : values) value.producer = kNone;
  std::vector<Node> kept;
  kept.reserve(order.size());
  for (const int index : order) {
    for (const int id : nodes[index].outputs) values[id].producer = static_cast<int>(kept.size());
    kept.push_back(std::move(nodes[index]));
  }
  nodes = std::move(kept);
}

}  // namespace opmux
