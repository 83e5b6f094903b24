// A connected socket, with or without TLS. Only its loop's thread uses it.
#pragma once

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <optional>

#include "absl/strings/cord.h"
#include "server/host/descriptor.h"

namespace opmux::http {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;

class Transport {
 public:
  // Gets the bytes that were moved, or 0 at the end or after an error.
  using Done = std::function<void(size_t bytes)>;

  // `tls` may be null.
  Transport(asio::io_context& io, host::Descriptor socket, asio::ssl::context* tls);

  // As gRPC writes it: "ipv4:127.0.0.1:51000".
  const std::string& peer() const { return peer_; }

  void Handshake(const std::function<void(bool ok)>& done);

  // Each moves some of the bytes. One read and one write may be under way at once.
  void Read(asio::mutable_buffer room, Done done);
  void Write(const absl::Cord& bytes, Done done);

  bool PeerHasClosed();
  void CloseSending();
  void Close();

 private:
  using Socket = asio::generic::stream_protocol::socket;

  Socket socket_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  std::string peer_;
};

}  // namespace opmux::http
