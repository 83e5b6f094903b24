#include "server/http/request_reader.h"

#include "absl/strings/match.h"
#include "kernels/core/status.h"

namespace opmux::http {
namespace {

constexpr size_t kLongestHeader = 16 << 10;
constexpr size_t kUsualRead = 8 << 10;
constexpr size_t kLongestRead = 256 << 10;

}  // namespace

// Only a sender that has proven to be fast gets a large buffer.
boost::asio::mutable_buffer RequestReader::Room() {
  if (!parser_ && buffer_.capacity() > 2 * kUsualRead) buffer_.shrink_to_fit();
  return buffer_.prepare(std::clamp<size_t>(4 * received(), kUsualRead, kLongestRead));
}

absl::StatusOr<RequestReader::Progress> RequestReader::Advance() {
  const auto pending = [this] {
    return absl::string_view(static_cast<const char*>(buffer_.data().data()), buffer_.size());
  };
  if (!parser_) {
    buffer_.consume(pending().find_first_not_of("\r\n"));  // Some clients end a body with these.
    if (buffer_.size() == 0) return Progress::kIdle;
    // Otherwise a TLS handshake would be taken for a header that is slow to end.
    if (pending()[0] < 'A' || pending()[0] > 'Z') {
      return Invalid("this is no HTTP request; it begins with ",
                     QuoteBytes(pending().substr(0, 16)));
    }
    parser_.emplace().header_limit(kLongestHeader);
    parser_->body_limit(UINT64_MAX);  // The connection checks, with a better message.
  }
  while (!parser_->is_done() && buffer_.size() > 0) {
    const bool had_header = has_header();
    boost::beast::error_code error;
    buffer_.consume(parser_->put(buffer_.data(), error));
    const bool needs_more = error == boost::beast::http::error::need_more;
    if (error == boost::beast::http::error::header_limit ||
        (needs_more && buffer_.size() > kLongestHeader)) {
      return absl::ResourceExhaustedError("an HTTP header may have at most 16 KiB");
    }
    if (needs_more) break;
    if (error) return Invalid("the HTTP request is malformed: ", error.message());
    if (!had_header && has_header()) return Progress::kHeader;
  }
  return parser_->is_done() ? Progress::kWhole : Progress::kPartial;
}

std::optional<absl::string_view> RequestReader::Field(const char* name) const {
  const auto found = parser_->get().find(name);
  return found == parser_->get().end() ? std::nullopt : std::optional(View(found->value()));
}

bool RequestReader::expects_continue() const {
  return parser_->get().version() >= 11 &&
         absl::EqualsIgnoreCase(Field("Expect").value_or(""), "100-continue");
}

std::optional<uint64_t> RequestReader::content_length() const {
  if (parser_->chunked()) return std::nullopt;
  return parser_->content_length().value_or(0);
}

std::string RequestReader::DescribeProgress() const {
  if (!has_header()) return "in its header";
  const std::optional<uint64_t> length = content_length();
  return absl::StrCat("after ", received(), " bytes of its body",
                      length ? absl::StrCat(", whose Content-Length is ", *length) : "");
}

absl::Cord RequestReader::Finish() {
  absl::Cord body = parser_ ? std::move(parser_->get().body()) : absl::Cord();
  parser_.reset();
  return body;
}

}  // namespace opmux::http
