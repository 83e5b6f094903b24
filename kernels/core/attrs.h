// Attributes of an op: how they are declared, how they arrive, and their checked values.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/core/dtype.h"

namespace opmux {

enum class AttrType : uint8_t { kInt, kFloat, kBool, kString, kDtype, kIntList, kFloatList };

absl::string_view Name(AttrType type);

// std::monostate stands for an absent value.
using AttrValue = std::variant<std::monostate, int64_t, double, bool, std::string, Dtype,
                               std::vector<int64_t>, std::vector<double>>;

struct AttrDef {
  std::string name;
  AttrType type = AttrType::kInt;
  AttrValue default_value;
  std::string doc;
  bool required = false;
  std::vector<std::string> choices;  // For a string: all that it may be.
};

// An attribute as a request gives it, with JSON's types.
struct RawAttr {
  struct Unusable {};  // An object, or a list of anything but numbers.

  std::string name;
  std::variant<std::monostate, double, bool, std::string, std::vector<double>, Unusable> value;
};

// A value for each of an op's AttrDefs, which must outlive it. The getters take only a name that
// the op declares, with that type.
class Attrs {
 public:
  static absl::StatusOr<Attrs> Bind(absl::Span<const AttrDef> defs,
                                    absl::Span<const RawAttr> given);

  bool Has(absl::string_view name) const { return Find(name).index() != 0; }
  int64_t Int(absl::string_view name) const { return std::get<int64_t>(Find(name)); }
  double Float(absl::string_view name) const { return std::get<double>(Find(name)); }
  bool Bool(absl::string_view name) const { return std::get<bool>(Find(name)); }
  Dtype DtypeValue(absl::string_view name) const { return std::get<Dtype>(Find(name)); }
  const std::string& String(absl::string_view name) const {
    return std::get<std::string>(Find(name));
  }
  const std::vector<int64_t>& Ints(absl::string_view name) const {
    return std::get<std::vector<int64_t>>(Find(name));
  }

  // In the order of their declaration.
  absl::Span<const AttrDef> defs() const { return defs_; }
  absl::Span<const AttrValue> values() const { return values_; }

 private:
  const AttrValue& Find(absl::string_view name) const;

  absl::Span<const AttrDef> defs_;
  std::vector<AttrValue> values_;
};

}  // namespace opmux
