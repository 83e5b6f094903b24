// Counts the connections for calls, of all doors, against --max_connections. Thread-safe.
#pragma once

#include <sys/types.h>

#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "kernels/core/cancellation.h"
#include "server/metrics/counters.h"

namespace opmux::service {

class ConnectionCap {
 public:
  ConnectionCap(int64_t most, metrics::Counter& refused) : most_(most), refused_(refused) {}

  // If there is room, the socket counts until it is closed.
  bool Admit(int socket);

  // For a socket that Admit has refused. A few such may stay for a moment, to ask for the daemon's
  // health. Any other call gets the refusal.
  bool AdmitProbe(int socket);
  static absl::Status Refusal();

  int64_t open();
  uint64_t refused() const { return refused_.total(); }

 private:
  // gRPC closes a descriptor without a word, but then its inode differs.
  using Inodes = absl::flat_hash_map<int, ino_t>;

  const int64_t most_;
  metrics::Counter& refused_;

  std::mutex mutex_;  // Guards the rest.
  Inodes calls_;
  Inodes probes_;
  Time next_warning_;
};

}  // namespace opmux::service
