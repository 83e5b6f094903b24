// Shape and index ops, against a rule for where each element of the result comes from.
#include <algorithm>
#include <numeric>

#include "tests/kernels/ops/kernel_test.h"

namespace opmux::test {
namespace {

class ShapeBase : public KernelTest {
 protected:
  using Rule = std::function<Real(const std::vector<Values>& inputs, Shape index)>;

  // `extra` follows the inputs, whatever their dtype.
  void Check(const char* op, const std::vector<Shape>& shapes, const RawAttrs& attrs,
             const Shape& result, const Rule& rule, const std::vector<Values>& extra = {}) {
    constexpr DtypeSet kEachWidth = {Dtype::kU8, Dtype::kI16, Dtype::kF32, Dtype::kI64};
    for (const Dtype dtype : Members(Elements(result) > 1000 ? kEachWidth : kAnyDtype)) {
      std::vector<Values> inputs;
      inputs.reserve(shapes.size() + extra.size());
      for (const Shape& shape : shapes)
        inputs.push_back(Values::Random(dtype, shape, rng_, -3e4, 3e4));
      inputs.insert(inputs.end(), extra.begin(), extra.end());
      Values exact = {dtype, result};
      ForEachIndex(result,
                   [&](const Shape& index) { exact.values.push_back(rule(inputs, index)); });
      if (op == std::string("embedding")) std::ranges::reverse(inputs);
      EXPECT_TRUE(Same(runner().Apply(op, inputs, attrs), exact)) << op << " " << Describe(inputs);
    }
  }

  void CheckPermute(const Shape& shape, const Shape& dims) {
    Shape result;
    for (const int64_t dim : dims) result.push_back(shape[dim]);
    Check("permute", {shape}, {{"dims", List(dims)}}, result, [&](const auto& in, const Shape& to) {
      Shape from(to.size());
      for (size_t i = 0; i < to.size(); ++i) from[dims[i]] = to[i];
      return in[0].At(from);
    });
  }

