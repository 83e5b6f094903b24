// Turns an exception into a status, so that no request can end the process.
#pragma once

#include <new>
#include <type_traits>

#include "absl/status/status.h"

namespace opmux {

template <class Action>
std::invoke_result_t<Action> Guarded(Action action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the system is out of memory; lower --memory_budget");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace opmux
