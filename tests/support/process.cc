#include "tests/support/process.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <stdexcept>
#include <thread>

namespace opmux::test {
namespace {

std::vector<char*> Pointers(const Arguments& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = const_cast<char*>(strings[i].c_str());
  return pointers;
}

Arguments DaemonArguments(const Arguments& flags) {
  Arguments argv = {Built("opmuxd"), "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0",
                    "--devices=cpu"};
  const char* door = std::getenv("OPMUX_TEST_DOOR");
  if (door != nullptr && std::string_view(door) == "grpc") argv.emplace_back("--local_calls=false");
  argv.insert(argv.end(), flags.begin(), flags.end());
  return argv;
}

}  // namespace

std::string Built(const std::string& program) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / program;
}

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

Process::Process(const Arguments& argv, const Arguments& environment) {
  Arguments variables = environment;
  for (char** each = environ; *each != nullptr; ++each) {
    const std::string_view inherited = *each;
    const auto replaces = [name = inherited.substr(0, inherited.find('=') + 1)](const auto& given) {
      return given.starts_with(name);
    };
    if (!inherited.starts_with("OPMUX_") && std::ranges::none_of(environment, replaces)) {
      variables.emplace_back(inherited);
    }
  }
  const std::vector<char*> arguments = Pointers(argv);
  const std::vector<char*> variable_pointers = Pointers(variables);
  const int output = open(dir_.File("output").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execvpe(arguments[0], arguments.data(), variable_pointers.data());
    _exit(127);
  }
  close(output);
  if (pid_ < 0) throw std::runtime_error("cannot fork");
}

Process::~Process() {
  Signal(SIGKILL);
  Wait();
}

void Process::Signal(int signal) {
  if (!Running()) return;
  kill(pid_, signal);
  siginfo_t stopped;  // Its threads run on for a moment.
  if (signal == SIGSTOP) waitid(P_PID, pid_, &stopped, WSTOPPED | WEXITED | WNOWAIT);
}

bool Process::Running() { return status_ < 0 && waitpid(pid_, &status_, WNOHANG) == 0; }

int Process::Wait() {
  if (!Eventually([this] { return !Running(); })) return -1;
  return WIFEXITED(status_) ? WEXITSTATUS(status_) : 128 + WTERMSIG(status_);
}

std::string Process::WordAfter(const std::string& marker) {
  Eventually([&] { return Output().find(marker) != std::string::npos || !Running(); });
  const std::string output = Output();
  if (output.find(marker) == std::string::npos) throw std::runtime_error("it printed: " + output);
  const size_t start = output.find(marker) + marker.size();
  return output.substr(start, output.find_first_of(" ,\"\n", start) - start);
}

int64_t Process::Memory(const std::string& field) const {
  const std::string status = ReadFile("/proc/" + std::to_string(pid_) + "/status");
  return std::stoll(status.substr(status.find(field + ":") + field.size() + 1)) * 1024;
}

int64_t Process::Descriptors() const {
  return std::distance(std::filesystem::directory_iterator("/proc/" + std::to_string(pid_) + "/fd"),
                       {});
}

double Process::CpuSeconds() const {
  clockid_t clock = 0;
  timespec time = {};
  clock_getcpuclockid(pid_, &clock);
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

Daemon::Daemon(const Arguments& flags, const Arguments& environment)
    : Process(DaemonArguments(flags), environment),
      address_(WordAfter("listening on ")),
      client_(address_) {}

std::string Daemon::Metrics() {
  const int port = std::stoi(WordAfter("metrics on http://127.0.0.1:"));
  const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  constexpr std::string_view kRequest = "GET /metrics HTTP/1.0\r\n\r\n";
  std::string reply;
  if (connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
      write(fd, kRequest.data(), kRequest.size()) > 0) {
    std::array<char, 4096> chunk;
    for (ssize_t got = 0; (got = read(fd, chunk.data(), chunk.size())) > 0;)
      reply.append(chunk.data(), got);
  }
  close(fd);
  return reply.substr(reply.find("\r\n\r\n") + 4);
}

}  // namespace opmux::test
