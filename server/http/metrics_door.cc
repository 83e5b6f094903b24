#include "server/http/metrics_door.h"

#include <pthread.h>

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>

#include "kernels/core/status.h"
#include "server/host/logging.h"
#include "server/http/request_reader.h"
#include "server/http/transport.h"
#include "server/service/acceptor.h"

namespace opmux::http {
namespace {

// One connection, which gets one reply. It lives for as long as a read or a write is under way.
class Scraper final : public std::enable_shared_from_this<Scraper> {
 public:
  Scraper(asio::io_context& io, host::Descriptor socket, const std::function<std::string()>& read)
      : read_(read), transport_(io, std::move(socket), nullptr), limit_(io) {}

  void Start() {
    limit_.expires_after(std::chrono::seconds(10));
    limit_.async_wait([weak = weak_from_this()](ErrorCode /*cancelled*/) {
      if (const std::shared_ptr<Scraper> self = weak.lock()) self->Close();
    });
    Read();
  }

  void Close() { transport_.Close(); }

 private:
  // After the reply it reads on to the end, since closing at once could destroy that unread.
  void Read() {
    transport_.Read(reader_.Room(), [this, self = shared_from_this()](size_t bytes) {
      if (bytes == 0) return;
      if (answered_) return Read();
      reader_.Commit(bytes);
      const absl::StatusOr<RequestReader::Progress> progress = reader_.Advance();
      if (!progress.ok()) return Respond("400 Bad Request", "");
      *progress == RequestReader::Progress::kHeader ? Answer() : Read();
    });
  }

  void Answer() {
    const absl::string_view path = reader_.target().substr(0, reader_.target().find('?'));
    if (path != "/metrics" && path != "/metrics/") return Respond("404 Not Found", "");
    Respond("200 OK", reader_.verb() == "HEAD" ? "" : read_());
  }

  void Respond(absl::string_view status, const std::string& body) {
    answered_ = true;
    unsent_ = absl::StrCat("HTTP/1.1 ", status, "\r\nContent-Length: ", body.size(),
                           "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8",
                           "\r\nConnection: close\r\n\r\n", body);
    Write();
  }

  void Write() {
    transport_.Write(unsent_, [this, self = shared_from_this()](size_t bytes) {
      if (bytes == 0) return;
      unsent_.RemovePrefix(bytes);
      if (!unsent_.empty()) return Write();
      transport_.CloseSending();
      Read();
    });
  }

  const std::function<std::string()>& read_;
  Transport transport_;
  RequestReader reader_;
  asio::steady_timer limit_;
  absl::Cord unsent_;
  bool answered_ = false;
};

class AsioMetricsDoor final : public MetricsDoor {
 public:
  AsioMetricsDoor(std::string url, std::vector<host::Descriptor> sockets,
                  std::function<std::string()> read)
      : url_(std::move(url)), read_(std::move(read)) {
    std::vector<service::Acceptor::Listener> listeners;
    for (host::Descriptor& socket : sockets) {
      listeners.push_back(
          {std::move(socket), [this](host::Descriptor given, bool /*only_probes*/) {
             asio::post(io_, [this, given = std::move(given)]() mutable { Add(std::move(given)); });
           }});
    }
    acceptor_.emplace(std::move(listeners), nullptr);
  }

  ~AsioMetricsDoor() override {
    acceptor_.reset();
    io_.stop();
    thread_.join();
  }

  const std::string& url() const override { return url_; }

 private:
  void Serve() {
    pthread_setname_np(pthread_self(), "opmux-metrics");
    while (!io_.stopped()) {
      try {
        io_.run();
      } catch (const std::exception& error) {  // That connection has gone with its handler.
        host::Log(host::Severity::kWarning, absl::StrCat("a scrape failed: ", error.what()));
      }
    }
  }

  // At the limit, a newcomer takes the place of the oldest connection.
  void Add(host::Descriptor socket) {
    constexpr size_t kMostConnections = 64;
    std::erase_if(scrapers_, [](const auto& each) { return each.expired(); });
    if (scrapers_.size() == kMostConnections) {
      scrapers_.front().lock()->Close();
      scrapers_.pop_front();
    }
    const auto scraper = std::make_shared<Scraper>(io_, std::move(socket), read_);
    scrapers_.push_back(scraper);
    scraper->Start();
  }

  const std::string url_;
  const std::function<std::string()> read_;
  asio::io_context io_{1};
  asio::executor_work_guard<asio::io_context::executor_type> open_{io_.get_executor()};
  std::deque<std::weak_ptr<Scraper>> scrapers_;  // The oldest first.
  std::optional<service::Acceptor> acceptor_;
  std::thread thread_{[this] { Serve(); }};
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsDoor>> MetricsDoor::Open(const host::Address& address,
                                                               std::function<std::string()> read) {
  OPMUX_ASSIGN_OR_RETURN(host::Address::Listening listening, address.Listen());
  return std::make_unique<AsioMetricsDoor>(
      absl::StrCat("http://", address.ToString(listening.port), "/metrics"),
      std::move(listening.sockets), std::move(read));
}

}  // namespace opmux::http
