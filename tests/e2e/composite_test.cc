// Composite ops that clients register, or send with a batch.
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/e2e/calls.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

using absl::StatusCode;
using absl::StrCat;
using testing::ElementsAre;
using testing::Pair;
using Request = v1::ExecuteBatchRequest;

v1::OpDefinition Unary(const std::string& name, const std::string& version = "") {
  v1::OpDefinition definition;
  definition.set_name(name);
  definition.set_version(version);
  definition.add_inputs("x");
  definition.add_outputs("y");
  return definition;
}

v1::OpDefinition Scale(float factor, const std::string& version = "", size_t elements = 1,
                       const std::string& name = "my.scale") {
  v1::OpDefinition definition = Unary(name, version);
  AddConstant(definition, "w", MakeTensor(std::vector(elements, factor)));
  AddOp(definition, "mul", {"x", "w"}, {"y"});
  return definition;
}

Request Call(const std::string& op, const std::string& version = "") {
  Request request = OneOp(op, {MakeTensor<float>({10})});
  request.mutable_ops(0)->set_version(version);
  return request;
}

class Composites : public testing::Test {
 protected:
  absl::StatusOr<float> Run(const Request& request) {
    const absl::StatusOr<std::vector<float>> floats = Floats(client_.Execute(request));
    return floats.ok() ? absl::StatusOr<float>(floats->at(0)) : floats.status();
  }
  double Plans() {
    return MetricValue(daemon_.Metrics(), R"(opmux_plan_cache_total{result="miss"})");
  }

  SharingDaemon daemon_{{"--memory_budget=256MiB"}};
  const Client& client_ = daemon_.client();
};

TEST_F(Composites, AreVersionedAndKeepTheVersionsThatTheyResolved) {
  v1::OpDefinition old = Scale(2);
  old.set_deprecation("use 1.1");
  v1::OpDefinition twice = Unary("my.twice");
  AddOp(twice, "my.scale", {"x"}, {"a"});
  AddOp(twice, "my.scale", {"a"}, {"y"});
  for (const auto& definition : {old, old, twice, Scale(3, "1.1.0"), Scale(4, "2.0.0")}) {
    ASSERT_TRUE(IsOk(client_.RegisterOp(definition)));
  }
  EXPECT_TRUE(
      Fails(client_.RegisterOp(Scale(5, "1.1.0")), StatusCode::kAlreadyExists, "new version"));
  EXPECT_EQ(Run(Call("my.scale")).value(), 40);
  EXPECT_THAT(client_.Execute(Call("my.scale", "1"))->versions(),
              ElementsAre(Pair("my.scale", "1.1.0")));
  const v1::ExecuteBatchResponse pinned = client_.Execute(Call("my.scale", "=1.0.0")).value();
  EXPECT_THAT(pinned.warnings(), ElementsAre("my.scale@1.0.0 is deprecated: use 1.1"));
  EXPECT_TRUE(pinned.versions().empty());
  EXPECT_EQ(client_.ListOps("my.scale")->ops_size(), 3);

  for (const char* version : {"1.0.0", "2.0.0"})
    ASSERT_TRUE(IsOk(client_.UnregisterOp("my.scale", version)));
  EXPECT_EQ(Run(Call("my.scale")).value(), 30);
  EXPECT_EQ(Run(Call("my.twice")).value(), 40);
  EXPECT_TRUE(Fails(client_.UnregisterOp("my.scale"), StatusCode::kNotFound));
  EXPECT_TRUE(Fails(client_.UnregisterOp("add"), StatusCode::kPermissionDenied, "built in"));
  EXPECT_THAT(daemon_.Metrics(), testing::Not(testing::HasSubstr("op=\"my.")));
}

