#include <cmath>

#include "kernels/ops/builtin_ops.h"
#include "opmux/request.h"
#include "tests/fuzz/targets.h"

namespace opmux::test {
namespace {

class Mutator {
 public:
  Mutator(v1::ExecuteStreamRequest& request, Draw& draw)
      : request_(request), batch_(*request.mutable_batch()), draw_(draw) {}

  void ChangeOneThing() {
    const int choice = Below(16);
    if (batch_.inputs().empty() || choice == 0) {
      FillTensor(*batch_.add_inputs(), "x" + std::to_string(batch_.inputs_size()));
    } else if (batch_.ops().empty() || choice <= 3) {
      FillOp(*batch_.add_ops());
    } else if (choice <= 6) {
      v1::Tensor& input = AnyOf(*batch_.mutable_inputs());
      FillTensor(input, input.name());
    } else if (choice <= 8) {
      FillOp(AnyOf(*batch_.mutable_ops()));
    } else if (choice <= 11) {
      FillAttrs(AnyOf(*batch_.mutable_ops()));
    } else if (choice == 12) {
      AddOutput();
    } else if (choice == 13) {
      TurnIntoComposite();
    } else if (choice == 14) {
      batch_.mutable_ops()->RemoveLast();
      batch_.clear_outputs();
    } else {
      batch_.set_readable(Below(2) == 0);
      batch_.set_explain(Below(2) == 0);
      batch_.set_accuracy(static_cast<v1::Accuracy>(Below(2)));
      request_.add_release(KnownName());
    }
  }

 private:
  static const std::vector<OpDef>& Ops() {
    static const auto* const ops = new std::vector(BuiltinOps());
    return *ops;
  }

  int Below(size_t limit) { return static_cast<int>(draw_() % limit); }

  template <class Items>
  auto AnyOf(Items& items) -> decltype(items[0]) {
    return items[Below(items.size())];
  }

  double Number() {
    static constexpr std::array kEdges = {0.5,      -0.5,      17.0,       65536.0, 0x1p31,
                                          0x1p32,   0x1p53,    0x1p62,     -0x1p63, 1e300,
                                          HUGE_VAL, -HUGE_VAL, double{NAN}};
    return Below(8) == 0 ? AnyOf(kEdges) : Below(7) - 2;
  }

  std::string KnownName() {
    if (batch_.ops().empty() || Below(2) == 0) return AnyOf(batch_.inputs()).name();
    const v1::Op& op = AnyOf(batch_.ops());
    return op.outputs().empty() ? "" : AnyOf(op.outputs());
  }

  void FillSpan(v1::SharedSpan& span, size_t size) {
    span.set_region(1);
    span.set_offset(Below(2) == 0 ? 0 : 4 * Below(64));
    span.set_size(size);
  }

  void FillTensor(v1::Tensor& tensor, std::string name) {
    static constexpr std::array<int64_t, 10> kSizes = {0, 1, 1, 2, 2, 3, 3, 4, 9, 33};
    v1::Tensor made = Below(2) == 0 ? AnyOf(batch_.inputs()) : v1::Tensor();
    if (made.dtype() == v1::DTYPE_UNSPECIFIED || Below(3) == 0) {
      made.set_dtype(Below(2) == 0 ? v1::DTYPE_F32 : static_cast<v1::Dtype>(1 + Below(10)));
    }
    if (made.shape_size() > 4 || Below(2) == 0) made.clear_shape();
    for (int added = made.shape().empty() ? Below(4) : 0; added > 0; --added) {
      made.add_shape(AnyOf(kSizes));
    }
    size_t bytes = DtypeSize(made.dtype());
    for (const int64_t size : made.shape()) bytes = bytes * size % 16384;
    tensor = MakeRawTensor(made.dtype(), {made.shape().begin(), made.shape().end()}, "");
    tensor.set_name(std::move(name));
    if (Below(4) == 0) return FillSpan(*tensor.mutable_shared(), bytes);
    tensor.mutable_data()->resize(bytes);
    // Mostly zeros make indices that are in range.
    const size_t every = Below(2) == 0 ? 1 : 8;
    for (size_t i = 0; i < bytes; i += every) {
      (*tensor.mutable_data())[i] = static_cast<char>(Below(every == 1 ? 256 : 2));
    }
  }

  void FillOp(v1::Op& op) {
    const OpDef& def = AnyOf(Ops());
    v1::Op made;
    made.set_op(def.name);
    for (const ArgDef& input : def.inputs) {
      if (input.optional && Below(2) == 0) break;
      for (int copies = input.variadic ? Below(3) : 0; copies >= 0; --copies) {
        made.add_inputs(KnownName());
      }
    }
    for (int i = 0; i < std::ssize(def.outputs); ++i) {
      made.add_outputs(i < op.outputs_size() ? op.outputs(i) : "y" + std::to_string(Below(999)));
    }
    FillAttrs(op = made);
  }

  void FillAttrs(v1::Op& op) {
    const auto def = std::ranges::find(Ops(), op.op(), &OpDef::name);
    if (def == Ops().end()) return;
    op.clear_attrs();
    for (const AttrDef& attr : def->attrs) {
      if (!attr.required && Below(2) == 0) continue;
      google::protobuf::Value& value = (*op.mutable_attrs()->mutable_fields())[attr.name];
      if (!attr.choices.empty()) {
        value.set_string_value(AnyOf(attr.choices));
      } else if (attr.type == AttrType::kDtype) {
        value.set_string_value(DtypeName(static_cast<v1::Dtype>(1 + Below(10))));
      } else if (attr.type == AttrType::kBool) {
        value.set_bool_value(Below(2) == 0);
      } else if (attr.type != AttrType::kIntList) {
        value.set_number_value(Number());
      } else {
        for (int i = Below(4); i >= 0; --i) {
          value.mutable_list_value()->add_values()->set_number_value(Number());
        }
      }
    }
  }

  void AddOutput() {
    v1::Output& output = *batch_.add_outputs();
    output.set_name(KnownName());
    if (Below(3) == 0) output.set_keep(true);
    if (Below(3) == 0) FillSpan(*output.mutable_shared(), 2048);
  }

  void TurnIntoComposite() {
    v1::Op& op = AnyOf(*batch_.mutable_ops());
    v1::OpDefinition& definition = *batch_.add_definitions();
    definition.set_name("fuzz." + std::to_string(draw_()));
    *definition.add_body() = op;
    *definition.mutable_outputs() = op.outputs();
    *definition.mutable_inputs() = op.inputs();
    if (!op.inputs().empty() && Below(2) == 0) {
      FillTensor(*definition.add_constants(), *op.inputs().rbegin());
      op.mutable_inputs()->RemoveLast();
      definition.mutable_inputs()->RemoveLast();
    }
    if (Below(4) == 0) definition.add_input_types()->set_rank(Below(3));
    op.set_op(definition.name());
    op.clear_attrs();
  }

  v1::ExecuteStreamRequest& request_;
  v1::ExecuteBatchRequest& batch_;
  Draw& draw_;
};

}  // namespace

std::string MutateRequest(const std::string& bytes, Draw& draw) {
  v1::ExecuteStreamRequest request;
  if (!request.ParseFromString(bytes)) request.Clear();
  Mutator(request, draw).ChangeOneThing();
  return request.SerializeAsString();
}

}  // namespace opmux::test
