#include "server/host/address.h"
#include "server/host/flag_support.h"
#include "server/host/limits.h"
#include "tests/support/expect.h"
#include "tests/support/temp_dir.h"

namespace opmux::test {
namespace {

constexpr host::Limits kLargeHost = {64, int64_t{1} << 40};

TEST(Limits, FollowCgroupV2AndItsAncestors) {
  const TempDir root;
  EXPECT_EQ(kLargeHost.WithinCgroups(root.path()).cpus, 64);
  root.Write("proc/self/cgroup", "0::/pod/app\n");
  root.Write("sys/fs/cgroup/pod/app/cpu.max", "150000 100000\n");
  root.Write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  root.Write("sys/fs/cgroup/pod/cpu.max", "max 100000\n");
  root.Write("sys/fs/cgroup/pod/memory.max", "1048576\n");
  EXPECT_EQ(kLargeHost.WithinCgroups(root.path()).cpus, 2);
  EXPECT_EQ(kLargeHost.WithinCgroups(root.path()).memory_bytes, 1048576);
}

TEST(Limits, FollowCgroupV1InsideAContainer) {
  const TempDir root;
  root.Write("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(kLargeHost.WithinCgroups(root.path()).cpus, 3);
  EXPECT_EQ(kLargeHost.WithinCgroups(root.path()).memory_bytes, kLargeHost.memory_bytes);
}

TEST(ByteSize, ReadsUnitsAndRefusesTheRest) {
  const auto parse = [](const char* text) {
    host::ByteSize size;
    std::string error;
    return AbslParseFlag(text, &size, &error) ? size.bytes : -1;
  };
  EXPECT_EQ(parse("512MiB"), 512 << 20);
  EXPECT_EQ(parse("2G"), int64_t{2} << 30);
  EXPECT_EQ(parse("1.5 kb"), 1536);
  EXPECT_EQ(parse("64Mi"), 64 << 20);
  EXPECT_EQ(parse("100"), 100);
  for (const char* text : {"", "G", "-1G", "1X", "1iB", "nan", "1e30", "1,5G"})
    EXPECT_EQ(parse(text), -1) << text;
}

TEST(FlagFile, IsReadAsEditorsSaveIt) {
  const TempDir dir;
  const std::string file =
      dir.Write("flags", "\xEF\xBB\xBF--a=1\r\n\r\n  # note\r\n  --b=x y \r\n--c");
  EXPECT_THAT(*host::GatherArguments({"opmuxd", "--z", "--flagfile", file, "--a=2"}, {}),
              testing::ElementsAre("opmuxd", "--z", "--a=1", "--b=x y", "--c", "--a=2"));
  const auto gather = [](const std::string& path) {
    return host::GatherArguments({"", "--flagfile=" + path}, {});
  };
  EXPECT_THAT(*gather(dir.Write("mac", "# note\r--a=1\r--b=2\r")),
              testing::ElementsAre("", "--a=1", "--b=2"));
  EXPECT_THAT(*gather(dir.Write("empty", "")), testing::ElementsAre(""));
  EXPECT_TRUE(IsInvalid(gather(dir.File("")), "Is a directory"));
  EXPECT_TRUE(IsInvalid(gather(dir.Write("bad", "--a\nthreads=2")), "line 2"));
  EXPECT_TRUE(
      IsInvalid(gather(dir.Write("loop", "--flagfile=" + dir.File("loop"))), "includes itself"));
  EXPECT_TRUE(IsInvalid(gather(dir.File("absent")), "No such file"));
}

TEST(Address, KnowsWhatIsLocal) {
  for (const char* text : {"127.0.0.2:1", "[::1]:1", "localhost:1", "unix:a", "unix:///a"}) {
    EXPECT_TRUE(host::Address::Parse(text).value().is_local()) << text;
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1"})
    EXPECT_FALSE(host::Address::Parse(text)->is_local());
  for (const char* text : {"7470", ":7470", "127.0.0.1", "127.0.0.1:65536", "unix:"}) {
    EXPECT_TRUE(IsInvalid(host::Address::Parse(text), text));
  }
}

}  // namespace
}  // namespace opmux::test
