#include "client/cpp/forks.h"

#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <unordered_set>
#include <utility>

namespace opmux::internal {
namespace {

struct ForkState {
  std::mutex mutex;
  uint64_t depth = 0;                    // It changes only while there is one thread.
  std::unordered_set<int*> descriptors;  // Guarded by mutex.
};

ForkState& TheForkState() {
  static ForkState* const state = [] {
    pthread_atfork([] { state->mutex.lock(); }, [] { state->mutex.unlock(); },
                   [] {
                     ++state->depth;
                     for (int* each : state->descriptors) close(std::exchange(*each, -1));
                     state->mutex.unlock();
                   });
    return new ForkState;
  }();
  return *state;
}

}  // namespace

std::mutex& ForkMutex() { return TheForkState().mutex; }

uint64_t ForkDepth() { return TheForkState().depth; }

OwnSocket::OwnSocket() {
  const std::lock_guard lock(ForkMutex());
  descriptor_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  TheForkState().descriptors.insert(&descriptor_);
}

OwnSocket::~OwnSocket() {
  const std::lock_guard lock(ForkMutex());
  TheForkState().descriptors.erase(&descriptor_);
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace opmux::internal
