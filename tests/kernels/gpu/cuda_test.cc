// What can be known of the CUDA path without a card: that its declarations are NVIDIA's, and that
// NVRTC compiles what the renderer writes.
#include <cstdlib>
#include <set>

#include "absl/strings/match.h"
#include "kernels/core/shared_library.h"
#include "kernels/gpu/drivers/cuda_api.h"
#include "kernels/gpu/drivers/cuda_driver.h"
#include "tests/kernels/gpu/watched_driver.h"
#include "tests/kernels/ops/elementwise_reference.h"
#include "tests/support/expect.h"
#include "tests/support/runner.h"

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>
#define OPMUX_HAS_CUDA_HEADERS
#endif

namespace opmux::test {

#ifdef OPMUX_HAS_CUDA_HEADERS
// Hides the header's overload for C++, which the library does not export.
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t, cublasOperation_t, cublasOperation_t, int,
                                          int, int, const void*, const void*, cudaDataType, int,
                                          long long, const void*, cudaDataType, int, long long,
                                          const void*, void*, cudaDataType, int, long long, int,
                                          cublasComputeType_t, cublasGemmAlgo_t);
static_assert(requires(decltype(&cublasGemmStridedBatchedEx) exported) {
  exported = &::cublasGemmStridedBatchedEx;
});
#endif

namespace {

// Passed alike: pointers for pointers, and integers or enumerations of one size.
// NOLINTBEGIN(misc-redundant-expression): it takes A and B for the same.
template <class A, class B>
constexpr bool kAlike = sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B> &&
                        std::is_floating_point_v<A> == std::is_floating_point_v<B>;
// NOLINTEND(misc-redundant-expression)

template <class R, class... A, class S, class... B>
constexpr bool Alike(R (* /*ours*/)(A...), S (* /*theirs*/)(B...)) {
  return kAlike<R, S> && (kAlike<A, B> && ...);
}

TEST(Cuda, TheDeclarationsAreThoseOfTheHeaders) {
#ifdef OPMUX_HAS_CUDA_HEADERS
#define OPMUX_CHECK(name, result, parameters)                                                   \
  EXPECT_TRUE(                                                                                  \
      Alike(static_cast<result(*) parameters>(nullptr), static_cast<decltype(&name)>(nullptr))) \
      << #name;
  OPMUX_CUDA_FUNCTIONS(OPMUX_CHECK)
  OPMUX_NVRTC_FUNCTIONS(OPMUX_CHECK)
  OPMUX_CUBLAS_FUNCTIONS(OPMUX_CHECK)
#undef OPMUX_CHECK
#define OPMUX_CHECK(name, value, theirs) EXPECT_EQ(value, static_cast<int>(theirs)) << #name;
  OPMUX_CUDA_CONSTANTS(OPMUX_CHECK)
#undef OPMUX_CHECK
#else
  GTEST_SKIP() << "built without the CUDA toolkit's headers";
#endif
}

TEST(Cuda, TheLibrariesExportWhatIsDeclared) {
  auto driver = SharedLibrary::Open({"libcuda.so.1", "/usr/local/cuda/lib64/stubs/libcuda.so"});
  auto blas = SharedLibrary::Open({"libcublas.so.13", "libcublas.so.12"});
  if (!driver.ok() || !blas.ok()) GTEST_SKIP() << "the CUDA libraries are not installed";
  void (*function)() = nullptr;
#define OPMUX_BIND(name, result, parameters) library->Bind(#name, function);
  auto library = driver;
  OPMUX_CUDA_FUNCTIONS(OPMUX_BIND)
  EXPECT_TRUE(IsOk(library->status()));
  library = blas;
  OPMUX_CUBLAS_FUNCTIONS(OPMUX_BIND)
  EXPECT_TRUE(IsOk(library->status()));
#undef OPMUX_BIND
}

// Runs ops on a driver that only collects their sources.
class Sources {
 public:
  Sources() {
    watch_.on_source = [this](const std::string& source) { all.insert(source); };
  }

  void Add(const std::string& op, const std::vector<Values>& inputs, const RawAttrs& attrs = {}) {
    EXPECT_TRUE(IsOk(runner.TryApply(op, inputs, attrs))) << op;
  }

  // Each op with each dtype, and each attribute or input that changes its source.
  void AddEverything() {
    for (const RegisteredOp* op : runner.registry.snapshot()->List()) {
      for (const Dtype dtype : Members(op->def->dtypes)) AddOp(*op->def, dtype);
    }
  }

 private:
  static Values Ones(Dtype dtype, const Shape& shape) {
    return Values::Of(dtype, shape, std::vector<Real>(Elements(shape), 1));
  }

  // For the ops whose inputs must fit together. Returns whether it is one of them.
  bool AddLayer(const OpDef& op, Dtype dtype) {
    const Values cube = Ones(dtype, {1, 1, 1});
    if (op.name == "convolution") {
      Add(op.name, {cube, cube});
    } else if (op.name.find("_pool") != std::string::npos) {
      Add(op.name, {cube}, {{"kernel_size", 1.0}});
    } else if (op.name == "scaled_dot_product_attention") {
      for (const Dtype mask : {dtype, Dtype::kBool})
        Add(op.name, {cube, cube, cube, Ones(mask, {1})});
    } else if (op.name == "recurrent") {
      for (size_t i = 0; const std::string& cell : op.attrs[0].choices) {
        const int64_t gates = std::array{4, 3, 3, 1, 1}[i++];
        Add(op.name,
            {Ones(dtype, {1, 1, gates}), Ones(dtype, {gates, 1}), Ones(dtype, {gates}),
             Ones(dtype, {gates == 4 ? 2 : 1, 1, 1})},
            {{"cell", cell}});
      }
    } else if (op.name == "philox") {
      Add(op.name, {Ones(dtype, {2})}, {{"shape", 4.0}});
    } else if (op.name == "scatter") {
      const Values index = Ones(SizeOf(dtype) == 8 ? Dtype::kI64 : Dtype::kI32, {1});
      for (const std::string& reduce : op.attrs[1].choices)
        Add(op.name, {Ones(dtype, {2}), index, Ones(dtype, {1})}, {{"reduce", reduce}});
    } else {
      return false;
    }
    return true;
  }

