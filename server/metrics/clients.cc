#include "server/metrics/clients.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "proto/plain_text.h"

namespace opmux::metrics {
namespace {

constexpr size_t kLongestName = 256;

// gRPC's headers take only ASCII, so the libraries write other bytes as in a URL.
std::string ShownName(absl::string_view name) {
  std::string bytes;
  while (!name.empty() && bytes.size() < kLongestName) {
    const bool encoded = name.size() >= 3 && name[0] == '%' && absl::ascii_isxdigit(name[1]) &&
                         absl::ascii_isxdigit(name[2]);
    bytes += encoded ? absl::HexStringToBytes(name.substr(1, 2))[0] : name[0];
    name.remove_prefix(encoded ? 3 : 1);
  }
  return PlainText(bytes) + (name.empty() ? "" : "...");
}

}  // namespace

std::shared_ptr<Client> Clients::Named(absl::string_view name) {
  std::string shortened;
  absl::string_view key = name;
  if (name.size() > kLongestName) {
    key = shortened = absl::StrCat(name.substr(0, kLongestName), absl::HashOf(name));
  }
  const std::lock_guard lock(mutex_);
  if (const auto found = clients_.find(key); found != clients_.end()) return found->second;
  if (clients_.size() >= limit_) ForgetIdle();
  return clients_[key] = std::shared_ptr<Client>(new Client{ShownName(name)});
}

void Clients::ForgetIdle() {
  std::vector<std::pair<uint64_t, std::string>> idle;
  for (const auto& [name, client] : clients_) {
    if (client.use_count() == 1) idle.emplace_back(client->nanoseconds.recent(), name);
  }
  std::ranges::sort(idle, std::greater());
  for (size_t i = kRemembered / 4; i < idle.size(); ++i) clients_.erase(idle[i].second);
  limit_ = std::max(kRemembered, 2 * clients_.size());
}

std::vector<Gauges::Client> Clients::Heaviest() const {
  constexpr size_t kByTime = 8;
  constexpr size_t kByMemory = 4;
  std::vector<Gauges::Client> uses;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [name, client] : clients_) {
      if (client->requests.recent() == 0 && client->held_bytes == 0) continue;
      uses.push_back({client->name, client->requests.recent(),
                      static_cast<double>(client->nanoseconds.recent()) * 1e-9,
                      client->held_bytes});
    }
  }
  std::ranges::sort(uses, std::greater(), &Gauges::Client::seconds);
  if (uses.size() <= kByTime + kByMemory) return uses;
  std::ranges::sort(uses.begin() + kByTime, uses.end(), std::greater(),
                    [](const auto& use) { return std::pair(use.held_bytes, use.seconds); });
  uses.resize(kByTime + kByMemory);
  return uses;
}

void Clients::Reset() {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, client] : clients_) {
    client->requests.Reset();
    client->nanoseconds.Reset();
  }
}

}  // namespace opmux::metrics
