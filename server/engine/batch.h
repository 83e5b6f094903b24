// A request and its answer as the engine sees them, free of any wire format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/core/status.h"
#include "server/registry/composite.h"

namespace opmux {

enum class Destination : uint8_t { kReply, kShared, kKept };

// All of a request that its plan follows from.
struct Batch {
  using Op = NamedOp;
  struct Input {
    absl::string_view name;
    // An error fails only the results that depend on it. Without a buffer, the Payload has one.
    absl::StatusOr<Tensor> tensor;
    bool shared = false;
  };
  struct Output {
    absl::string_view name;
    Destination destination = Destination::kReply;

    // Of a shared span.
    absl::Status fault;
    uint64_t room = 0;
    int misalignment = 0;  // Its offset, modulo 8.
  };

  // Whether work that was sent ahead on a stream could depend on its success.
  bool Mutates() const {
    const auto elsewhere = [](const Output& out) { return out.destination != Destination::kReply; };
    return !release.empty() || std::ranges::any_of(outputs, elsewhere);
  }

  std::shared_ptr<const void> text;  // Owns what the views here, and in an Outcome, refer to.
  std::vector<Input> inputs;
  std::vector<Op> ops;
  std::vector<Output> outputs;
  std::vector<Definition> definitions;
  std::vector<absl::string_view> release;
  absl::string_view device;
  int priority = 0;
  bool fast = false;
  bool explain = false;
  bool flush = false;
  bool readable = false;
  bool registers = false;  // Its definitions are for all clients, and it has nothing else.
  bool one_off = false;    // It follows from more than its signature, so its plan is not cached.
};

inline absl::Status CheckAlignment(uint64_t span_offset, Dtype dtype) {
  if (span_offset % SizeOf(dtype) == 0) return absl::OkStatus();
  return Invalid("its span's offset must be a multiple of ", SizeOf(dtype), " for ", Name(dtype));
}

// The rest of a request: where its tensors' elements are.
struct Payload {
  struct Place {
    Buffer data;             // For a span, once it has been attached.
    uint64_t data_size = 0;  // Of what came in the message.

    // Of a shared span.
    bool shared = false;
    uint64_t size = 0;
    uint64_t region = 0;
    uint64_t offset = 0;
    uint64_t file = 0;  // The same for regions that map the same memory.
    absl::Status fault;
  };

  absl::InlinedVector<Place, 3> inputs;
  std::vector<Place> outputs;  // As far as the last that is shared.
};

struct Fault {
  absl::Status status;
  std::optional<uint32_t> op_index;
};

struct Outcome {
  struct Result {
    absl::string_view name;
    Fault fault;
    Tensor tensor;  // When the fault's status is OK. It has no buffer if it went to shared memory.
    Destination destination = Destination::kReply;
  };
  struct Step {
    std::vector<uint32_t> op_indexes;
    std::vector<std::string> ops;
    absl::string_view device;
    Strategy strategy = Strategy::kScalar;
    bool approximate = false;
    uint32_t group_size = 0;
    double queue_seconds = 0;
    double run_seconds = 0;
  };

  std::vector<Result> results;
  std::vector<Step> steps;
  std::vector<std::string> warnings;
  std::vector<std::pair<std::string, std::string>> versions;
};

}  // namespace opmux