  void AddOp(const OpDef& op, Dtype dtype) {
    if (op.kind == OpKind::kView || op.kind == OpKind::kPlanning || AddLayer(op, dtype)) return;
    for (const Dtype index : {Dtype::kI32, Dtype::kI64}) {
      std::vector<Values> inputs;
      for (const ArgDef& arg : op.inputs) {
        if (arg.optional) AddVariants(op, inputs);
        const Dtype own = arg.own_dtypes == kBools ? Dtype::kBool : index;
        const bool vector = arg.optional || (arg.name == "index" && op.name == "index_select");
        inputs.push_back(
            Ones(arg.own_dtypes.empty() ? dtype : own, vector ? Shape{64} : Shape{64, 64}));
      }
      AddVariants(op, inputs);
    }
  }

  void AddVariants(const OpDef& op, const std::vector<Values>& inputs) {
    std::vector<RawAttrs> variants(1);
    for (const AttrDef& attr : op.attrs) {
      if (attr.type == AttrType::kDtype) {
        variants.clear();
        for (const Dtype to : kAllDtypes) variants.push_back({{attr.name, std::string(Name(to))}});
      } else if (attr.required) {
        const Shape list = attr.name == "shape" ? Shape{2, 64, 64} : Shape{1, 0};
        variants[0].push_back(attr.type == AttrType::kInt ? RawAttr{attr.name, 3.0}
                                                          : RawAttr{attr.name, List(list)});
      }
    }
    if (op.name == "interpolate") variants = {{{"size", 3.0}}};
    if (op.name == "gelu") variants.push_back({{"approximate", "tanh"}});
    for (const double p : {0.0, 1.0, 3.0, HUGE_VAL, -HUGE_VAL}) {
      if (op.name == "norm") variants.push_back({{"p", p}});
    }
    for (const RawAttrs& attrs : variants) Add(op.name, inputs, attrs);
  }

  Watch watch_;

 public:
  Runner runner{Watched(nullptr, watch_)};
  std::set<std::string> all;
};

class Nvrtc : public testing::TestWithParam<int> {
  void SetUp() override {
    const absl::Status status = gpu::CompileCuda("", GetParam()).status();
    if (!absl::IsNotFound(status)) return;
    ASSERT_EQ(std::getenv("CI"), nullptr) << status.message();
    GTEST_SKIP() << status.message();
  }
};
INSTANTIATE_TEST_SUITE_P(, Nvrtc, testing::Values(80, 90),
                         [](const auto& each) { return "sm_" + std::to_string(each.param); });

TEST_P(Nvrtc, CompilesEveryKernel) {
  Sources sources;
  sources.AddEverything();
  // The longest program: every unary function in a row, with inputs of several widths.
  BatchBuilder chain;
  chain.Input("0", Values::Vector(Dtype::kU8, {1}))
      .Input("w", Values::Vector(Dtype::kF16, {1}))
      .Op("cast", {"0"}, {"h"}, {{"dtype", "f16"}})
      .Op("mul", {"h", "w"}, {"1"});
  for (int i = 1; const Reference& reference : References()) {
    const OpDef& op = sources.runner.Def(reference.op);
    if (op.inputs.size() > 1 || op.dtypes != kFloats || op.name.starts_with("is")) continue;
    chain.Op(op.name, {std::to_string(i)}, {std::to_string(i + 1)}, reference.attrs);
    ++i;
  }
  EXPECT_EQ(sources.runner.Run(chain.batch).value().steps.size(), 1);
  EXPECT_GT(sources.all.size(), 700);
  for (const std::string& source : sources.all) {
    const absl::StatusOr<std::string> cubin = gpu::CompileCuda(source, GetParam());
    ASSERT_TRUE(IsOk(cubin)) << source;
    ASSERT_TRUE(absl::StartsWith(*cubin, "\177ELF"));
  }
}

// No card has the capability after this one, so NVRTC gives PTX.
TEST_P(Nvrtc, MovesSixteenBytesAtATimeAndNeitherContractsNorWidens) {
  Sources sources;
  BatchBuilder builder;
  builder.Input("x", Values::Vector(Dtype::kF32, {1}))
      .Op("mul", {"x", "x"}, {"a"})
      .Op("add", {"a", "x"}, {"b"})
      .Op("sqrt", {"b"}, {"c"})
      .Op("div", {"c", "x"}, {"y"});
  ASSERT_TRUE(IsOk(sources.runner.Run(builder.batch)));
  const std::string ptx = gpu::CompileCuda(*sources.all.begin(), GetParam() + 1).value();
  for (const char* wanted : {"ld.global.v4.", "st.global.v4.", "mul.rn.f32", "add.rn.f32",
                             "sqrt.rn.f32", "div.rn.f32"}) {
    EXPECT_THAT(ptx, testing::HasSubstr(wanted));
  }
  for (const char* unwanted : {"fma.", ".ftz", ".f64", ".local"}) {
    EXPECT_FALSE(absl::StrContains(ptx, unwanted)) << unwanted;
  }
}

}  // namespace
}  // namespace opmux::test
