// Kernels: the code that runs ops on a device. A kernel is immutable and any number of threads may
// run it at once. It writes every byte of its outputs, because buffers are reused between clients.
// Its tensors may be in shared memory, whose bytes a client can change at any time. Only a Program
// sees an output overlap an input, and then each element lies exactly on its own.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/core/attrs.h"
#include "kernels/core/scratch.h"
#include "kernels/core/tensor.h"
#include "kernels/core/version.h"

namespace opmux {

// Elementwise ops that a kernel applies in place to each part of its result that it has finished.
class Epilogue {
 public:
  // For `rows` runs of `columns` elements, which begin at element `first` and lie `stride` apart.
  virtual void Apply(int64_t first, int64_t rows, int64_t columns, int64_t stride,
                     Scratch scratch) const = 0;

 protected:
  ~Epilogue() = default;
};

// Arguments that passed Infer.
struct KernelCall {
  // A kernel never sees a call without any.
  bool HasElements() const {
    return std::ranges::any_of(outputs, [](const TensorRef& out) { return out.elements() > 0; });
  }

  absl::Span<const TensorRef> inputs;
  absl::Span<const TensorRef> outputs;
  const Attrs* attrs = nullptr;  // Null for a Program.
  std::byte* scratch = nullptr;  // As much as ScratchBytes asked for, aligned to 64.

  // The constant input that Kernel::PackingFor chose, in its packed form. Null if there is none, or
  // if memory is short; the results are the same bits either way.
  const std::byte* packed = nullptr;

  const Epilogue* epilogue = nullptr;  // Only for the CPU's products.
  bool fast = false;                   // The request has ACCURACY_FAST.
};

// A layout of one constant input that a kernel reads faster, such as weights cut into strips. The
// daemon packs a constant once for each layout, and shares that copy among all plans.
struct Packing {
  int input;
  std::string layout;  // Equal only where `pack` makes the same bytes of the same tensor.
  int64_t bytes;
  std::function<void(const std::byte* constant, std::byte* packed)> pack;
};

// What a tile has to itself while it runs.
struct Lane {
  static constexpr int64_t kScratchBytes = 1 << 20;

  int index;        // Below min(tiles, threads), so it can select a part of the call's scratch.
  Scratch scratch;  // kScratchBytes for small buffers, which stay in the thread's cache.
};

// What the CPU offers to a running kernel.
class RunContext {
 public:
  virtual ~RunContext() = default;

  // Calls body(tile, lane) for each tile below `tiles`, in any order and perhaps on several
  // threads. Calls that overlap have different lanes. Throws Interrupted, between tiles, when the
  // caller no longer waits.
  //
  // How work is cut into tiles must follow from the call alone wherever it affects rounding.
  virtual void ForEachTile(int64_t tiles, absl::FunctionRef<void(int64_t, Lane)> body) = 0;

  // For a tile that can take long, from any of its threads. It does what happens between tiles: it
  // may throw Interrupted, or wait while more urgent work runs.
  virtual void Checkpoint() = 0;

  // Reports that the results came from a lookup table.
  virtual void UsedLookupTable() = 0;

  struct Interrupted {
    absl::Status status;
  };
};

// Only the kind of device that a kernel was registered for knows how to run it.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Asked while planning, so that the memory budget covers it. It must not read the call's data.
  virtual int64_t ScratchBytes(const KernelCall& /*call*/, int /*threads*/) const { return 0; }

  // Asked while planning too. Of the call's inputs, only the constants have their data.
  virtual std::optional<Packing> PackingFor(const KernelCall& /*call*/) const {
    return std::nullopt;
  }
};

// The CPU's kind.
class HostKernel : public Kernel {
 public:
  virtual absl::Status Run(const KernelCall& call, RunContext& context) const = 0;
};

// Serves every op of OpKind::kView: the output already is the input's buffer.
class ViewKernel final : public HostKernel {
 public:
  absl::Status Run(const KernelCall& /*call*/, RunContext& /*context*/) const override {
    return absl::OkStatus();
  }
};

// An elementwise op in the form that one kind of device builds Programs from: SIMD loops for the
// CPU, an expression for a GPU. Only that device's Compile looks inside.
class ElementKernel {
 public:
  virtual ~ElementKernel() = default;

  // Whether ACCURACY_FAST selects other code.
  virtual bool HasApproximation(Dtype dtype, int variant) const = 0;
};

// In rising order of preference among the kernels of one device.
enum class Backend : uint8_t { kScalar, kSimd, kOpenCl, kCuda };

inline absl::string_view Name(Backend backend) {
  constexpr std::array kNames = {"scalar", "simd", "opencl", "cuda"};
  return kNames[static_cast<size_t>(backend)];
}

enum class DeviceKind : uint8_t { kCpu, kOpenCl, kCuda };

constexpr DeviceKind KindOf(Backend backend) {
  if (backend == Backend::kCuda) return DeviceKind::kCuda;
  return backend == Backend::kOpenCl ? DeviceKind::kOpenCl : DeviceKind::kCpu;
}

// A registration: `element` makes an elementwise op a part of Programs; `kernel` runs any op by
// itself.
struct KernelDef {
  std::string op;
  Version version;
  Backend backend = Backend::kScalar;
  DtypeSet dtypes;
  std::shared_ptr<const Kernel> kernel;
  std::shared_ptr<const ElementKernel> element;
  bool from_plugin = false;
};

}  // namespace opmux
