// Child processes for tests and benchmarks. None outlives its object, or this process.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "opmux/client.h"
#include "tests/support/temp_dir.h"

namespace opmux::test {

using Arguments = std::vector<std::string>;

// The path of a program of this build.
std::string Built(const std::string& program);

// Whether the condition came to hold within a minute.
bool Eventually(const std::function<bool()>& condition);

class Process {
 public:
  // `environment` has "NAME=value" entries. OPMUX_ variables are not inherited.
  explicit Process(const Arguments& argv, const Arguments& environment = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  void Signal(int signal);
  bool Running();

  // The exit status, or 128 plus the signal that ended it.
  int Wait();

  // Standard output and error so far.
  std::string Output() const { return ReadFile(dir_.File("output")); }

  // Waits for a line that has `marker`, and returns the word after it. Throws if none comes.
  std::string WordAfter(const std::string& marker);

  // Of /proc/pid/status, such as "VmRSS", in bytes.
  int64_t Memory(const std::string& field) const;
  double CpuSeconds() const;
  int64_t Descriptors() const;

 private:
  TempDir dir_;
  pid_t pid_;
  int status_ = -1;
};

// opmuxd on free loopback ports, ready to serve. With OPMUX_TEST_DOOR=grpc it takes no local calls.
class Daemon : public Process {
 public:
  explicit Daemon(const Arguments& flags = {}, const Arguments& environment = {});

  const std::string& address() const { return address_; }
  const Client& client() const { return client_; }

  // The body of /metrics.
  std::string Metrics();

 private:
  std::string address_;
  Client client_;
};

}  // namespace opmux::test
