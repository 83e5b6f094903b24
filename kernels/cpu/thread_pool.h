// The threads that help a kernel. It only splits work: queueing is the engine's. Thread-safe.
//
// Kernels take tens of microseconds and follow each other closely, so a helper watches for the next
// one for a moment before it sleeps. A general task library takes several times as long to hand
// work over.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace opmux::cpu {

class ThreadPool {
 public:
  // Up to threads + 2 callers at a time share threads - 1 helpers. Further callers get no help.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  // Counting the caller.
  int threads() const { return static_cast<int>(helpers_.size()) + 1; }

  // Calls body(0) itself, offers body(1) to body(lanes - 1) to other threads, and returns when all
  // have returned. Lanes may run one after another, and must not throw.
  void Run(int lanes, absl::FunctionRef<void(int)> body);

 private:
  // A counter that threads can wait on.
  class Signal {
   public:
    uint32_t count() const { return count_; }
    void Raise(int most_woken);
    void WaitWhile(uint32_t count);

   private:
    std::atomic<uint32_t> count_ = 0;
    std::atomic<int> sleepers_ = 0;
  };

  // Offers outlive their calls, so a helper that comes late finds no lanes, or the next call's.
  struct alignas(64) Offer {
    // False if no lane was left.
    bool RunLane();

    std::atomic<bool> taken = false;
    const absl::FunctionRef<void(int)>* body = nullptr;  // Valid for whoever has claimed a lane.
    std::atomic<int> unclaimed = 0;
    std::atomic<int> unfinished = 0;
    Signal finished;
  };

  void Help();

  std::vector<Offer> offers_;
  Signal offered_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace opmux::cpu