TEST_F(Composites, FuseWithTheirNeighboursAndPlanOnceForEachShape) {
  ASSERT_TRUE(IsOk(client_.RegisterOp(Scale(2))));
  const double before = Plans();
  for (const size_t size : {5, 5, 100000, 100000, 5}) {
    Request request = OneOp("neg", {MakeTensor(std::vector<float>(size, 1))});
    AddOp(request, "my.scale", {"y"}, {"z"});
    AddOp(request, "abs", {"z"}, {"a"});
    request.set_explain(true);
    const auto response = client_.Execute(request);
    EXPECT_EQ(Floats(response).value(), std::vector<float>(size, 2));
    ASSERT_EQ(response->steps_size(), 1);
    EXPECT_THAT(response->steps(0).ops(), ElementsAre("neg@1.0.0", "mul@1.0.0", "abs@1.0.0"));
    EXPECT_THAT(response->steps(0).op_indexes(), ElementsAre(0, 1, 2));
  }
  EXPECT_EQ(Plans() - before, 2);
}

TEST_F(Composites, AFaultInsideNamesItsPlaceAndSparesTheOtherOutputs) {
  ASSERT_TRUE(IsOk(client_.RegisterOp(Scale(2, "", 3))));
  v1::OpDefinition outer = Unary("my.outer");
  AddOp(outer, "neg", {"x"}, {"n"});
  AddOp(outer, "my.scale", {"x"}, {"y"});
  for (const char* name : {"n", "x"}) outer.add_outputs(name);
  ASSERT_TRUE(IsOk(client_.RegisterOp(outer)));
  Request request = OneOp("abs", {MakeTensor<float>({1, 2})});
  AddOp(request, "my.outer", {"y"}, {"bad", "good", "same"});
  const auto response = client_.Execute(request);
  EXPECT_TRUE(IsInvalid(Floats(response), "op 1 (my.outer): op 1 (my.scale): op 0 (mul): shapes"));
  EXPECT_EQ(response->results(0).error().op_index(), 1);
  EXPECT_THAT(Floats(response, 1).value(), ElementsAre(-1, -2));
  EXPECT_THAT(Floats(response, 2).value(), ElementsAre(1, 2));
  EXPECT_TRUE(IsInvalid(client_.Run("my.scale", {}), "takes the inputs (x)"));
  EXPECT_TRUE(IsInvalid(client_.Run("my.scale", {MakeScalar(1.0F)}, {{"dim", 1}}), "takes none"));
}

TEST_F(Composites, ABadDefinitionIsRefusedByName) {
  const auto refusal = [&](const std::function<void(v1::OpDefinition&)>& spoil) {
    v1::OpDefinition definition = Scale(2);
    spoil(definition);
    return client_.RegisterOp(definition);
  };
  for (const char* name : {"scale", "", "my.sc ale"}) {
    EXPECT_TRUE(IsInvalid(refusal([&](auto& d) { d.set_name(name); }), "must have a dot"));
  }
  EXPECT_TRUE(IsInvalid(refusal([](auto& d) { d.set_version("1.x"); }), "three numbers"));
  EXPECT_TRUE(IsInvalid(refusal([](auto& d) { d.clear_body(); }), "at least one op"));
  EXPECT_TRUE(IsInvalid(refusal([](auto& d) { d.add_inputs("w"); }), "defined twice"));
  EXPECT_TRUE(IsInvalid(refusal([](auto& d) { d.add_outputs("z"); }), "the output \"z\""));
  EXPECT_TRUE(
      IsInvalid(refusal([](auto& d) { d.mutable_constants(0)->add_shape(2); }), "constant \"w\""));
  EXPECT_TRUE(IsInvalid(refusal([](auto& d) { AddOp(d, "neg", {"q"}, {"z"}); }), "op 1 (\"neg\")"));
  EXPECT_TRUE(
      IsInvalid(refusal([](auto& d) { AddOp(d, "add", {"x"}, {"z"}); }), "takes the inputs"));
  EXPECT_TRUE(
      IsInvalid(refusal([](auto& d) { AddOp(d, "neg", {"x"}, {"z"}, {{"k", 1}}); }), "\"k\""));
  EXPECT_TRUE(
      IsInvalid(refusal([](auto& d) { d.mutable_body(0)->set_device("tpu"); }), "malformed"));
  EXPECT_TRUE(
      Fails(refusal([](auto& d) { AddOp(d, "my.scale", {"x"}, {"z"}); }), StatusCode::kNotFound));
  EXPECT_TRUE(ComesToRest(client_));
}

