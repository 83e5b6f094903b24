#include "kernels/plugin/view.h"

#include <cstring>

#include "absl/strings/escaping.h"
#include "kernels/core/status.h"

namespace opmux::plugin {
namespace {

static_assert(OPMUX_MAX_RANK == kMaxRank);
static_assert(OPMUX_BF16 == 1 << Index(Dtype::kBF16) && OPMUX_BOOL == 1 << Index(Dtype::kBool));
static_assert(OPMUX_FLAG == static_cast<int>(AttrType::kBool) &&
              OPMUX_FLOATS == static_cast<int>(AttrType::kFloatList));

struct AttrWriter {
  void operator()(std::monostate /*absent*/) const { attr.present = 0; }
  void operator()(int64_t value) const { attr.integer = value; }
  void operator()(double value) const { attr.number = value; }
  void operator()(bool value) const { attr.integer = value ? 1 : 0; }
  void operator()(const std::string& value) const { attr.text = value.c_str(); }
  void operator()(Dtype value) const { attr.integer = BitOf(value); }
  void operator()(const std::vector<int64_t>& list) const {
    attr.integers = list.data();
    attr.count = list.size();
  }
  void operator()(const std::vector<double>& list) const {
    attr.numbers = list.data();
    attr.count = list.size();
  }

  opmux_attr& attr;
};

}  // namespace

absl::StatusOr<Dtype> DtypeOf(int64_t bit) {
  for (const Dtype dtype : kAllDtypes) {
    if (bit == BitOf(dtype)) return dtype;
  }
  return absl::InternalError(absl::StrCat("the plugin gave ", bit, " as a dtype"));
}

opmux_tensor View(const TensorType& type, void* data) {
  opmux_tensor tensor = {BitOf(type.dtype), static_cast<uint32_t>(type.shape.size()), {}, data};
  std::ranges::copy(type.shape, tensor.shape);
  return tensor;
}

std::vector<opmux_attr> View(const Attrs& attrs) {
  std::vector<opmux_attr> views(attrs.defs().size());
  for (size_t i = 0; i < views.size(); ++i) {
    views[i] = {attrs.defs()[i].name.c_str(), static_cast<uint32_t>(attrs.defs()[i].type), 1};
    std::visit(AttrWriter{views[i]}, attrs.values()[i]);
  }
  return views;
}

absl::Status Invoke(int (*function)(opmux_call*), opmux_call& call) {
  if (function(&call) == 0) return absl::OkStatus();
  // Escaped, because a reply's text must be UTF-8.
  const std::string why = absl::CHexEscape({call.error, strnlen(call.error, sizeof call.error)});
  return Invalid(why.empty() ? "the plugin failed, and did not say why" : why);
}

}  // namespace opmux::plugin
