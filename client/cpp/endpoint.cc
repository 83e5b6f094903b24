#include "client/cpp/endpoint.h"

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "client/cpp/local_address.h"
#include "client/cpp/process_name.h"

namespace opmux::internal {
namespace {

constexpr size_t kLongestName = 512;

absl::Status ReadToken(const std::string& path, std::string& token) {
  std::string text;
  if (absl::Status read = ReadInto(text, path); !read.ok() || path.empty()) return read;
  const auto word = absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  if (word.empty() || word.size() > 1024 ||
      !std::all_of(word.begin(), word.end(), absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(path + " must hold one word of ASCII");
  }
  token = std::string(word);
  return absl::OkStatus();
}

}  // namespace

Deadline DeadlineOf(const CallOptions& options) {
  using Clock = std::chrono::system_clock;
  if (!options.timeout) return std::nullopt;
  const Clock::time_point now = Clock::now();
  return now + std::min(*options.timeout, Clock::time_point::max() - now);
}

Endpoint::Endpoint(const ClientSettings& settings) : settings_(settings) {
  settings_.name = EncodeName(settings.name);
  fault_ = ReadToken(settings.token_file, token_);
  if (settings.name.size() > kLongestName) {
    fault_ = absl::InvalidArgumentError("a client's name may have 512 bytes");
  }
  const char* variable = std::getenv("OPMUX_MEMORY_SOCKET");
  std::optional<std::string> named = settings.memory_socket;
  if (!named && variable != nullptr) named = variable;
  if (settings.balance || named == "") return;
  LocalTarget target = {.address = settings.address,
                        .name = settings.name == ProcessName() ? "" : settings_.name,
                        .token = token_,
                        .tls = UsesTls(settings)};
  // The environment's socket is that of the environment's address. With another address, it could
  // be another daemon's.
  if (named && (settings.memory_socket || settings.address == DefaultAddress())) {
    target.path = std::string(absl::StripPrefix(*named, "unix:"));
    target.named = true;
  } else if (!target.tls) {
    target.path = DefaultSocketOf(settings.address);
  }
  memory_socket_ = target.path.empty() ? named.value_or("") : target.path;
  if (!target.path.empty()) local_.emplace(std::move(target));
}

absl::Status Endpoint::Check(bool writes_shared) const {
  if (!settings_.balance || !writes_shared) return fault_;
  return absl::InvalidArgumentError(
      "a client that balances may repeat a batch, so it cannot write to shared memory");
}

GrpcChannel& Endpoint::grpc() {
  std::call_once(grpc_started_,
                 [this] { grpc_ = std::make_shared<GrpcChannel>(settings_, token_); });
  return *grpc_;
}

bool Endpoint::TurnsToGrpc(const absl::Status& status) {
  if (!absl::IsUnavailable(status)) return false;
  // After any other failure, the next daemon may have a local socket.
  return prefers_grpc_ = NeedsGrpc(status);
}

absl::Status Endpoint::Call(Method method, const Bytes& request, MessageLite& reply,
                            Deadline deadline) {
  if (!fault_.ok()) return fault_;
  if (LocalChannel* channel = local()) {
    absl::Status status = channel->Call(method, request, reply, deadline);
    if (!TurnsToGrpc(status)) return status;
  }
  absl::Status status = grpc().Call(method, request, reply, deadline);
  if (!NothingRan(status)) TurnsToGrpc(status);
  return status;
}

absl::StatusOr<std::unique_ptr<Duplex>> Endpoint::Open(Method method, Deadline deadline) {
  if (!fault_.ok()) return fault_;
  if (LocalChannel* channel = local()) {
    absl::StatusOr<std::unique_ptr<Duplex>> call = channel->Open(method, deadline);
    if (!TurnsToGrpc(call.status())) return call;
  }
  return grpc().Open(method, deadline);
}

}  // namespace opmux::internal
