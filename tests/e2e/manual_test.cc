// Runs what the clients' manual pages show, taken from the pages themselves.
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace opmux::test {
namespace {

// The first fenced block after a heading.
std::string BlockAfter(const std::string& page, const std::string& heading) {
  const std::string text = ReadFile(OPMUX_SOURCE_DIR "/docs/" + page);
  const size_t start = text.find('\n', text.find("```", text.find(heading)));
  if (start == std::string::npos) throw std::runtime_error(page + " has no block after " + heading);
  return text.substr(start + 1, text.find("```", start) - start - 1);
}

std::string OutputOfSuccess(const Arguments& argv, const Arguments& environment = {}) {
  Process process(argv, environment);
  EXPECT_EQ(process.Wait(), 0) << process.Output();
  return process.Output();
}

TEST(Manual, TheGrpcurlExampleRuns) {
  if (Process({"sh", "-c", "command -v grpcurl"}).Wait() != 0) {
    GTEST_SKIP() << "grpcurl is not on PATH";
  }
  const Daemon daemon;
  const std::string output = OutputOfSuccess({"sh", "-ec", BlockAfter("cli.md", "## grpcurl")},
                                             {"OPMUX_ADDRESS=" + daemon.address()});
  EXPECT_THAT(output, testing::ContainsRegex(R"("floats": \[\s*5,\s*7,\s*9\s*\])"));
}

TEST(Manual, AnOutsideProjectBuildsAgainstTheInstalledLibrary) {
  const TempDir dir;
  dir.Write("app/CMakeLists.txt", BlockAfter("cpp.md", "## Installing"));
  dir.Write("app/main.cc", ReadFile(OPMUX_SOURCE_DIR "/client/examples/batch.cc"));
  OutputOfSuccess({OPMUX_CMAKE, "--install", OPMUX_BINARY_DIR, "--component", "client", "--prefix",
                   dir.File("staged")});
  // Moved, so that no absolute path can serve.
  std::filesystem::rename(dir.File("staged"), dir.File("prefix"));
  const std::string sanitizers = OPMUX_SANITIZE;
  OutputOfSuccess({OPMUX_CMAKE, "-S", dir.File("app"), "-B", dir.File("build"), "-G",
                   OPMUX_GENERATOR, "-DCMAKE_PREFIX_PATH=" + dir.File("prefix")},
                  {"CXX=" OPMUX_CXX,
                   "CXXFLAGS=" + (sanitizers.empty() ? "" : "-DNDEBUG -fsanitize=" + sanitizers)});
  OutputOfSuccess({OPMUX_CMAKE, "--build", dir.File("build")});
  const Daemon daemon;
  EXPECT_THAT(OutputOfSuccess({dir.File("build/app")}, {"OPMUX_ADDRESS=" + daemon.address()}),
              testing::HasSubstr("rows = 0 3\n"));
}

}  // namespace
}  // namespace opmux::test
