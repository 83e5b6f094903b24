// Each way to misuse an op is INVALID_ARGUMENT, with a message that names the cause.
#include "tests/support/expect.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

using enum Dtype;

Values T(const Shape& shape, Dtype dtype = kF32) {
  return {dtype, shape, std::vector<Real>(Elements(shape), 0)};
}

TEST(OpRules, MisuseIsNamed) {
  struct Misuse {
    const char* op;
    std::vector<Values> inputs;
    RawAttrs attrs;
    const char* message;
  };
  const std::vector<Misuse> misuses = {
      {"add", {T({2, 3}), T({4})}, {}, "op 0 (add): shapes [2,3] and [4] do not broadcast"},
      {"add", {T({2})}, {}, "takes the inputs (a, b), but was given 1"},
      {"cat", {}, {}, "(tensors...)"},
      {"add", {T({2}), T({2}, kF64)}, {}, "f32 and f64 differ; convert one input with cast"},
      {"add", {T({2}, kF16), T({1})}, {}, "cast"},
      {"add", {T({2}, kF64), T({})}, {}, "cast"},
      {"add", {T({2}, kF16), T({}, kBF16)}, {}, "cast"},
      {"exp", {T({2}, kI32)}, {}, "dtype i32 is not supported"},
      {"where", {T({2}), T({2}), T({2})}, {}, "input condition has dtype f32"},
      {"relu", {T({2})}, {{"alpha", 1.0}}, "unknown attribute \"alpha\""},
      {"elu", {T({2})}, {{"alpha", "big"}}, "alpha must be of type float, not \"big\""},
      {"gelu", {T({2})}, {{"approximate", "erf"}}, "one of none, tanh"},
      {"cast", {T({2})}, {}, "attribute dtype is required"},
      {"cast", {T({2})}, {{"dtype", "float"}}, "one of f32, f64"},
      {"sum", {T({2})}, {{"dim", 0.5}}, "not 0.5"},
      {"sum", {T({2})}, {{"keepdim", 1.0}}, "of type bool"},
      {"sum", {T({2})}, {{"dim", List({})}}, "empty list"},
      {"sum", {T({2, 2})}, {{"dim", List({1, -1})}}, "dimension 1 is repeated"},
      {"sum", {T({2, 2})}, {{"dim", -1e30}}, "out of range; use -2 to 1"},
      {"argmax", {T({2, 2})}, {{"dim", List({0, 1})}}, "of type int"},
      {"topk", {T({2})}, {{"k", 3.0}}, "k = 3 is out of range"},
      {"layer_norm", {T({2, 3}), T({2})}, {}, "weight has shape [2] but must have shape [3]"},
      {"layer_norm", {T({})}, {}, "scalar"},
      {"rms_norm", {T({2})}, {{"eps", -1.0}}, "eps"},
      {"matmul", {T({2, 3}), T({4, 2})}, {}, "inner sizes 3 and 4"},
      {"matmul", {T({2, 1, 1}), T({3, 1, 1})}, {}, "batch dimensions"},
      {"matmul", {T({}), T({1})}, {}, "rank 1 or more"},
      {"linear", {T({3}), T({3})}, {}, "[out, in]"},
      {"linear", {T({3}), T({2, 3}), T({3})}, {}, "bias has shape [3]"},
      {"interpolate", {T({3})}, {{"size", 2.0}}, "height and a width"},
      {"interpolate", {T({3, 3})}, {{"size", List({1, 2, 3})}}, "[height, width]"},
      {"interpolate", {T({3, 3})}, {{"size", 2.0}, {"antialias", true}}, "bilinear"},
      {"reshape", {T({6})}, {{"shape", List({4, -1})}}, "does not fit 6 elements"},
      {"reshape", {T({6})}, {{"shape", List({-1, -1})}}, "more than one -1"},
      {"reshape", {T({6})}, {{"shape", List({-2, -3})}}, "negative"},
      {"reshape", {T({0})}, {{"shape", List({0, -1})}}, "any size"},
      {"reshape", {T({0})}, {{"shape", List({0, 1L << 40, 1L << 40})}}, "too many elements"},
      {"flatten", {T({2, 3})}, {{"start_dim", 1.0}, {"end_dim", 0.0}}, "comes after"},
      {"unsqueeze", {T(Shape(8, 1))}, {{"dim", 0.0}}, "rank 9"},
      {"permute", {T({2, 3})}, {{"dims", List({0})}}, "each dimension"},
      {"permute", {T({2, 3})}, {{"dims", List({0, 0})}}, "repeated"},
      {"expand", {T({2})}, {{"shape", List({3})}}, "does not expand"},
      {"expand", {T({2})}, {{"shape", List({-1, 2})}}, "negative"},
      {"pad", {T({2})}, {{"pad", List({1})}}, "a pair"},
      {"pad", {T({2})}, {{"pad", List({-2, -1})}}, "cuts more"},
      {"pad", {T({2})}, {{"pad", std::vector{1e30, 1e30}}}, "too large"},
      {"cat", {T({2, 3}), T({2, 4})}, {}, "may differ only in dimension 0"},
      {"stack", {T({2}), T({3})}, {}, "must be equal"},
      {"slice", {T({2})}, {{"step", -1.0}}, "flip"},
      {"gather", {T({2, 2}), T({1, 3}, kI64)}, {}, "no larger"},
      {"index_select", {T({2}), T({1}, kU8)}, {}, "cast it to i32, i64"},
      {"index_select", {T({0}), T({1}, kI32)}, {}, "below 0"},
      {"embedding", {T({2}, kI32), T({3})}, {}, "[rows, width]"},
      {"convolution", {T({1, 3, 5}), T({2, 2, 3})}, {}, "has 3 channels"},
      {"convolution", {T({1, 1, 2}), T({1, 1, 3})}, {}, "spans 3 elements"},
      {"convolution", {T({1, 1, 5}), T({1, 1, 3})}, {{"stride", 0.0}}, "1 or more"},
      {"max_pool", {T({4, 4})}, {}, "kernel_size or output_size"},
      {"avg_pool", {T({4})}, {{"kernel_size", List({2, 2})}}, "last 1 to 3 dimensions"},
      {"scaled_dot_product_attention", {T({2, 3}), T({4, 2}), T({4, 2})}, {}, "[..., L, E]"},
      {"scaled_dot_product_attention", {T({2, 3}), T({4, 3}), T({4, 1}), T({3})}, {}, "4 keys"},
      {"recurrent", {T({1, 1, 3}), T({4, 1}), T({4}), T({2, 1, 1})}, {}, "4 gate values"},
      {"scatter", {T({2, 2}), T({1}, kI64), T({1, 3})}, {}, "no larger"},
      {"philox", {T({3}, kI64)}, {{"shape", 1.0}}, "shape [2]"},
      {"require", {T({}, kBool), T({})}, {{"message", "too\nshort"}}, "too\\nshort"},
      {"choose", {T({2}, kBool), T({}), T({})}, {}, "must be one bool"},
  };
  Runner runner;
  for (const Misuse& misuse : misuses) {
    EXPECT_TRUE(IsInvalid(runner.TryApply(misuse.op, misuse.inputs, misuse.attrs), misuse.message))
        << misuse.op;
  }
}

