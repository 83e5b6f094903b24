// Counts the connections for calls, of all doors, against --max_connections. Thread-safe.
#pragma once

#include <sys/types.h>

#include <deque>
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

  // For a socket that Admit has refused. It may stay for a moment, to ask for the daemon's health,
  // and takes the place of the oldest such one. Any other call on it gets the refusal.
  void AdmitProbe(int socket);
  static absl::Status Refusal();

  int64_t open();
  uint64_t refused() const { return refused_.total(); }

 private:
  void ForgetClosed();

  const int64_t most_;
  metrics::Counter& refused_;

  std::mutex mutex_;  // Guards the rest.
  // gRPC closes a descriptor without a word, but then its inode differs.
  absl::flat_hash_map<int, ino_t> inodes_;
  std::deque<std::pair<int, ino_t>> probes_;
  Time next_warning_;
};

}  // namespace opmux::service
