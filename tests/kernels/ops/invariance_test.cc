// A row has the same bits alone, among any number of others and at any position.
#include "tests/kernels/ops/exact.h"

namespace opmux::test {
namespace {

constexpr int64_t kRows = -1;  // In a shape, it marks the row axis.

class RowTest : public KernelTest {
 protected:
  // `axis` is the result's row axis.
  void Check(const char* op, Dtype dtype, const std::vector<Shape>& shapes, int axis,
             const RawAttrs& attrs = {}, std::initializer_list<int64_t> counts = {2, 19}) {
    for (const int64_t rows : counts) {
      std::vector<Values> all;
      for (Shape shape : shapes) {
        std::ranges::replace(shape, kRows, rows);
        all.push_back(Values::Random(dtype, shape, rng_, 0.5, 1.5));
      }
      const Values together = runner().Apply(op, all, attrs);
      for (const int64_t row : {static_cast<int64_t>(rng_() % rows), rows - 1}) {
        std::vector<Values> one = all;
        for (size_t i = 0; i < shapes.size(); ++i) {
          const auto dim =
              static_cast<int>(std::ranges::find(shapes[i], kRows) - shapes[i].begin());
          if (dim < std::ssize(shapes[i])) one[i] = RowOf(all[i], dim, row);
        }
        ASSERT_TRUE(Same(runner().Apply(op, one, attrs), RowOf(together, axis, row)))
            << op << " " << Describe(all) << "row " << row;
      }
    }
  }

  // Shapes, each with its row axis and a dimension to reduce.
  struct Layout {
    Shape shape;
    int axis;
    int64_t dim;
  };
  static std::vector<Layout> Layouts() {
    std::vector<Layout> all;
    for (const int64_t terms : {5, 37, 300, 2100}) {
      all.insert(all.end(), {{{kRows, terms}, 0, 1},
                             {{terms, kRows}, 1, 0},
                             {{kRows, terms, 3}, 0, 1},
                             {{terms, kRows, 1}, 1, 0}});
    }
    all.insert(all.end(), {{{kRows, 50, 130}, 0, 1}, {{50, kRows, 130}, 1, 0}});
    return all;
  }

  Rng rng_{1};
};

OPMUX_ON_EVERY_TARGET(Rows, RowTest);

TEST_P(Rows, OfProducts) {
  const RawAttrs flip_a = {{"transpose_a", true}};
  for (const Dtype dtype : {Dtype::kF32, Dtype::kF64, Dtype::kBF16}) {
    for (const auto& [k, n] : {std::pair{7, 70}, {300, 1}, {600, 33}}) {
      Check("linear", dtype, {{kRows, k}, {n, k}, {n}}, 0, {}, {2, 3, 4, 5, 6, 7, 17, 100});
      Check("linear", dtype, {{3, kRows, k}, {n, k}}, 1);
      Check("matmul", dtype, {{kRows, k}, {k, n}}, 0);
      Check("matmul", dtype, {{kRows, k}, {k}}, 0);
      Check("matmul", dtype, {{n, k}, {k, kRows}}, 1);
      Check("matmul", dtype, {{k, kRows}, {k, n}}, 0, flip_a);
      Check("matmul", dtype, {{kRows, 2, k}, {kRows, k, n}}, 0);
    }
  }
  Check("linear", Dtype::kF32, {{kRows, 17000}, {3, 17000}, {3}}, 0);
}

TEST_P(Rows, OfReductions) {
  for (const auto& [shape, axis, dim] : Layouts()) {
    const RawAttrs attrs = {{"dim", List({dim})}, {"keepdim", true}};
    for (const char* op : {"sum", "mean", "logsumexp"})
      Check(op, Dtype::kF32, {shape}, axis, attrs);
    for (const char* op : {"sum", "var", "norm"}) Check(op, Dtype::kF64, {shape}, axis, attrs);
  }
  const RawAttrs both = {{"dim", List({0, 2})}, {"keepdim", true}};
  Check("sum", Dtype::kF32, {{30, kRows, 300}}, 1, both);
  Check("sum", Dtype::kF32, {{33000, kRows}}, 1, {{"dim", List({0})}, {"keepdim", true}}, {3});
}

TEST_P(Rows, OfSoftmaxScansAndNorms) {
  for (const auto& [shape, axis, dim] : Layouts()) {
    for (const Dtype dtype : {Dtype::kF32, Dtype::kF64}) {
      for (const char* op : {"softmax", "log_softmax", "cumsum"}) {
        Check(op, dtype, {shape}, axis, {{"dim", static_cast<double>(dim)}});
      }
      if (axis + 1 == std::ssize(shape)) continue;
      for (const char* op : {"layer_norm", "rms_norm"}) Check(op, dtype, {shape}, axis);
    }
  }
}

TEST_P(Rows, OfWindows) {
  const RawAttrs window = {{"kernel_size", List({3, 2})}, {"padding", List({1, 1})}};
  for (const char* op : {"avg_pool", "max_pool"}) {
    Check(op, Dtype::kF32, {{kRows, 3, 9, 20}}, 0, window);
    Check(op, Dtype::kF32, {{2, kRows, 9, 20}}, 1, {{"output_size", List({1, 1})}});
  }
  for (const Shape& weight : {Shape{20, 6, 3, 3}, {5, 6, 1, 1}, {4, 6, 9, 8}}) {
    Check("convolution", Dtype::kF32, {{kRows, 6, 9, 8}, weight}, 0);
  }
  Check("convolution", Dtype::kF32, {{kRows, 6, 9, 8}, {6, 1, 3, 3}}, 0, {{"groups", 6.0}});
}

// Many rows of a narrow dtype take a lookup table, and one row does not.
TEST_P(Rows, OfEveryElementwiseOpOfFloats) {
  if (on_gpu()) GTEST_SKIP() << "a GPU runs one expression for each element, whatever the shape";
  for (const RegisteredOp* op : runner().registry.snapshot()->List()) {
    const OpDef& def = *op->def;
    const auto plain = [](const ArgDef& arg) { return arg.own_dtypes.empty(); };
    if (def.kind != OpKind::kElementwise || !std::ranges::all_of(def.inputs, plain) ||
        std::ranges::any_of(def.attrs, &AttrDef::required)) {
      continue;
    }
    std::vector<Shape> shapes(def.inputs.size(), {kRows, 1});
    shapes[0] = {kRows, 37};
    for (const Dtype dtype : {Dtype::kF32, Dtype::kF16}) {
      if (!def.dtypes.contains(dtype)) continue;
      const bool table = dtype == Dtype::kF16 && def.name == "gelu";
      Check(def.name.c_str(), dtype, shapes, 0, {}, {table ? 30000 : 19});
    }
  }
}

TEST_P(Rows, OfResizingAndOfOperandsThatAreScalarsWhenAlone) {
  const RawAttrs resize = {{"size", List({9, 20})}, {"mode", "bilinear"}};
  Check("interpolate", Dtype::kF32, {{kRows, 3, 21, 13}}, 0, resize);
  for (const char* op : {"div", "pow", "remainder"}) {
    Check(op, Dtype::kF32, {{kRows, 40}, {kRows, 1}}, 0);
  }
}

}  // namespace
}  // namespace opmux::test
