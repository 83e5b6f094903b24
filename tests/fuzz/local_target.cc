// What a client may send on the local socket, through a real door and engine.
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>
#include <iostream>

#include "opmux/v1/opmux.pb.h"
#include "server/host/logging.h"
#include "server/local/door.h"
#include "tests/fuzz/targets.h"
#include "tests/support/runner.h"
#include "tests/support/temp_dir.h"

namespace opmux::test {
namespace {

class FuzzedDoor {
 public:
  // Sends the bytes in pieces and half-closes. Gives the number of replies without an error.
  int Run(const std::string& bytes) {
    if (++runs_ % 256 == 0) engine_.ClearCaches();
    const host::Descriptor client(socket(AF_UNIX, SOCK_STREAM, 0));
    sockaddr_un name = {.sun_family = AF_UNIX};
    door_->paths()[0].copy(name.sun_path, sizeof name.sun_path - 1);
    Check(connect(client.get(), reinterpret_cast<sockaddr*>(&name), sizeof name) == 0, "no socket");
    absl::string_view rest = bytes;
    const size_t line_end = std::min(rest.find('\n'), rest.size() - 1) + 1;
    std::string received;
    for (size_t piece = line_end; !rest.empty(); piece = 1 + bytes.size() % 97) {
      piece = std::min(piece, rest.size());
      if (send(client.get(), rest.data(), piece, MSG_NOSIGNAL) < 0) break;
      if (rest.size() == bytes.size() && rest[piece - 1] == '\n') Receive(client.get(), received);
      rest.remove_prefix(piece);
    }
    shutdown(client.get(), SHUT_WR);
    while (Receive(client.get(), received)) continue;
    return received.starts_with("ok\n") ? CountSound(received.substr(3)) : 0;
  }

 private:
  static void Check(bool holds, absl::string_view why) {
    if (holds) return;
    std::cerr << why << "\n";
    std::abort();
  }

  static bool Receive(int socket, std::string& received) {
    pollfd wanted = {socket, POLLIN};
    Check(poll(&wanted, 1, 15'000) > 0, "the daemon neither answers nor closes");
    std::array<char, 16384> bytes;
    const ssize_t count = recv(socket, bytes.data(), bytes.size(), 0);
    received.append(bytes.data(), std::max<ssize_t>(count, 0));
    return count > 0;
  }

  static int CountSound(absl::string_view replies) {
    int sound = 0;
    for (framing::ReplyHeader header; !replies.empty(); replies.remove_prefix(header.size)) {
      Check(replies.size() >= sizeof header, "a header is cut short");
      std::memcpy(static_cast<void*>(&header), replies.data(), sizeof header);
      replies.remove_prefix(sizeof header);
      Check(replies.size() >= header.size && header.code <= 16, "a reply is malformed");
      Check(header.code != static_cast<uint32_t>(absl::StatusCode::kInternal), replies);
      sound += header.code == 0 ? 1 : 0;
    }
    return sound;
  }

  TempDir folder_;
  Registry registry_;
  const std::unique_ptr<HostDevice> cpu_ = SetUpCpu(registry_, cpu::SupportedTargets().back(), 1);
  metrics::Counters counters_;
  Engine engine_{registry_, Devices{cpu_.get()}, counters_, {.memory_budget = 4 << 20}};
  service::Daemon daemon_{
      {.max_message = 256 << 10, .arriving_bytes = 1 << 20}, {}, registry_, engine_, counters_};
  const std::unique_ptr<local::Door> door_ =
      local::Door::Open({.socket = *host::Address::Parse("unix:" + folder_.File("socket"))}, {},
                        daemon_)
          .value();
  int64_t runs_ = 0;
};

}  // namespace

int TryLocal(const std::string& bytes) {
  static const bool quiet = host::SetUpLogging("off", "text").ok();
  static FuzzedDoor door;
  return quiet ? door.Run(bytes) : 0;
}

std::string MutateLocal(const std::string& bytes, Draw& draw) {
  using enum framing::Method;
  std::string request;
  for (int i = 0; i < 3; ++i) request = MutateRequest(request, draw);
  v1::ExecuteStreamRequest parsed;
  const auto method = static_cast<framing::Method>(draw() % 2 == 0 ? 1 + draw() % 3 : draw() % 13);
  if (method == kExecuteBatch && parsed.ParseFromString(request)) {
    request = parsed.batch().SerializeAsString();
  }
  if (method > kLoadModel && draw() % 8 != 0) request.clear();
  framing::RequestHeader header = {static_cast<uint32_t>(request.size()),
                                   static_cast<uint32_t>(draw() % 4), method,
                                   static_cast<uint32_t>(draw() % 200)};
  if (draw() % 32 == 0) header.size = static_cast<uint32_t>(draw() >> draw() % 32);
  return absl::StrCat(bytes.empty() || draw() % 16 == 0 ? "opmux/1\tname\t\n" : bytes,
                      absl::string_view(reinterpret_cast<char*>(&header), sizeof header), request);
}

}  // namespace opmux::test