TEST_F(Composites, WhatWouldExplodeIsRefused) {
  const auto tower = [&](const std::string& prefix, int calls, const std::string& base) {
    for (int level = 0; level < 40; ++level) {
      v1::OpDefinition definition = Unary(StrCat(prefix, level));
      const std::string below = level == 0 ? base : StrCat(prefix, level - 1);
      if (calls == 2) AddOp(definition, below, {"x"}, {"a"});
      AddOp(definition, below, {calls == 2 ? "a" : "x"}, {"y"});
      if (absl::Status status = client_.RegisterOp(definition); !status.ok()) return status;
    }
    return absl::OkStatus();
  };
  EXPECT_TRUE(IsInvalid(tower("wide.", 2, "neg"), "expands to 131072 ops"));
  EXPECT_TRUE(IsInvalid(tower("deep.", 1, "neg"), "nest at most 32"));
  v1::OpDefinition cat = Unary("my.cat");
  AddOp(cat, "cat", std::vector<std::string>(60000, "x"), {"y"});
  ASSERT_TRUE(IsOk(client_.RegisterOp(cat)));
  EXPECT_TRUE(IsInvalid(tower("cats.", 2, "my.cat"), "operands"));

  Request request = Call("wide.15");
  EXPECT_EQ(Run(request).value(), 10);
  AddOp(request, "neg", {"y"}, {"z"});
  EXPECT_TRUE(IsInvalid(client_.Execute(request), "expands to 65537 ops"));
}

TEST_F(Composites, ThoseOfABatchAreCachedForTheirExactVersion) {
  EXPECT_TRUE(Fails(Run(Call("my.scale", "=1.2.0")), StatusCode::kNotFound));
  Request carrying = Call("my.outer");
  *carrying.add_definitions() = Scale(2, "1.2.0");
  *carrying.add_definitions() = Unary("my.outer");
  AddOp(*carrying.mutable_definitions(1), "my.scale", {"x"}, {"y"});
  EXPECT_EQ(Run(carrying).value(), 20);
  EXPECT_EQ(Run(Call("my.scale", "=1.2.0")).value(), 20);
  for (const char* version : {"", "1"}) {
    EXPECT_TRUE(Fails(Run(Call("my.scale", version)), StatusCode::kNotFound));
  }
  EXPECT_FALSE(client_.ListOps("my.scale").ok());
  EXPECT_TRUE(Fails(client_.UnregisterOp("my.scale", "1.2.0"), StatusCode::kNotFound));

  Request rival = Call("my.scale");
  *rival.add_definitions() = Scale(3, "1.2.0");
  EXPECT_TRUE(Fails(client_.Execute(rival), StatusCode::kAlreadyExists));
  EXPECT_TRUE(Fails(client_.RegisterOp(rival.definitions(0)), StatusCode::kAlreadyExists));
  ASSERT_TRUE(IsOk(client_.RegisterOp(carrying.definitions(0))));
  ASSERT_TRUE(IsOk(client_.ResetStats(/*clear_caches=*/true)));
  EXPECT_EQ(Run(Call("my.scale")).value(), 20);
  EXPECT_TRUE(Fails(Run(Call("my.outer", "=1.0.0")), StatusCode::kNotFound));
}

