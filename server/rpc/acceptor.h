// Accepts connections and hands them to gRPC. Its own listeners have no cap, and stop for good when
// the process runs out of descriptors. Thread-safe.
#pragma once

#include <grpcpp/server_builder.h>
#include <sys/eventfd.h>

#include <mutex>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "server/host/descriptor.h"
#include "server/metrics/counters.h"

namespace opmux::rpc {

class Acceptor {
 public:
  struct Listener {
    host::Descriptor socket;
    grpc::experimental::ExternalConnectionAcceptor* server;
  };

  // The server has started, and outlives this.
  Acceptor(std::vector<Listener> listeners, int64_t max_connections, metrics::Counter& refused);
  ~Acceptor();

  int64_t connections();

 private:
  void Serve();
  bool Accept(const Listener& listener);
  bool Admit(int connection);
  void ForgetClosed();

  const std::vector<Listener> listeners_;
  const int64_t max_connections_;
  metrics::Counter& refused_;
  const host::Descriptor stop_{eventfd(0, EFD_CLOEXEC)};

  std::mutex mutex_;
  // gRPC closes a descriptor without a word, but then its inode differs. Guarded by mutex_.
  absl::flat_hash_map<int, ino_t> inodes_;

  std::thread thread_;
};

}  // namespace opmux::rpc
