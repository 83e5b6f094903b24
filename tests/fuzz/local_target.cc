// What a client may send on the local socket, through a real door and engine.
#include <cstring>

#include "opmux/v1/opmux.pb.h"
#include "server/local/door.h"
#include "tests/fuzz/fuzzed_daemon.h"
#include "tests/fuzz/targets.h"

namespace opmux::test {
namespace {

class FuzzedDoor : FuzzedDaemon {
 public:
  // Gives the number of replies without an error.
  int Run(const std::string& bytes) {
    const std::string received = Converse(bytes, /*greets=*/true);
    return received.starts_with("ok\n") ? CountSound(received.substr(3)) : 0;
  }

 private:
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

  const std::unique_ptr<local::Door> door_ =
      local::Door::Open({.socket = *host::Address::Parse("unix:" + path_)}, {}, daemon_).value();
};

}  // namespace

int TryLocal(const std::string& bytes) {
  static FuzzedDoor door;
  return door.Run(bytes);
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
