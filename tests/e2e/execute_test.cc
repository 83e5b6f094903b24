// ExecuteBatch on a real daemon: what goes over the wire, and bad input.
#include "tests/e2e/calls.h"
#include "tests/e2e/wire_values.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace opmux::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

class Execute : public testing::Test {
 protected:
  // Whatever a test did, the daemon goes on serving.
  void TearDown() override {
    EXPECT_THAT(*ValuesOf<float>(client_.Run("neg", {MakeScalar(1.0F)}).value()), ElementsAre(-1));
  }

  static v1::ExecuteBatchRequest Negate() { return OneOp("neg", {MakeScalar(1.0F)}); }

  Daemon daemon_{{"--memory_budget=512MiB", "--max_message=64MiB"}};
  const Client& client_ = daemon_.client();
};

TEST_F(Execute, ResultsComeInOrderWithTheirStepsAndErrors) {
  v1::ExecuteBatchRequest request;
  AddInput(request, "x", MakeTensor<float>({1, 2, 3, 4, 5, 6}, {2, 3}));
  AddInput(request, "four", MakeTensor<float>({1, 2, 3, 4}));
  AddOp(request, "neg", {"x"}, {"n"});
  AddOp(request, "mul", {"n", "x"}, {"m"}).set_version("=1.0.0");
  AddOp(request, "sum", {"m"}, {"s"}, {{"dim", 1}, {"keepdim", true}});
  AddOp(request, "add", {"x", "four"}, {"bad"});
  for (const char* name : {"s", "bad", "four"}) request.add_outputs()->set_name(name);
  request.set_explain(true);
  const v1::ExecuteBatchResponse response = client_.Execute(request).value();
  ASSERT_EQ(response.results_size(), 3);
  EXPECT_EQ(response.results(0).name(), "s");
  EXPECT_THAT(response.results(0).tensor().shape(), ElementsAre(2, 1));
  EXPECT_THAT(*ValuesOf<float>(response.results(0).tensor()), ElementsAre(-14, -77));
  EXPECT_EQ(response.results(1).error().code(), grpc::INVALID_ARGUMENT);
  EXPECT_EQ(response.results(1).error().message(),
            "op 3 (add): shapes [2,3] and [4] do not broadcast");
  EXPECT_EQ(response.results(1).error().op_index(), 3);
  EXPECT_THAT(*ValuesOf<float>(response.results(2).tensor()), ElementsAre(1, 2, 3, 4));
  ASSERT_EQ(response.steps_size(), 2);
  const v1::Step& step = response.steps(0);
  EXPECT_THAT(step.op_indexes(), ElementsAre(0, 1));
  EXPECT_THAT(step.ops(), ElementsAre("neg@1.0.0", "mul@1.0.0"));
  EXPECT_EQ(step.device(), "cpu");
  EXPECT_EQ(step.group_size(), 3);
  EXPECT_GT(step.run_seconds(), 0);
  EXPECT_EQ(client_.Execute({})->results_size(), 0);
}

TEST_F(Execute, EveryDtypeTravelsAsBytesAndAsNumbers) {
  for (const Dtype dtype : kAllDtypes) {
    const Values x = Values::Vector(dtype, {0, 1, -100, 0x1p62L + 1});
    v1::ExecuteBatchRequest request = OneOp("flatten", {ToWire(x)});
    request.set_readable(true);
    const v1::Tensor spelled = client_.Execute(request)->results(0).tensor();
    EXPECT_EQ(spelled.data(), "");
    EXPECT_EQ(kFloats.contains(dtype) ? spelled.floats_size() : spelled.ints_size(), 4);
    EXPECT_EQ(FromWire(client_.Run("flatten", {spelled}).value()).values, x.values) << Name(dtype);
  }
}

