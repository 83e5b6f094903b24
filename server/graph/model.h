// What a composite has besides if it is a model: one version of it. Thread-safe.
#pragma once

#include <deque>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "server/graph/graph.h"

namespace opmux {

class Expander;

// A body in another form than a list of our ops, which chooses its ops by its inputs' types.
class ModelBody {
 public:
  virtual ~ModelBody() = default;

  // Adds its ops to the graph, and gives its outputs. `values` has the inputs and then the
  // constants, and `like` is what each new node starts from.
  virtual Ids Expand(Expander& expander, const Graph::Node& like,
                     absl::Span<const int> values) const = 0;
};

struct Model {
  // The inputs of a call that was planned.
  struct Call {
    bool operator==(const Call&) const = default;

    std::vector<TensorType> inputs;
    std::string binding;
  };

  // A value that follows from the weights alone. Its constant is made if a plan reads it.
  struct Derived {
    size_t number;
    std::shared_ptr<const Constant> constant;
  };

  // Keeps the last few, so that an update can make ahead what their plans need.
  void Remember(Call call) const {
    constexpr size_t kMostCalls = 4;
    const std::lock_guard lock(mutex);
    if (std::ranges::count(recent_calls, call) > 0) return;
    if (recent_calls.size() == kMostCalls) recent_calls.pop_front();
    recent_calls.push_back(std::move(call));
  }

  std::shared_ptr<const ModelBody> body;  // Null if the composite's list of ops is the body.
  int64_t weight_bytes = 0;

  mutable std::mutex mutex;  // Guards the rest.
  mutable std::deque<Call> recent_calls;
  mutable absl::flat_hash_map<std::string, Derived> derived;  // By how it is computed.
};

}  // namespace opmux
