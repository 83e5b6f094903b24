// Makes HTTP requests of a connection's bytes, one at a time, with Beast's parser.
#pragma once

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

namespace opmux::http {

class RequestReader {
 public:
  enum class Progress : uint8_t {
    kIdle,     // No byte of a request has come.
    kPartial,  // It needs more bytes.
    kHeader,   // The header has just been completed. Call Advance again for the body.
    kWhole,    // Until Finish is called.
  };

  // Where the next bytes go. Commit then says how many came.
  boost::asio::mutable_buffer Room();
  void Commit(size_t bytes) { buffer_.commit(bytes); }

  absl::StatusOr<Progress> Advance();

  // These are valid from kHeader on.
  absl::string_view verb() const { return View(parser_->get().method_string()); }
  absl::string_view target() const { return View(parser_->get().target()); }
  std::optional<absl::string_view> Field(const char* name) const;
  bool keep_alive() const { return parser_->get().keep_alive(); }
  bool expects_continue() const;
  std::optional<uint64_t> content_length() const;  // Absent if it comes in chunks.

  // How much of the body has come.
  uint64_t received() const { return parser_ ? parser_->get().body().size() : 0; }

  // For a message about a request that is not complete.
  std::string DescribeProgress() const;

  // Gives the body as far as it has come, and goes on to the next request.
  absl::Cord Finish();

 private:
  // Beast's concept of a body.
  struct CordBody {
    using value_type = absl::Cord;

    struct reader {  // NOLINT(readability-identifier-naming)
      template <class Header>
      reader(Header& /*header*/, absl::Cord& to) : body(to) {}

      static void init(const boost::optional<uint64_t>& /*size*/, boost::beast::error_code& error) {
        error = {};
      }
      size_t put(boost::asio::const_buffer bytes, boost::beast::error_code& error) {
        error = {};
        body.Append(std::string(static_cast<const char*>(bytes.data()), bytes.size()));
        return bytes.size();
      }
      static void finish(boost::beast::error_code& error) { error = {}; }

      absl::Cord& body;
    };
  };

  static absl::string_view View(boost::beast::string_view text) {
    return {text.data(), text.size()};
  }
  bool has_header() const { return parser_ && parser_->is_header_done(); }

  boost::beast::flat_buffer buffer_;
  std::optional<boost::beast::http::request_parser<CordBody>> parser_;
};

}  // namespace opmux::http