TEST_F(Execute, TensorsPassGrpcsDefaultLimitAndMayLieAtAnyAlignment) {
  Rng rng(1);
  for (const Shape& shape : {Shape{1024, 1024}, {1}, {33}, {2049}}) {
    const Values x = Values::Random(Dtype::kF64, shape, rng);
    for (size_t pad = 1; pad <= (shape.size() == 1 ? 64 : 1); ++pad) {
      v1::ExecuteBatchRequest request;
      const std::string name(pad, 'x');
      AddInput(request, name, ToWire(x));
      AddOp(request, "neg", {name}, {"n"});
      AddOp(request, "neg", {"n"}, {"y"});
      for (const std::string& output : {name, std::string("y")})
        request.add_outputs()->set_name(output);
      const v1::ExecuteBatchResponse response = client_.Execute(request).value();
      for (const v1::Result& result : response.results()) {
        ASSERT_TRUE(result.tensor().data() == request.inputs(0).data());
      }
    }
  }
}

TEST_F(Execute, ARepeatedRequestReusesItsPlanButNeverItsData) {
  for (int i = 0; i < 6; ++i) {
    v1::Tensor typed = MakeRawTensor(v1::DTYPE_I64, {}, "");
    typed.add_ints(i / 2);
    v1::ExecuteBatchRequest request =
        OneOp("floor_divide", {MakeTensor<int64_t>({10 * i, 7}), typed});
    AddInput(request, "odd", MakeTensor<int8_t>({1, 2, static_cast<int8_t>(i)}));
    for (const char* name : {"y", "odd"}) request.add_outputs()->set_name(name);
    const v1::ExecuteBatchResponse response = client_.Execute(request).value();
    EXPECT_THAT(*ValuesOf<int8_t>(response.results(1).tensor()), ElementsAre(1, 2, i));
    EXPECT_EQ(response.results(0).has_error(), i < 2);
    if (i < 2) continue;
    EXPECT_THAT(*ValuesOf<int64_t>(response.results(0).tensor()),
                ElementsAre(10 * i / (i / 2), 7 / (i / 2)));
  }
}

TEST_F(Execute, ABadTensorFailsOnlyWhatDependsOnIt) {
  const auto raw = [](const std::vector<int64_t>& shape, size_t bytes, int dtype = v1::DTYPE_F32) {
    return MakeRawTensor(static_cast<v1::Dtype>(dtype), shape, std::string(bytes, '\0'));
  };
  const auto listed = [](v1::Tensor tensor, int64_t value) {
    tensor.add_ints(value);
    return tensor;
  };
  for (const auto& [tensor, message] : std::vector<std::pair<v1::Tensor, const char*>>{
           {raw({1L << 32, 1L << 32}, 0), "too many elements"},
           {raw({-2, -2}, 16), "negative"},
           {raw({4}, 15), "takes 16 bytes, but data holds 15"},
           {raw({4}, 17), "holds 17"},
           {raw({}, 0), "takes 4 bytes"},
           {raw({1}, 4, 0), "dtype is unset"},
           {raw({1}, 4, 99), "dtype is unknown"},
           {listed(raw({1}, 4, v1::DTYPE_I32), 1), "only one of"},
           {listed(raw({1}, 0), 1), "floats or data, not ints"},
           {listed(raw({2}, 0, v1::DTYPE_I32), 1), "2 elements, but ints holds 1"},
           {listed(raw({1}, 0, v1::DTYPE_U8), 256), "256 does not fit dtype u8"}}) {
    v1::ExecuteBatchRequest request = Negate();
    AddInput(request, "bad", tensor);
    AddOp(request, "neg", {"bad"}, {"z"});
    const v1::ExecuteBatchResponse response = client_.Execute(request).value();
    EXPECT_TRUE(response.results(0).has_tensor());
    EXPECT_TRUE(IsInvalid(TensorOf(response.results(1)), message));
  }
}

