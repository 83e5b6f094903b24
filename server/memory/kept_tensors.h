// The tensors that one stream keeps between its batches, by name.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/memory/memory_budget.h"

namespace opmux {

struct KeptTensor {
  Tensor tensor;
  Accelerator* gpu = nullptr;  // Null for the host.
  std::shared_ptr<Reservation> name_charge;
  std::shared_ptr<void> data_charge;  // Wherever it lies; shared by all names of one buffer.
};

using KeptTensors = absl::flat_hash_map<std::string, KeptTensor>;

}  // namespace opmux
