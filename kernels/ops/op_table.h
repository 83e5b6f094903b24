// Lets each family of ops be written as a table: a row for each op, with chained options.
#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "kernels/core/op_def.h"

namespace opmux {

// Edits the op that OpTable::Add has just added.
class OpRow {
 public:
  explicit OpRow(OpDef& op) : op_(op) {}

  // "bias?" is optional and "tensors..." variadic. Without this call there is one input, "x".
  OpRow& Inputs(std::initializer_list<absl::string_view> names);
  OpRow& InputDtypes(size_t input, DtypeSet dtypes);
  OpRow& Outputs(std::initializer_list<const char*> names);

  // The default gives the type.
  OpRow& Int(const char* name, int64_t default_value, const char* doc);
  OpRow& Float(const char* name, double default_value, const char* doc);
  OpRow& Bool(const char* name, bool default_value, const char* doc);
  OpRow& Choice(const char* name, std::vector<std::string> default_first, const char* doc);
  OpRow& Optional(const char* name, AttrType type, const char* doc);
  OpRow& Required(const char* name, AttrType type, const char* doc);

  OpRow& Kind(OpKind kind);
  OpRow& Rule(ShapeRule rule);
  OpRow& Work(double (*per_output)(const OpCall&));
  OpRow& FailsOn(DtypeSet dtypes);
  OpRow& Commutative();
  OpRow& Associative();

 private:
  OpRow& Attr(AttrDef attr);

  OpDef& op_;
};

class OpTable {
 public:
  // Applies to the rows that follow.
  void Category(const char* category) { category_ = category; }

  OpRow Add(const char* name, DtypeSet dtypes, Complexity complexity, const char* doc);

  std::vector<OpDef> Take() && { return std::move(ops_); }

 private:
  const char* category_ = "";
  std::vector<OpDef> ops_;
};

// A unit of work of the advanced class is about this many multiply-adds.
inline constexpr double kMultiplyAddsPerUnit = 128;

inline OutputTypes OneOutput(Dtype dtype, Shape shape) { return {{dtype, std::move(shape)}}; }

namespace row_rules {
RowRule RuleOf(const OpDef& op);  // Null for an op that has none.
}

void AddElementwiseOps(OpTable& table);
void AddReductionOps(OpTable& table);
void AddNetworkOps(OpTable& table);
void AddWindowOps(OpTable& table);
void AddSequenceOps(OpTable& table);
void AddShapeOps(OpTable& table);
void AddIndexOps(OpTable& table);
void AddRandomOps(OpTable& table);
void AddPlanningOps(OpTable& table);

}  // namespace opmux