TEST_F(Execute, WhatCanNeverFitIsRefusedBeforeAnyAllocation) {
  v1::ExecuteBatchRequest request =
      OneOp("mul", {MakeTensor(std::vector<float>(65536), {65536, 1}),
                    MakeTensor(std::vector<float>(65536), {1, 65536})});
  EXPECT_TRUE(Fails(client_.Execute(request), StatusCode::kResourceExhausted, "16 GiB"));
  AddOp(request, "sum", {"y"}, {"total"});
  EXPECT_TRUE(Fails(client_.Execute(request), StatusCode::kResourceExhausted, "--memory_budget"));
  EXPECT_TRUE(Fails(client_.Run("expand", {MakeScalar(1.0F)}, {{"shape", 17 << 20}}),
                    StatusCode::kResourceExhausted, "--max_message"));
  EXPECT_LT(daemon_.Memory("VmHWM"), 256 << 20);
  EXPECT_TRUE(Fails(client_.Run("neg", {MakeTensor(std::vector<float>(17 << 20))}),
                    StatusCode::kResourceExhausted));
}

TEST_F(Execute, MillionsOfEmptyMessagesAreRefusedInLittleMemory) {
  const int64_t before = daemon_.Memory("VmHWM");
  for (const char tag : {'\x0A', '\x12', '\x1A'}) {  // Inputs, ops and outputs.
    std::string bytes(4 << 20, '\0');
    for (size_t i = 0; i < bytes.size(); i += 2) bytes[i] = tag;
    EXPECT_TRUE(IsInvalid(SendBytes(client_, bytes), "more than 65536 entries"));
  }
  EXPECT_LT(daemon_.Memory("VmHWM") - before, 100 << 20);
}

TEST_F(Execute, FixedLimitsAndMisplacedFieldsFailTheBatch) {
  v1::ExecuteBatchRequest request = Negate();
  for (int i = 1; i < 65536; ++i) AddOp(request, "neg", {"x0"}, {std::to_string(i)});
  EXPECT_EQ(client_.Execute(request).value().results_size(), 65536);
  AddOp(request, "neg", {"x0"}, {"last"});
  EXPECT_TRUE(IsInvalid(client_.Execute(request), "65536"));

  request = OneOp("neg", {MakeTensor<float>({1}, std::vector<int64_t>(9, 1))});
  EXPECT_TRUE(IsInvalid(client_.Execute(request), "rank 9"));
  request = Negate();
  Keep(request, "y");
  EXPECT_TRUE(IsInvalid(client_.Execute(request), "keep needs ExecuteStream"));
}

TEST_F(Execute, WhatThisDaemonLacksIsUnimplemented) {
  std::vector requests(4, Negate());
  const auto add_field = [](google::protobuf::Message* message) {
    message->GetReflection()->MutableUnknownFields(message)->AddLengthDelimited(77, "new");
  };
  requests[0].set_accuracy(static_cast<v1::Accuracy>(7));
  add_field(&requests[1]);
  add_field(requests[2].mutable_ops(0));
  add_field(requests[3].mutable_inputs(0)->mutable_shared());
  for (const v1::ExecuteBatchRequest& request : requests) {
    EXPECT_TRUE(Fails(client_.Execute(request), StatusCode::kUnimplemented, "this daemon"));
  }
}

TEST_F(Execute, DamagedBytesGetAnAnswer) {
  v1::ExecuteBatchRequest request =
      OneOp("sum", {MakeTensor<float>({1, 2, 3, 4}, {2, 2})}, {{"dim", {0, 1}}});
  AddOp(request, "pad", {"x0"}, {"z"}, {{"pad", {1, 1}}});
  const std::string whole = request.SerializeAsString();
  EXPECT_TRUE(IsInvalid(SendBytes(client_, whole.substr(0, whole.size() - 1)), "malformed"));
  Rng rng(2);
  for (int trial = 0; trial < 3000; ++trial) {
    std::string bytes = whole;
    for (size_t flips = 1 + rng() % 2; flips > 0; --flips)
      bytes[rng() % bytes.size()] = static_cast<char>(rng());
    ASSERT_THAT(SendBytes(client_, bytes).status().code(),
                testing::AnyOf(StatusCode::kOk, StatusCode::kInvalidArgument,
                               StatusCode::kUnimplemented, StatusCode::kResourceExhausted));
  }
}

}  // namespace
}  // namespace opmux::test
