// The C++ side of the section on local calls; local_side.py is the same in Python.
//
//   local_bench echo PATH     an echo server with a process for each connection
//   local_bench epoll PATH    one with a single thread
//   local_bench call ADDRESS ECHO EPOLL
//
// A caller answers lines of "WAY SECONDS PAUSE". It calls for that long, with the pause before each
// call, writes each call's seconds to the file "times", and gives their number.
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <map>
#include <thread>

#include "opmux/client.h"

namespace opmux::test {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr size_t kFloats = 256;

void Require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

int Attach(const std::string& path, int (*action)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name = {.sun_family = AF_UNIX};
  path.copy(name.sun_path, sizeof name.sun_path - 1);
  const int made = socket(AF_UNIX, SOCK_STREAM, 0);
  Require(action(made, reinterpret_cast<sockaddr*>(&name), sizeof name) == 0, "no socket");
  return made;
}

bool EchoOnce(int connection) {
  std::array<char, 4096> bytes;
  const ssize_t count = read(connection, bytes.data(), bytes.size());
  return count > 0 && write(connection, bytes.data(), count) == count;
}

[[noreturn]] void Echo(const std::string& path, bool forks) {
  const int listener = Attach(path, bind);
  listen(listener, SOMAXCONN);
  std::cout << "ready\n" << std::flush;
  while (forks) {
    const int connection = accept(listener, nullptr, nullptr);
    if (fork() == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      while (EchoOnce(connection)) continue;
      _exit(0);
    }
    close(connection);
  }
  const int poller = epoll_create1(0);
  const auto watch = [&](int socket) {
    epoll_event event = {EPOLLIN, {.fd = socket}};
    epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event);
  };
  watch(listener);
  for (std::array<epoll_event, 64> events;;) {
    const int count = epoll_wait(poller, events.data(), events.size(), -1);
    for (int i = 0; i < count; ++i) {
      const int ready = events[i].data.fd;
      if (ready == listener) {
        watch(accept(listener, nullptr, nullptr));
      } else if (!EchoOnce(ready)) {
        close(ready);
      }
    }
  }
}

std::function<void()> EchoCall(const std::string& path) {
  return [connection = Attach(path, connect), x = std::vector<float>(kFloats)]() mutable {
    constexpr ssize_t kBytes = kFloats * sizeof(float);
    Require(write(connection, x.data(), kBytes) == kBytes &&
                read(connection, x.data(), kBytes) == kBytes,
            "no echo");
  };
}

void AnswerCalls(const std::string& address, const std::string& echo, const std::string& epoll) {
  const Client client(address);
  v1::ExecuteBatchRequest request;
  AddInput(request, "x", MakeTensor(std::vector<float>(kFloats, 1)));
  AddOp(request, "add", {"x", "x"}, {"y"});
  const PreparedBatch prepared(request);
  const std::string sum = MakeTensor(std::vector<float>(kFloats, 2)).data();
  v1::ExecuteBatchResponse response;
  const std::map<std::string, std::function<void()>> ways = {
      {"echo", EchoCall(echo)},
      {"epoll", EchoCall(epoll)},
      {"run",
       [&] { Require(client.Execute(request)->results(0).tensor().data() == sum, "wrong"); }},
      {"prepared", [&] {
         Require(
             client.Execute(prepared, response).ok() && response.results(0).tensor().data() == sum,
             "wrong");
       }}};
  std::string way;
  for (double seconds = 0, pause = 0; std::cin >> way >> seconds >> pause;) {
    const std::function<void()>& call = ways.at(way);
    std::vector<double> times;
    for (const auto end = Clock::now() + Seconds(seconds); times.empty() || Clock::now() < end;) {
      if (pause > 0) std::this_thread::sleep_for(Seconds(pause));
      const Clock::time_point start = Clock::now();
      call();
      times.push_back(Seconds(Clock::now() - start).count());
    }
    std::ofstream("times").write(reinterpret_cast<const char*>(times.data()),
                                 std::ssize(times) * 8);
    std::cout << times.size() << "\n" << std::flush;
  }
}

}  // namespace
}  // namespace opmux::test

// NOLINTNEXTLINE(bugprone-exception-escape): a tool may end with the exception's message.
int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) != "call") opmux::test::Echo(words.at(1), words[0] == "echo");
  opmux::test::AnswerCalls(words.at(1), words.at(2), words.at(3));
}
