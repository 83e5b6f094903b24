// What has come in on gRPC's TCP connections. gRPC does not say whether a stream that is being read
// is idle or receiving, but the kernel counts each connection's bytes. Thread-safe.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"

namespace opmux::rpc {

// Of one connection.
class Traffic {
 public:
  explicit Traffic(int socket) : socket_(socket) {}

  // The bytes that have come, less those of the small requests that have been read.
  int64_t unexplained() const;

  void NoteRequest(int64_t bytes);

  std::atomic<int64_t> streams = 0;
  std::atomic<int64_t> unary_reads = 0;  // Of requests that may be large.

  // Counts large requests and calls that were never read: nobody knows when their bytes came.
  std::atomic<int64_t> upsets = 0;

 private:
  const int socket_;
  std::atomic<int64_t> explained_ = 0;
};

class TrafficTable {
 public:
  // Before gRPC gets the socket. It replaces the connection that had the same descriptor.
  void Add(int socket);

  // By gRPC's name for the peer. Null for a Unix socket, which has no count.
  std::shared_ptr<Traffic> Find(absl::string_view peer) const;

 private:
  mutable std::mutex mutex_;  // Guards the rest.
  absl::flat_hash_map<std::string, std::shared_ptr<Traffic>> by_peer_;
  absl::flat_hash_map<int, std::pair<std::string, const Traffic*>> by_socket_;
};

}  // namespace opmux::rpc