  Rng rng_{1};
};

OPMUX_ON_EVERY_TARGET(Shapes, ShapeBase);

TEST_P(Shapes, ViewsShareTheirInputsBytes) {
  struct View {
    const char* op;
    Shape from;
    RawAttrs attrs;
    Shape to;
  };
  for (const View& view : std::vector<View>{
           {"reshape", {2, 6}, {{"shape", List({3, -1, 2})}}, {3, 2, 2}},
           {"reshape", {1, 1}, {{"shape", List({})}}, {}},
           {"reshape", {0, 6}, {{"shape", List({-1, 3})}}, {0, 3}},
           {"flatten", {2, 3, 4}, {}, {24}},
           {"flatten", {2, 3, 4, 5}, {{"start_dim", 1.0}, {"end_dim", -2.0}}, {2, 12, 5}},
           {"flatten", {}, {}, {1}},
           {"unflatten", {2, 12}, {{"dim", -1.0}, {"sizes", List({-1, 4})}}, {2, 3, 4}},
           {"squeeze", {1, 3, 1}, {}, {3}},
           {"squeeze", {1, 3, 1}, {{"dim", List({1, -1})}}, {1, 3}},
           {"unsqueeze", {2, 3}, {{"dim", -1.0}}, {2, 3, 1}},
           {"unsqueeze", {}, {{"dim", 0.0}}, {1}}}) {
    for (const Dtype dtype : kAllDtypes) {
      const Tensor x = Values::Random(dtype, view.from, rng_).Pack();
      BatchBuilder builder;
      builder.Input("x", x).Op(view.op, {"x"}, {"y"}, view.attrs);
      const Tensor y = runner().Run(builder.batch)->results.at(0).tensor;
      EXPECT_EQ(y.type, (TensorType{dtype, view.to})) << view.op;
      EXPECT_EQ(Values::Unpack(y).values, Values::Unpack(x).values) << view.op;
      EXPECT_TRUE(on_gpu() || y.buffer.get() == x.buffer.get()) << view.op;
    }
  }
}

TEST_P(Shapes, Permute) {
  Shape dims = {0, 1, 2, 3};
  do {
    CheckPermute({3, 17, 1, 20}, dims);
    CheckPermute({2, 5, 3, 4}, dims);
  } while (std::next_permutation(dims.begin(), dims.end()));
  for (int64_t length = 0; length <= 70; ++length) CheckPermute({length, 70 - length}, {1, 0});
  CheckPermute({}, {});
  CheckPermute({129, 260}, {1, 0});
  CheckPermute({2, 50, 61, 3}, {0, 3, 1, 2});
  CheckPermute({3, 50, 61}, {1, 2, 0});
  CheckPermute({2, 3, 2, 3, 2, 3, 2, 3}, {7, 2, 5, 0, 1, 6, 3, 4});
}

TEST_P(Shapes, Flip) {
  std::vector<std::pair<Shape, Shape>> cases = {
      {{}, {0}}, {{4, 5, 3}, {1}}, {{4, 5, 3}, {0, 2}}, {{200, 170}, {0, 1}}};
  for (int64_t length = 0; length <= 70; ++length) cases.push_back({{2, length}, {1}});
  for (const auto& [shape, dims] : cases) {
    Check("flip", {shape}, {{"dims", List(dims)}}, shape, [&](const auto& in, Shape index) {
      for (const int64_t dim : dims) {
        if (!index.empty()) index[dim] = shape[dim] - 1 - index[dim];
      }
      return in[0].At(index);
    });
  }
}

TEST_P(Shapes, Expand) {
  const Rule same = [](const auto& in, const Shape& index) { return in[0].At(index); };
  Check("expand", {{3, 1}}, {{"shape", List({2, -1, 40})}}, {2, 3, 40}, same);
  Check("expand", {{}}, {{"shape", List({33000})}}, {33000}, same);
  Check("expand", {{1, 5}}, {{"shape", List({0, 5})}}, {0, 5}, same);
}

TEST_P(Shapes, SliceAsInPython) {
  struct Slice {
    RawAttrs attrs;
    int64_t start, step, count;
  };
  for (const Slice& slice :
       std::vector<Slice>{{{}, 0, 1, 40},
                          {{{"start", -3.0}}, 37, 1, 3},
                          {{{"start", -99.0}, {"end", 0x1p63}}, 0, 1, 40},
                          {{{"start", 1.0}, {"end", -1.0}, {"step", 3.0}}, 1, 3, 13},
                          {{{"start", 2.0}, {"step", 1e18}}, 2, 1, 1},
                          {{{"start", 30.0}, {"end", 4.0}}, 0, 1, 0}}) {
    for (const int dim : {0, 1}) {
      RawAttrs attrs = slice.attrs;
      attrs.push_back({"dim", dim * 1.0});
      Shape result = {40, 40};
      result[dim] = slice.count;
      Check("slice", {{40, 40}}, attrs, result, [&](const auto& in, Shape index) {
        index[dim] = slice.start + index[dim] * slice.step;
        return in[0].At(index);
      });
    }
  }
}

TEST_P(Shapes, PadAndCrop) {
  for (const auto& [shape, pad] :
       std::vector<std::pair<Shape, Shape>>{{{3, 4}, {1, 2, 0, 0}},
                                            {{3, 1}, {2, 1, 1, 3}},
                                            {{5, 6}, {-1, 2, 3, -2}},
                                            {{5, 6}, {-6, 2, 0, 0}},
                                            {{0, 2}, {1, 1, 2, 0}},
                                            {{190, 180}, {4, 4, 1, 0}}}) {
    const Shape result = {shape[0] + pad[2] + pad[3], shape[1] + pad[0] + pad[1]};
    Check("pad", {shape}, {{"pad", List(pad)}, {"value", 1.0}}, result,
          [&](const auto& in, const Shape& to) {
            const Shape from = {to[0] - pad[2], to[1] - pad[0]};
            const bool inside =
                from[0] >= 0 && from[0] < shape[0] && from[1] >= 0 && from[1] < shape[1];
            return inside ? in[0].At(from) : 1;
          });
  }
}

TEST_P(Shapes, CatAndStack) {
  for (const int dim : {0, 1, 2}) {
    for (const int64_t side : {3, 40}) {
      std::vector<Shape> shapes(4, {side, side, side});
      const std::array<int64_t, 4> sizes = {1, 0, 20, 2};
      for (size_t i = 0; i < shapes.size(); ++i) shapes[i][dim] = sizes[i];
      Shape result = shapes[0];
      result[dim] = 23;
      Check("cat", shapes, {{"dim", dim * 1.0}}, result, [&](const auto& in, Shape index) {
        size_t i = 0;
        while (index[dim] >= sizes[i]) index[dim] -= sizes[i++];
        return in[i].At(index);
      });
      result = {side, side};
      result.insert(result.begin() + dim, 3);
      Check("stack", std::vector<Shape>(3, {side, side}), {{"dim", dim - 3.0}}, result,
            [&](const auto& in, Shape index) {
              const int64_t i = index[dim];
              index.erase(index.begin() + dim);
              return in[i].At(index);
            });
    }
  }
  Check("stack", {{}, {}}, {}, {2},
        [](const auto& in, const Shape& i) { return in[i[0]].values[0]; });
}

TEST_P(Shapes, IndexOps) {
  for (const Dtype index_dtype : {Dtype::kI32, Dtype::kI64}) {
    for (const int dim : {0, 1, 2}) {
      for (const int64_t count : {0, 7, 1500}) {
        Shape result = {5, 5, 5};
        result[dim] = count;
        Check("index_select", {{5, 5, 5}}, {{"dim", dim * 1.0}}, result,
              [&](const auto& in, Shape index) {
                index[dim] = static_cast<int64_t>(in[1].values[index[dim]]);
                return in[0].At(index);
              },
              {Values::Random(index_dtype, {count}, rng_, 0, 4)});
        result[(dim + 1) % 3] = 4;
        Check("gather", {{5, 5, 5}}, {{"dim", dim * 1.0}}, result,
              [&](const auto& in, Shape index) {
                index[dim] = static_cast<int64_t>(in[1].At(index));
                return in[0].At(index);
              },
              {Values::Random(index_dtype, result, rng_, 0, 4)});
      }
    }
    Check("embedding", {{9, 20}}, {}, {2, 3, 20},
          [](const auto& in, const Shape& i) {
            return in[0].At({static_cast<int64_t>(in[1].At({i[0], i[1]})), i[2]});
          },
          {Values::Random(index_dtype, {2, 3}, rng_, 0, 8)});
  }
}

TEST_P(Shapes, AnIndexOutOfRangeFailsAndTheFirstIsNamed) {
  for (const Real bad : {-1.0L, 4.0L, 0x1p40L}) {
    Values index = Values::Random(Dtype::kI64, {100000}, rng_, 0, 3);
    index.values[70] = index.values[99999] = bad;
    const Values x = Values::Random(Dtype::kF32, {4}, rng_);
    EXPECT_TRUE(IsInvalid(runner().TryApply("gather", {x, index}), "at position 70 "));
    EXPECT_TRUE(IsInvalid(runner().TryApply("index_select", {x, index}), "at position 70 "));
    EXPECT_TRUE(
        IsInvalid(runner().TryApply("embedding", {index, {x.dtype, {4, 1}, x.values}}), "below 4"));
  }
}

}  // namespace
}  // namespace opmux::test
