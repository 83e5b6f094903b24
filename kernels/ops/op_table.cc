#include "kernels/ops/op_table.h"

#include "absl/strings/strip.h"

namespace opmux {

OpRow OpTable::Add(const char* name, DtypeSet dtypes, Complexity complexity, const char* doc) {
  OpDef& op = ops_.emplace_back();
  op.name = name;
  op.category = category_;
  op.doc = doc;
  op.dtypes = dtypes;
  op.complexity = complexity;
  return OpRow(op).Inputs({"x"}).Outputs({"y"});
}

OpRow& OpRow::Inputs(std::initializer_list<absl::string_view> names) {
  op_.inputs.clear();
  for (absl::string_view name : names) {
    ArgDef& arg = op_.inputs.emplace_back();
    arg.optional = absl::ConsumeSuffix(&name, "?");
    arg.variadic = absl::ConsumeSuffix(&name, "...");
    arg.name = std::string(name);
  }
  return *this;
}

OpRow& OpRow::InputDtypes(size_t input, DtypeSet dtypes) {
  op_.inputs[input].own_dtypes = dtypes;
  return *this;
}

OpRow& OpRow::Outputs(std::initializer_list<const char*> names) {
  op_.outputs.clear();
  for (const char* name : names) op_.outputs.push_back({.name = name});
  return *this;
}

OpRow& OpRow::Attr(AttrDef attr) {
  op_.attrs.push_back(std::move(attr));
  return *this;
}

OpRow& OpRow::Int(const char* name, int64_t default_value, const char* doc) {
  return Attr({name, AttrType::kInt, default_value, doc});
}

OpRow& OpRow::Float(const char* name, double default_value, const char* doc) {
  return Attr({name, AttrType::kFloat, default_value, doc});
}

OpRow& OpRow::Bool(const char* name, bool default_value, const char* doc) {
  return Attr({name, AttrType::kBool, default_value, doc});
}

OpRow& OpRow::Choice(const char* name, std::vector<std::string> default_first, const char* doc) {
  Attr({name, AttrType::kString, default_first.front(), doc});
  op_.attrs.back().choices = std::move(default_first);
  return *this;
}

OpRow& OpRow::Optional(const char* name, AttrType type, const char* doc) {
  return Attr({.name = name, .type = type, .doc = doc});
}

OpRow& OpRow::Required(const char* name, AttrType type, const char* doc) {
  return Attr({.name = name, .type = type, .doc = doc, .required = true});
}

OpRow& OpRow::Kind(OpKind kind) {
  op_.kind = kind;
  return *this;
}

OpRow& OpRow::Rule(ShapeRule rule) {
  op_.shape_rule = std::move(rule);
  return *this;
}

OpRow& OpRow::Work(double (*per_output)(const OpCall&)) {
  op_.work_per_output = per_output;
  return *this;
}

OpRow& OpRow::FailsOn(DtypeSet dtypes) {
  op_.fallible_dtypes = dtypes;
  return *this;
}

OpRow& OpRow::Commutative() {
  op_.commutative = true;
  return *this;
}

OpRow& OpRow::Associative() {
  op_.associative = true;
  return *this;
}

}  // namespace opmux
