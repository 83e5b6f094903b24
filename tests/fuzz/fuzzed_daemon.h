// A daemon's parts without a door, and a client of the socket at which a fuzz target opens one.
#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <iostream>

#include "server/host/descriptor.h"
#include "server/host/logging.h"
#include "server/service/daemon.h"
#include "tests/support/runner.h"
#include "tests/support/temp_dir.h"

namespace opmux::test {

class FuzzedDaemon {
 protected:
  FuzzedDaemon() {
    static const bool quiet = host::SetUpLogging("off", "text").ok();
    Check(quiet, "the log cannot be turned off");
  }

  static void Check(bool holds, absl::string_view why) {
    if (holds) return;
    std::cerr << why << "\n";
    std::abort();
  }

  void CountRun() {
    if (++runs_ % 256 == 0) engine_.ClearCaches();
  }

  // Sends the bytes in pieces, half-closes, and gives all that comes back. With `greets` it waits
  // for an answer to the first line.
  std::string Converse(absl::string_view bytes, bool greets) {
    CountRun();
    const host::Descriptor client(socket(AF_UNIX, SOCK_STREAM, 0));
    sockaddr_un name = {.sun_family = AF_UNIX};
    path_.copy(name.sun_path, sizeof name.sun_path - 1);
    Check(connect(client.get(), reinterpret_cast<sockaddr*>(&name), sizeof name) == 0, "no socket");
    absl::string_view rest = bytes;
    const size_t line_end = std::min(rest.find('\n'), rest.size() - 1) + 1;
    std::string received;
    for (size_t piece = line_end; !rest.empty(); piece = 1 + bytes.size() % 97) {
      piece = std::min(piece, rest.size());
      if (send(client.get(), rest.data(), piece, MSG_NOSIGNAL) < 0) break;
      if (std::exchange(greets, false) && rest[piece - 1] == '\n') Receive(client.get(), received);
      rest.remove_prefix(piece);
    }
    shutdown(client.get(), SHUT_WR);
    while (Receive(client.get(), received)) continue;
    return received;
  }

  const TempDir folder_;
  const std::string path_ = folder_.File("socket");
  Registry registry_;
  const std::unique_ptr<HostDevice> cpu_ = SetUpCpu(registry_, cpu::SupportedTargets().back(), 1);
  metrics::Counters counters_;
  Engine engine_{registry_, Devices{cpu_.get()}, counters_, {.memory_budget = 4 << 20}};
  service::Daemon daemon_{
      {.max_message = 256 << 10, .arriving_bytes = 1 << 20}, {}, registry_, engine_, counters_};

 private:
  static bool Receive(int socket, std::string& received) {
    pollfd wanted = {socket, POLLIN};
    // libFuzzer's timer interrupts it every 11 seconds.
    Check(TEMP_FAILURE_RETRY(poll(&wanted, 1, 10'000)) > 0,
          "the daemon neither answers nor closes");
    std::array<char, 16384> bytes;
    const ssize_t count = recv(socket, bytes.data(), bytes.size(), 0);
    received.append(bytes.data(), std::max<ssize_t>(count, 0));
    return count > 0;
  }

  int64_t runs_ = 0;
};

}  // namespace opmux::test
