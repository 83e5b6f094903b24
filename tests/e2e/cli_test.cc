// The opmux command and the example, against a real daemon.
#include <cmath>

#include "client/cli/npy.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace opmux::test {
namespace {

using testing::HasSubstr;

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

TEST_F(Cli, TheExampleRuns) {
  EXPECT_THAT(Run({}, 0, "example_batch"), HasSubstr("y = 0 0 0 1.5 1 0.5\nrows = 0 3\n"));
}

}  // namespace
}  // namespace opmux::test
