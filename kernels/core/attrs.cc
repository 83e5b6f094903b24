#include "kernels/core/attrs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "absl/strings/str_join.h"
#include "kernels/core/status.h"

namespace opmux {
namespace {

// Saturates, because callers write "to the end" as INT64_MAX, which a double rounds up.
std::optional<int64_t> AsInteger(double number) {
  if (!std::isfinite(number) || number != std::trunc(number)) return std::nullopt;
  constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
  if (std::abs(number) >= 0x1p63) return number > 0 ? kHighest : -kHighest;
  return static_cast<int64_t>(number);
}

std::optional<double> AsFloat(const RawAttr& raw) {
  if (const auto* number = std::get_if<double>(&raw.value)) return *number;
  const auto* text = std::get_if<std::string>(&raw.value);
  if (text != nullptr && *text == "inf") return INFINITY;
  if (text != nullptr && *text == "-inf") return -INFINITY;
  return std::nullopt;
}

std::optional<std::vector<double>> AsList(const RawAttr& raw) {
  if (const auto* list = std::get_if<std::vector<double>>(&raw.value)) return *list;
  if (const std::optional<double> number = AsFloat(raw)) return std::vector{*number};
  return std::nullopt;
}

std::optional<std::vector<int64_t>> AsIntegers(const RawAttr& raw) {
  const std::optional<std::vector<double>> list = AsList(raw);
  if (!list) return std::nullopt;
  std::vector<int64_t> integers;
  for (const double number : *list) {
    const std::optional<int64_t> integer = AsInteger(number);
    if (!integer) return std::nullopt;
    integers.push_back(*integer);
  }
  return integers;
}

std::optional<AttrValue> Convert(const AttrDef& def, const RawAttr& raw) {
  const auto* number = std::get_if<double>(&raw.value);
  const auto* flag = std::get_if<bool>(&raw.value);
  const auto* text = std::get_if<std::string>(&raw.value);
  switch (def.type) {
    case AttrType::kInt:
      if (number != nullptr) return AsInteger(*number);
      break;
    case AttrType::kFloat:
      return AsFloat(raw);
    case AttrType::kBool:
      if (flag != nullptr) return *flag;
      break;
    case AttrType::kString:
      if (text != nullptr && (def.choices.empty() || std::ranges::count(def.choices, *text) > 0)) {
        return *text;
      }
      break;
    case AttrType::kDtype:
      if (text != nullptr) return ParseDtype(*text);
      break;
    case AttrType::kIntList:
      return AsIntegers(raw);
    case AttrType::kFloatList:
      return AsList(raw);
  }
  return std::nullopt;
}

std::string Expected(const AttrDef& def) {
  if (def.type == AttrType::kDtype) return absl::StrCat("one of ", kAnyDtype.ToString());
  if (!def.choices.empty()) return absl::StrCat("one of ", absl::StrJoin(def.choices, ", "));
  return absl::StrCat("of type ", Name(def.type));
}

std::string Describe(const RawAttr& raw) {
  if (const auto* number = std::get_if<double>(&raw.value)) return absl::StrCat(*number);
  if (const auto* flag = std::get_if<bool>(&raw.value)) return *flag ? "true" : "false";
  if (const auto* text = std::get_if<std::string>(&raw.value)) return Quote(*text);
  if (const auto* list = std::get_if<std::vector<double>>(&raw.value)) {
    const absl::Span<const double> shown = absl::MakeConstSpan(*list).subspan(0, 16);
    return absl::StrCat("[", absl::StrJoin(shown, ","),
                        shown.size() < list->size() ? ",...]" : "]");
  }
  return "an object or a list with other things than numbers";
}

absl::Status Unknown(absl::Span<const AttrDef> defs, absl::string_view name) {
  const std::string known = absl::StrJoin(
      defs, ", ", [](std::string* out, const AttrDef& def) { out->append(def.name); });
  return Invalid("unknown attribute ", Quote(name), "; it takes ", defs.empty() ? "none" : known);
}

}  // namespace

absl::string_view Name(AttrType type) {
  constexpr std::array kNames = {"int", "float", "bool", "string", "dtype", "ints", "floats"};
  return kNames[static_cast<size_t>(type)];
}

absl::StatusOr<Attrs> Attrs::Bind(absl::Span<const AttrDef> defs, absl::Span<const RawAttr> given) {
  Attrs attrs;
  attrs.defs_ = defs;
  attrs.values_.reserve(defs.size());
  for (const AttrDef& def : defs) attrs.values_.push_back(def.default_value);
  for (const RawAttr& raw : given) {
    const AttrDef* def = std::ranges::find(defs, raw.name, &AttrDef::name);
    if (def == defs.end()) return Unknown(defs, raw.name);
    if (std::holds_alternative<std::monostate>(raw.value)) continue;  // null, Python's None.
    std::optional<AttrValue> value = Convert(*def, raw);
    if (!value) {
      return Invalid("attribute ", def->name, " must be ", Expected(*def), ", not ", Describe(raw));
    }
    attrs.values_[def - defs.begin()] = *std::move(value);
  }
  for (const AttrDef& def : defs) {
    if (def.required && !attrs.Has(def.name)) {
      return Invalid("attribute ", def.name, " is required; it is ", Expected(def));
    }
  }
  return attrs;
}

const AttrValue& Attrs::Find(absl::string_view name) const {
  const AttrDef* def =
      std::ranges::find_if(defs_, [name](const AttrDef& each) { return each.name == name; });
  return values_.at(def - defs_.begin());
}

}  // namespace opmux
