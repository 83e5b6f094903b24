#include "server/local/greeter.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <list>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "kernels/core/cancellation.h"
#include "kernels/core/status.h"
#include "proto/local_framing.h"

namespace opmux::local {
namespace {

// For connections that have not said what they want.
constexpr size_t kMostSilent = 128;
constexpr Duration kLongestSilence = std::chrono::seconds(5);

// Adds what has come to `text`. Gives the file, if that was one byte with a file.
absl::StatusOr<Descriptor> ReceiveFile(int connection, std::string& text) {
  std::array<char, framing::kLongestGreeting> bytes;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control;
  iovec part = {bytes.data(), bytes.size()};
  msghdr message = {.msg_iov = &part,
                    .msg_iovlen = 1,
                    .msg_control = control.data(),
                    .msg_controllen = control.size()};
  const ssize_t received = recvmsg(connection, &message, MSG_CMSG_CLOEXEC);
  std::vector<Descriptor> files;
  const cmsghdr* header = received < 0 ? nullptr : CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
    const auto* fds = reinterpret_cast<const int*>(CMSG_DATA(header));
    for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= header->cmsg_len; ++i) {
      files.emplace_back(fds[i]);
    }
  }
  if (received > 0 && files.empty()) text.append(bytes.data(), received);
  if (received == 1 && files.size() == 1 && (message.msg_flags & MSG_CTRUNC) == 0) {
    return std::move(files[0]);
  }
  if (files.empty() && (message.msg_flags & MSG_CTRUNC) != 0) {
    return absl::ResourceExhaustedError("the daemon is out of file descriptors");
  }
  return Invalid("send one byte, with one memfd attached as SCM_RIGHTS");
}

class PollingGreeter final : public Greeter {
 public:
  PollingGreeter(std::vector<Descriptor> listeners, const SharingLimits& limits, Regions& regions,
                 Welcome welcome)
      : listeners_(std::move(listeners)),
        mapper_(std::make_shared<Mapper>(limits)),
        regions_(regions),
        welcome_(std::move(welcome)) {}

  ~PollingGreeter() override {
    eventfd_write(stop_.get(), 1);
    thread_.join();
    for (const Attached& each : attached_) regions_.Remove(each.id);
  }

 private:
  struct Silent {
    Descriptor connection;
    Time deadline;
    std::string text;  // The beginning of a greeting.
  };
  // Its region owns the connection, which therefore stays open at least while it is listed here.
  struct Attached {
    int connection;
    uint64_t id;
  };

  void Serve() {
    pthread_setname_np(pthread_self(), "opmux-greeter");
    constexpr int kLookMilliseconds = 1000;
    std::vector<pollfd> polled;
    for (bool accepting = true;;) {
      const bool room = accepting && silent_.size() < kMostSilent;
      polled = {{stop_.get(), POLLIN}};
      for (const Descriptor& each : listeners_) polled.push_back({room ? each.get() : -1, POLLIN});
      for (const Attached& each : attached_) polled.push_back({each.connection, POLLIN});
      for (const Silent& each : silent_) polled.push_back({each.connection.get(), POLLIN});
      poll(polled.data(), polled.size(), silent_.empty() && room ? -1 : kLookMilliseconds);
      if (polled[0].revents != 0) return;
      const pollfd* next = polled.data() + 1 + listeners_.size();
      // Whatever comes on an attached connection, its end or another byte, ends the region.
      attached_.remove_if([&](const Attached& each) {
        if (next++->revents == 0) return false;
        regions_.Remove(each.id);
        return true;
      });
      silent_.remove_if([&](Silent& each) { return Greet(each, next++->revents != 0); });
      accepting = true;
      for (size_t i = 0; i < listeners_.size() && silent_.size() < kMostSilent; ++i) {
        accepting &= polled[1 + i].revents == 0 || Accept(listeners_[i]);
      }
    }
  }

  // False when the system refuses, which is worth a pause.
  bool Accept(const Descriptor& listener) {
    Descriptor connection(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (connection.get() < 0) return errno == EAGAIN || errno == ECONNABORTED;
    // Each newcomer at the limit takes the place of the one that has been silent longest.
    if (silent_.size() + 1 == kMostSilent) silent_.front().deadline = Time();
    silent_.push_back({std::move(connection), Clock::now() + kLongestSilence});
    if (Greet(silent_.front(), /*ready=*/false)) silent_.pop_front();
    return true;
  }

  // Whether it is silent no more.
  bool Greet(Silent& client, bool ready) {
    const int connection = client.connection.get();
    if (!ready && Clock::now() < client.deadline) return false;
    const size_t before = client.text.size();
    const absl::StatusOr<Descriptor> file = ReceiveFile(connection, client.text);
    if (!client.text.empty() && client.text[0] == framing::kGreeting[0]) {
      const bool whole = absl::StrContains(client.text, '\n');
      if (!whole && client.text.size() > before && client.text.size() < framing::kLongestGreeting &&
          Clock::now() < client.deadline) {
        return false;
      }
      OpenCalls(client);
      return true;
    }
    const absl::StatusOr<std::shared_ptr<const Region>> region =
        file.ok() ? mapper_->Map(*file, client.connection) : file.status();
    if (region.ok()) attached_.push_back({connection, regions_.Add(*region)});
    Say(connection, region.ok() ? absl::StrCat("ok ", attached_.back().id)
                                : absl::StrCat("error ", region.status().message()));
    return true;
  }

  void OpenCalls(Silent& client) {
    const absl::string_view line = absl::string_view(client.text).substr(0, client.text.size() - 1);
    const std::vector<absl::string_view> words = absl::StrSplit(line, '\t');
    if (client.text.find('\n') != line.size() || line.size() >= framing::kLongestGreeting ||
        words.size() < 3 || words.size() > 3 + framing::kMostPlaces ||
        words[0] != framing::kGreeting) {
      return Say(client.connection.get(),
                 absl::StrCat("error send one line with ", framing::kGreeting,
                              ", a name and a token, with tabs between, and wait for the answer"));
    }
    welcome_(std::move(client.connection),
             {words[1], words[2], absl::MakeConstSpan(words).subspan(3)});
  }

  const std::vector<Descriptor> listeners_;
  const Descriptor stop_{eventfd(0, EFD_CLOEXEC)};
  const std::shared_ptr<Mapper> mapper_;
  Regions& regions_;
  const Welcome welcome_;
  std::list<Silent> silent_;
  std::list<Attached> attached_;
  std::thread thread_{[this] { Serve(); }};
};

}  // namespace

std::unique_ptr<Greeter> Greeter::Start(std::vector<Descriptor> listeners,
                                        const SharingLimits& limits, Regions& regions,
                                        Welcome welcome) {
  return std::make_unique<PollingGreeter>(std::move(listeners), limits, regions,
                                          std::move(welcome));
}

// One short line always fits a fresh socket's buffer.
void Say(int connection, absl::string_view line) {
  const std::string text = absl::StrCat(line, "\n");
  send(connection, text.data(), text.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace opmux::local
