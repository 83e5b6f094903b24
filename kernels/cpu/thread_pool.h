// The threads that help a kernel. It only splits work: queueing is the engine's. Thread-safe.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"

namespace opmux::cpu {

class ThreadPool {
 public:
  virtual ~ThreadPool() = default;

  // Counting the caller.
  virtual int threads() const = 0;

  // Calls body(0) itself, offers body(1) to body(lanes - 1) to other threads, and returns when all
  // have returned. Lanes may run one after another, and must not throw.
  virtual void Run(int lanes, absl::FunctionRef<void(int)> body) = 0;
};

// On oneTBB. Up to threads + 2 callers at a time share threads - 1 helpers.
std::unique_ptr<ThreadPool> MakeThreadPool(int threads);

}  // namespace opmux::cpu
