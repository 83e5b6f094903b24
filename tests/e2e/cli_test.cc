// The opmux command and the example, against a real daemon.
#include <google/protobuf/util/json_util.h>

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/npy.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace opmux::test {
namespace {

using testing::HasSubstr;

constexpr const char* kBatchFile = OPMUX_SOURCE_DIR "/client/examples/batch.json";
constexpr const char* kBatchResults = "y = [[0, 0, 0],\n     [3, 2, 0.5]]\nrows = [0, 5.5]\n";

std::string BatchWith(const char* from, const char* to) {
  return absl::StrReplaceAll(ReadFile(kBatchFile), {{from, to}});
}

template <class Message = google::protobuf::Struct>
Message FromJson(const std::string& json) {
  Message message;
  EXPECT_TRUE(google::protobuf::util::JsonStringToMessage(json, &message).ok()) << json;
  return message;
}

class Cli : public testing::Test {
 protected:
  std::string Run(Arguments arguments, int status = 0, const std::string& program = "opmux") {
    arguments.insert(arguments.begin(), Built(program));
    Process process(arguments, {"OPMUX_ADDRESS=" + daemon_.address()});
    EXPECT_EQ(process.Wait(), status) << process.Output();
    return process.Output();
  }

  Daemon daemon_;
  TempDir dir_;
};

TEST_F(Cli, RunsTypedTensors) {
  EXPECT_EQ(Run({"run", "add", "1,2,3", "4,5,6"}), "[5, 7, 9]\n");
  EXPECT_EQ(Run({"run", "sub", "-1,2", "-.5"}), "[-0.5, 2.5]\n");
  EXPECT_EQ(Run({"run", "sum@1", "-a", "dim=1", "[[1,2],[3,4]]", "--dtype", "u8"}), "[3, 7]\n");
  EXPECT_EQ(Run({"run", "topk", "5,9,7", "-a", "k=2"}), "[9, 7]\n[1, 2]\n");
  EXPECT_EQ(Run({"run", "expand", "1", "-a", "shape=[2000]"}), "[1, 1, 1, ..., 1, 1, 1]\n");
  EXPECT_THAT(Run({"run", "exp", "0", "--fast", "--explain"}), HasSubstr("approximate"));
}

TEST_F(Cli, RunsFiles) {
  ASSERT_TRUE(IsOk(cli::WriteNpy(dir_.File("x.npy"), MakeTensor<double>({0, 0.5}, {2, 1}))));
  EXPECT_EQ(Run({"run", "tanh", dir_.File("x.npy"), "-o", dir_.File("y.npy")}), "");
  const v1::Tensor y = cli::ReadNpy(dir_.File("y.npy")).value();
  EXPECT_THAT(y.shape(), testing::ElementsAre(2, 1));
  EXPECT_THAT(*ValuesOf<double>(y), testing::ElementsAre(0, testing::DoubleEq(std::tanh(0.5))));
  EXPECT_EQ(Run({"run", "mul", "0.1", dir_.File("x.npy")}), "[[0],\n [0.05]]\n");
}

TEST_F(Cli, ListsOpsAndShowsStatsAndHealth) {
  EXPECT_THAT(Run({"ops"}), HasSubstr("\nsoftmax "));
  EXPECT_THAT(Run({"ops", "layer_norm"}), HasSubstr("layer_norm(x, [weight], [bias], eps=1e-05)"));
  Run({"run", "exp", "1"});
  EXPECT_THAT(Run({"stats", "--reset"}), HasSubstr("\nexp "));
  EXPECT_THAT(Run({"stats"}), testing::Not(HasSubstr("\nexp ")));
  EXPECT_EQ(Run({"health"}), "SERVING\n");
}

TEST_F(Cli, ErrorsNameTheirCause) {
  EXPECT_THAT(Run({"run", "add", "1,2", "1,2,3"}, 1), HasSubstr("do not broadcast"));
  EXPECT_THAT(Run({"run", "nope", "1"}, 1), HasSubstr("no op \"nope\""));
  EXPECT_THAT(Run({"run", "neg", "1,two"}, 1), HasSubstr("\"two\" is not a number"));
  EXPECT_THAT(Run({"run", "neg", dir_.File("no.npy")}, 1), HasSubstr("no.npy: No such file"));
  EXPECT_THAT(Run({"run", "neg", "1", "-o", dir_.File("no/y.npy")}, 1),
              HasSubstr("y.npy: No such file"));
  EXPECT_THAT(Run({"run", "sum", "1", "--dim=0"}, 1), HasSubstr("-a NAME=VALUE"));
  EXPECT_THAT(Run({"health", "--address", "unix:" + dir_.File("none")}, 1),
              HasSubstr("cannot reach"));
  EXPECT_THAT(Run({}, 2), HasSubstr("--help"));
}

TEST_F(Cli, OffersTheNearestNameForAMistypedOp) {
  Run({"register", OPMUX_SOURCE_DIR "/client/examples/ops/swiglu.txtpb"});
  for (const auto& [typed, meant] : {std::pair{"sofmtax", "softmax"},
                                     {"LayerNorm", "layer_norm"},
                                     {"ad", "add"},
                                     {"sigmoyde", "sigmoid"},
                                     {"swiglu", "nn.swiglu"}}) {
    EXPECT_THAT(Run({"ops", typed}, 1), HasSubstr(absl::StrCat("did you mean \"", meant, "\"?")));
  }
  EXPECT_THAT(Run({"run", "teleport", "1"}, 1), HasSubstr("`opmux ops` names them all"));
}

TEST_F(Cli, RunsABatchFileAsPeopleSaveIt) {
  EXPECT_EQ(Run({"batch", kBatchFile}), kBatchResults);
  EXPECT_EQ(Run({"batch", dir_.Write("b", "\xEF\xBB\xBF" + BatchWith("\n", "\r\n"))}),
            kBatchResults);
  Process piped({"sh", "-c", R"(cat "$1" | "$0" batch -)", Built("opmux"), kBatchFile},
                {"OPMUX_ADDRESS=" + daemon_.address()});
  EXPECT_EQ(piped.Wait(), 0);
  EXPECT_EQ(piped.Output(), kBatchResults);
  EXPECT_THAT(Run({"batch", kBatchFile, "--explain"}), HasSubstr("add@1.0.0 relu@1.0.0"));

  Run({"batch", kBatchFile, "-o", dir_.File("y.npy"), "-o", dir_.File("rows.npy")});
  EXPECT_THAT(*ValuesOf<float>(cli::ReadNpy(dir_.File("rows.npy")).value()),
              testing::ElementsAre(0, 5.5));
  EXPECT_THAT(Run({"batch", kBatchFile, "-o", dir_.File("y.npy")}, 1),
              HasSubstr("each output: y, rows"));
}

TEST_F(Cli, AWrongBatchFileIsNamedWithTheCause) {
  const auto failure = [&](const std::string& text) {
    return Run({"batch", dir_.Write("b.json", text)}, 1);
  };
  EXPECT_THAT(failure(BatchWith("\"ops\"", "\"opps\"")), HasSubstr("b.json: line 6, column 3: "));
  EXPECT_THAT(failure(std::string("\xFF\xFE{\0}\0", 6)), HasSubstr("UTF-16"));
  EXPECT_THAT(failure(""), HasSubstr("b.json: it is empty"));
  EXPECT_THAT(Run({"batch", dir_.path()}, 1), HasSubstr("Is a directory"));
  EXPECT_THAT(failure(BatchWith("\"sum\"", "\"summ\"")),
              testing::AllOf(HasSubstr("[3, 2, 0.5]]\nrows = failed: op 2"),
                             HasSubstr("did you mean \"sum\"?")));
}

TEST_F(Cli, RegistersAndUnregisters) {
  const std::string ops = OPMUX_SOURCE_DIR "/client/examples/ops/";
  EXPECT_EQ(Run({"register", ops + "swiglu.txtpb"}), "registered nn.swiglu@1.0.0\n");
  EXPECT_EQ(Run({"run", "nn.swiglu", "100", "2"}), "200\n");
  EXPECT_EQ(Run({"register", ops + "normalize.json", "--json"}),
            "{\"name\":\"vision.normalize\",\"version\":\"1.0.0\"}\n");
  EXPECT_THAT(Run({"unregister", "nn.swiglu@2.0.0"}, 1), HasSubstr("not registered"));
  EXPECT_EQ(Run({"unregister", "nn.swiglu"}), "unregistered nn.swiglu@1.0.0\n");
  EXPECT_THAT(Run({"ops", "nn.swiglu"}, 1), HasSubstr("no op"));
}

TEST_F(Cli, PrintsJson) {
  const auto reply =
      FromJson<v1::ExecuteBatchResponse>(Run({"run", "add", "1,2", "3", "--json", "--explain"}));
  EXPECT_THAT(OutputValues<float>(reply, 0).value(), testing::ElementsAre(4, 5));
  EXPECT_EQ(reply.steps_size(), 1);
  EXPECT_EQ(FromJson<v1::ListOpsResponse>(Run({"--json", "ops", "topk"})).ops(0).outputs_size(), 2);
  EXPECT_EQ(Run({"health", "--json"}), "{\"status\":\"SERVING\"}\n");
}

TEST_F(Cli, WatchesStats) {
  Run({"run", "exp", "1"});
  const std::vector<std::string> lines =
      absl::StrSplit(Run({"stats", "--watch", "--interval=0.01", "--count=2", "--reset", "--json"}),
                     '\n', absl::SkipEmpty());
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(FromJson<v1::GetStatsResponse>(lines[0]).ops_size(), 1);
  EXPECT_EQ(FromJson<v1::GetStatsResponse>(lines[1]).ops_size(), 0);
}

TEST_F(Cli, BenchCountsWhatTheDaemonRan) {
  const auto fixed =
      FromJson(Run({"bench", "exp", "1,2", "-c", "4", "-d", "0.2", "--json"})).fields();
  const double succeeded = fixed.at("succeeded").number_value();
  EXPECT_EQ(daemon_.client().GetStats()->ops(0).executions(), succeeded + 1);  // And the trial.
  const auto& latency = fixed.at("latency_seconds").struct_value().fields();
  EXPECT_LE(latency.at("p50").number_value(), latency.at("p99").number_value());

  const auto paced =
      FromJson(Run({"bench", kBatchFile, "--rate=100", "-d", "0.3", "--priority=-5", "--json"}))
          .fields();
  EXPECT_EQ(paced.at("succeeded").number_value() + paced.at("unsent").number_value(), 30);
}

TEST_F(Cli, BenchRefusesWhatIsWrongAndCountsFailuresByCode) {
  EXPECT_THAT(Run({"bench", "add", "1,2", "1,2,3"}, 1), HasSubstr("do not broadcast"));
  EXPECT_THAT(Run({"bench", "exp", "1", "--duration=nan"}, 2), HasSubstr("is not a number from"));
  EXPECT_THAT(Run({"bench", kBatchFile, "1"}, 2), HasSubstr("not expected: 1"));
  EXPECT_THAT(Run({"bench", "expand", "1", "-a", "shape=[1e6,1e5]", "-d", "0.2"}, 1),
              HasSubstr(" RESOURCE_EXHAUSTED, the first: "));
}

TEST_F(Cli, TheExampleRuns) {
  EXPECT_THAT(Run({}, 0, "example_batch"), HasSubstr("y = 0 0 0 1.5 1 0.5\nrows = 0 3\n"));
}

}  // namespace
}  // namespace opmux::test
