#include "server/host/limits.h"

#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"
#include "kernels/core/shape.h"

namespace opmux::host {
namespace {

using std::filesystem::path;

// 0 for a missing file, and for the "max" and -1 that mean no limit.
int64_t NumberIn(const path& file, int position = 0) {
  std::ifstream in(file);
  int64_t number = 0;
  for (int i = 0; i <= position; ++i) in >> number;
  return in ? std::max<int64_t>(number, 0) : 0;
}

void Lower(Limits& limits, const path& group) {
  const auto quota = [&](int64_t microseconds, int64_t period) {
    if (microseconds == 0 || period == 0) return;
    limits.cpus = static_cast<int>(std::min<int64_t>(limits.cpus, CeilDiv(microseconds, period)));
  };
  quota(NumberIn(group / "cpu.max"), NumberIn(group / "cpu.max", 1));
  quota(NumberIn(group / "cpu.cfs_quota_us"), NumberIn(group / "cpu.cfs_period_us"));
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    const int64_t bytes = NumberIn(group / file);
    if (bytes > 0) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
}

}  // namespace

Limits Limits::OfMachine() {
  cpu_set_t cpus;
  const bool known = sched_getaffinity(0, sizeof cpus, &cpus) == 0;
  return {known ? CPU_COUNT(&cpus) : static_cast<int>(std::thread::hardware_concurrency()),
          sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
}

Limits Limits::WithinCgroups(const path& root) const {
  Limits limits = *this;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // "id:controllers:path"
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    // In a container the mount's root is already its group, and the rest of the path is absent.
    path group = root / "sys/fs/cgroup" / fields[1];
    Lower(limits, group);
    for (const path& part : path(fields[2]).relative_path()) Lower(limits, group /= part);
  }
  return limits;
}

void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 48 << 20);
}

int64_t RaiseDescriptorLimit() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised = {std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 20)),
                         limit.rlim_max};
  return static_cast<int64_t>(setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur
                                                                     : limit.rlim_cur);
}

}  // namespace opmux::host
