// Counts the connections for calls, of all doors, against --max_connections. Thread-safe.
#pragma once

#include <sys/types.h>

#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "server/metrics/counters.h"

namespace opmux::service {

class ConnectionCap {
 public:
  ConnectionCap(int64_t most, metrics::Counter& refused) : most_(most), refused_(refused) {}

  // If there is room, the socket counts until it is closed.
  bool Admit(int socket);

  int64_t open();
  uint64_t refused() const { return refused_.total(); }

 private:
  void ForgetClosed();

  const int64_t most_;
  metrics::Counter& refused_;

  std::mutex mutex_;
  // gRPC closes a descriptor without a word, but then its inode differs. Guarded by mutex_.
  absl::flat_hash_map<int, ino_t> inodes_;
};

}  // namespace opmux::service