// Whatever passes the rules must run without straying, and whatever does not must say so.
TEST(OpRules, RandomArgumentsRunOrAreRefused) {
  Runner runner(cpu::SupportedTargets().back(), 4);
  Rng rng(1);
  const auto number = [&] {
    return std::array{0.0, 1.0, 1.0, 2.0, 3.0, -1.0, -2.0, 17.0}[rng() % 8];
  };
  // Chance alone would seldom give these inputs that fit together.
  const std::map<std::string, Shape> ranks = {{"convolution", {3, 3, 1}},
                                              {"recurrent", {3, 2, 1, 3}}};
  for (const RegisteredOp* registered : runner.registry.snapshot()->List()) {
    const OpDef& op = *registered->def;
    int ran = 0;
    for (int trial = 0; trial < (op.kind == OpKind::kElementwise ? 50 : 1500); ++trial) {
      const std::vector<Dtype> dtypes = Members(op.dtypes);
      const Dtype dtype = dtypes[rng() % dtypes.size()];
      std::vector<Values> inputs;
      for (const ArgDef& arg : op.inputs) {
        if (arg.optional && rng() % 2 == 0) break;
        Shape shape(rng() % 4);
        for (int64_t& size : shape) size = static_cast<int64_t>(std::abs(number()));
        if (ranks.contains(op.name) && trial % 2 == 0) {
          shape.resize(ranks.at(op.name)[inputs.size()]);
          for (int64_t& size : shape) size = rng() % 8 == 0 ? static_cast<int64_t>(rng() % 4) : 1;
        }
        const Dtype own = arg.own_dtypes.empty() ? dtype : Members(arg.own_dtypes)[0];
        inputs.push_back(Values::Random(own, shape, rng, 0, 2));
        if (arg.variadic) inputs.push_back(inputs.back());
      }
      RawAttrs attrs;
      for (const AttrDef& attr : op.attrs) {
        if (!attr.required && rng() % 2 == 0) continue;
        RawAttr& given = attrs.emplace_back(RawAttr{attr.name, number()});
        std::vector<double> list(rng() % 5);
        std::ranges::generate(list, number);
        if (attr.type == AttrType::kIntList) given.value = list;
        if (attr.type == AttrType::kBool) given.value = rng() % 2 == 0;
        if (attr.type == AttrType::kDtype) given.value = std::string(Name(kAllDtypes[rng() % 10]));
        if (attr.type == AttrType::kString) given.value = "text";
        if (!attr.choices.empty()) given.value = attr.choices[rng() % attr.choices.size()];
      }
      const absl::Status status = runner.TryApply(op.name, inputs, attrs).status();
      ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << op.name << ": " << status;
      ran += status.ok() ? 1 : 0;
    }
    EXPECT_GT(ran, 0) << op.name;
  }
}

}  // namespace
}  // namespace opmux::test