TEST_F(Composites, TheCacheDropsTheOldestAndTakesThemAgain) {
  const auto carrying = [](int i, size_t mebibytes = 8) {
    Request request = Call("my.scale");
    *request.add_definitions() = Scale(static_cast<float>(i), StrCat("1.0.", i), mebibytes << 18);
    return request;
  };
  for (int i = 0; i < 12; ++i) {
    ASSERT_EQ(Run(carrying(i)).value(), 10 * i);
    ASSERT_EQ(Run(Call("my.scale", StrCat("=1.0.", i))).value(), 10 * i);
  }
  EXPECT_TRUE(Eventually([&] { return CpuOf(client_).memory_used_bytes() <= 64 << 20; }));
  EXPECT_TRUE(Fails(Run(Call("my.scale", "=1.0.0")), StatusCode::kNotFound));
  EXPECT_EQ(Run(carrying(0)).value(), 0);
  ASSERT_TRUE(IsOk(client_.ResetStats(/*clear_caches=*/true)));
  EXPECT_TRUE(ComesToRest(client_));
}

TEST_F(Composites, CachedOnesMakeWayEvenWhenEachHoldsTheOneBefore) {
  for (int i = 0; i < 20; ++i) {
    Request request = Call(StrCat("chain.", i));
    v1::OpDefinition& definition = *request.add_definitions() =
        Scale(1, "", 2 << 20, StrCat("chain.", i));
    if (i > 0) AddOp(definition, StrCat("chain.", i - 1), {"x"}, {"z"}).set_version("=1.0.0");
    ASSERT_EQ(Run(request).value(), 10);
  }
  v1::ExecuteStreamRequest keeping;
  *keeping.mutable_batch() = OneOp("expand", {MakeScalar(1.0F)}, {{"shape", 40 << 20}});
  Keep(*keeping.mutable_batch(), "y");
  EXPECT_TRUE(IsOk(Floats(client_.OpenStream()->Execute(keeping))));
}

TEST_F(Composites, ConstantsAreCopiedHeldOnceAndFreed) {
  constexpr int64_t kCount = 8 << 20;
  {
    const SharedMemory memory = daemon_.Share(4 * kCount);
    std::fill_n(memory.data<float>(), kCount, 2);
    v1::OpDefinition definition = Unary("my.weighted");
    AddConstant(definition, "w",
                MakeSharedTensor(v1::DTYPE_F32, {kCount}, memory.Span(0, 4 * kCount)));
    AddOp(definition, "amax", {"w"}, {"top"});
    AddOp(definition, "mul", {"x", "top"}, {"y"});
    for (int i = 0; i < 3; ++i) ASSERT_TRUE(IsOk(client_.RegisterOp(definition)));
    std::fill_n(memory.data<float>(), kCount, 3);
    EXPECT_TRUE(Fails(client_.RegisterOp(definition), StatusCode::kAlreadyExists));
  }
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(Floats(Client(daemon_.address()).Execute(Call("my.weighted"))).value(),
                ElementsAre(20));
  }
  EXPECT_TRUE(Eventually([&] { return CpuOf(client_).memory_used_bytes() >> 20 == 32; }));
  ASSERT_TRUE(IsOk(client_.UnregisterOp("my.weighted")));
  EXPECT_TRUE(ComesToRest(client_));
}

TEST_F(Composites, VersionsComeAndGoUnderLoad) {
  ASSERT_TRUE(IsOk(client_.RegisterOp(Scale(1))));
  std::jthread churn([this](const std::stop_token& stop) {
    for (int major = 2; !stop.stop_requested(); ++major) {
      const std::string version = StrCat(major, ".0.0");
      EXPECT_TRUE(IsOk(client_.RegisterOp(Scale(static_cast<float>(major), version))));
      EXPECT_TRUE(IsOk(client_.UnregisterOp("my.scale", version)));
    }
  });
  for (int i = 0; i < 2000; ++i) {
    const auto response = client_.Execute(Call("my.scale"));
    ASSERT_EQ(Floats(response).value()[0], 10 * std::stoi(response->versions().at("my.scale")));
  }
  churn = {};
  ASSERT_TRUE(IsOk(client_.UnregisterOp("my.scale")));
  EXPECT_TRUE(ComesToRest(client_));
}

}  // namespace
}  // namespace opmux::test
