// Ops that the daemon loads when it starts: --ops_dir and --plugins.
#include "absl/strings/str_replace.h"
#include "tests/e2e/calls.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kJson = R"({
  "name": "my.double",
  "inputs": ["x"],
  "outputs": ["y"],
  "constants": [{"name": "two", "dtype": "DTYPE_F32", "floats": [2]}],
  "body": [{"op": "mul", "inputs": ["x", "two"], "outputs": ["y"]}]
}
)";

constexpr const char* kText = R"(# It sorts before the file that it needs.
name: "my.total"
inputs: "x"
outputs: "y"
body { op: "my.double" inputs: "x" outputs: "d" }
body { op: "sum" inputs: "d" outputs: "y" attrs { fields { key: "dim" value { number_value: 0 } } } }
)";

std::string With(const char* text, const char* from, const char* to) {
  return absl::StrReplaceAll(text, {{from, to}});
}

std::string StartFailure(const std::string& flag) {
  Process daemon({Built("opmuxd"), "--listen=", "--metrics=", flag});
  EXPECT_TRUE(Eventually([&] { return !daemon.Running(); }) && daemon.Wait() == 1) << flag;
  return daemon.Output();
}

TEST(OpsDir, LoadsFilesAsPeopleSaveThemAndClientsCannotChangeThem) {
  for (const auto& [start, line_end] : {std::pair{"", "\n"}, {"\xEF\xBB\xBF", "\r\n"}}) {
    const TempDir folder;
    folder.Write("b.JSON", start + With(kJson, "\n", line_end));
    folder.Write("a.txtpb", start + With(kText, "\n", line_end));
    for (const char* other : {"README.md", ".a.json.swp", "sub/c.json"}) folder.Write(other, "?");
    const Daemon daemon({"--ops_dir=" + folder.path().string()});
    const Client& client = daemon.client();
    EXPECT_THAT(Floats(client.Execute(OneOp("my.total", {MakeTensor<float>({1, 2})}))).value(),
                ElementsAre(6));
    EXPECT_THAT(daemon.Output(), HasSubstr("README.md is left out"));
    v1::OpDefinition newer;
    newer.set_name("my.double");
    newer.set_version("2.0.0");
    EXPECT_TRUE(Fails(client.RegisterOp(newer), StatusCode::kPermissionDenied, "--ops_dir"));
    EXPECT_TRUE(Fails(client.UnregisterOp("my.double"), StatusCode::kPermissionDenied));
  }
}

TEST(OpsDir, TheExamplesLoad) {
  const Daemon daemon({"--ops_dir=" OPMUX_SOURCE_DIR "/client/examples/ops"});
  const v1::Tensor image = MakeTensor<uint8_t>({255, 0, 51}, {1, 1, 3});
  EXPECT_THAT(Floats(daemon.client().Execute(OneOp("vision.normalize", {image}))).value(),
              testing::Pointwise(testing::FloatNear(1e-4), {2.2489, -2.0357, -0.9156}));
  EXPECT_THAT(
      Floats(daemon.client().Execute(OneOp("nn.swiglu", {MakeScalar(100.0F), MakeScalar(2.0F)})))
          .value(),
      ElementsAre(200));
}

TEST(OpsDir, ABrokenFileStopsTheStartAndIsNamedWithThePlace) {
  struct Case {
    const char* file;
    std::string text;
    const char* message;
  };
  for (const auto& [file, text, message] : std::vector<Case>{
           {"a.json", With(kJson, R"(["x"],)", R"(["x"])"), "a.json: line 4, column 3: Expected ,"},
           {"a.json", With(kJson, "constants", "constnts"), "a.json: line 5, "},
           {"a.json", With(kJson, "DTYPE_F32", "f32"), "a.json: line 5, "},
           {"a.json", std::string(kJson, 55), "a.json: line 4, "},
           {"a.json", With(kJson, "mul", "mull"), R"(at 1.0.0: op 0 ("mull"): there is no op)"},
           {"a.json", With(kJson, "[2]", "[2, 3]"), R"(constant "two": shape [] has 1 elements)"},
           {"a.json", std::string("\xFF\xFE{\0}\0", 6), "a.json: it is not text in UTF-8"},
           {"a.json", "\n", "a.json: it is empty"},
           {"a.txtpb", With(kText, "inputs: \"x\"\n", "input: \"x\"\n"),
            "a.txtpb: line 3, column"}}) {
    const TempDir folder;
    folder.Write(file, text);
    EXPECT_THAT(StartFailure("--ops_dir=" + folder.path().string()), HasSubstr(message));
  }
  const TempDir folder;
  const std::string flag = "--ops_dir=" + folder.path().string();
  EXPECT_THAT(StartFailure(flag + "/absent"), HasSubstr("absent: No such file"));
  folder.Write("a.json", kJson);
  folder.Write("b.json", With(kJson, "[2]", "[3]"));
  EXPECT_THAT(StartFailure(flag),
              HasSubstr("b.json: the definition of \"my.double\" at 1.0.0 differs"));
  folder.Write("a.json", With(kJson, "mul", "my.total"));
  folder.Write("b.json", With(With(kJson, "my.double", "my.total").c_str(), "mul", "my.double"));
  EXPECT_THAT(StartFailure(flag), HasSubstr("uses itself"));
}

TEST(Plugins, TheExampleAddsAnOpAVersionAndADtype) {
  const Daemon daemon({"--plugins=" + Built("example_plugin.so")});
  const Client& client = daemon.client();
  const v1::Tensor numbers = MakeTensor<int64_t>({2, 0, 2});
  EXPECT_THAT(
      ValuesOf<int64_t>(client.Run("example.bincount", {numbers}, {{"bins", 3}}).value()).value(),
      ElementsAre(1, 0, 2));
  EXPECT_TRUE(
      IsInvalid(client.Run("example.bincount", {numbers}, {{"bins", 2}}), "2 is in no bin"));
  EXPECT_TRUE(IsInvalid(client.Run("example.bincount", {numbers}, {{"bins", -1}}), "negative"));
  EXPECT_TRUE(IsInvalid(client.Run("example.bincount", {numbers}), "bins is required"));

  v1::ExecuteBatchRequest request = OneOp("neg", {MakeTensor(std::vector<float>(20000, 1))});
  AddOp(request, "softsign", {"y"}, {"new"}, {{"knee", 3}});
  AddOp(request, "softsign", {"y"}, {"old"}).set_version("=1.0.0");
  const auto response = client.Execute(request);
  EXPECT_EQ(Floats(response, 0).value(), std::vector<float>(20000, -0.25));
  EXPECT_EQ(Floats(response, 1).value(), std::vector<float>(20000, -0.5));

  const v1::Tensor matrix = MakeTensor<int32_t>({1, 2, 3, 4}, {2, 2});
  EXPECT_THAT(ValuesOf<int32_t>(client.Run("linear", {matrix, matrix}).value()).value(),
              ElementsAre(5, 11, 11, 25));
  EXPECT_TRUE(Fails(client.UnregisterOp("example.bincount"), StatusCode::kPermissionDenied));
}

TEST(Plugins, OneThatCannotBeLoadedStopsTheStart) {
  const std::string example = Built("example_plugin.so");
  EXPECT_THAT(StartFailure("--plugins=absent.so"), HasSubstr("absent.so: cannot open"));
  EXPECT_THAT(StartFailure("--plugins=" + example + "," + example), HasSubstr("exists"));
  EXPECT_THAT(StartFailure("--plugins=/lib/x86_64-linux-gnu/libm.so.6"),
              HasSubstr("opmux_plugin_v1"));
}

}  // namespace
}  // namespace opmux::test
