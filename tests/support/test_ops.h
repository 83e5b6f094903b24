// Ops that exist only in tests.
#pragma once

#include <functional>

#include "server/registry/registry.h"

namespace opmux::test {

// From an f32 tensor to one like it.
inline OpDef TestOp(const std::string& name, Version version = {}) {
  return {.name = name,
          .version = version,
          .category = "test",
          .inputs = {{"x"}},
          .outputs = {{"y"}},
          .dtypes = {Dtype::kF32, Dtype::kF64},
          .shape_rule = [](const OpCall& call) { return OutputTypes{*call.inputs[0]}; }};
}

// Fills the output with what `body` gives for the first element of the input.
inline KernelDef TestKernel(const OpDef& op, std::function<float(float, RunContext&)> body = {},
                            Backend backend = Backend::kScalar) {
  struct Filling final : HostKernel {
    absl::Status Run(const KernelCall& call, RunContext& context) const override {
      const float value = body(*reinterpret_cast<const float*>(call.inputs[0].data), context);
      std::fill_n(reinterpret_cast<float*>(call.outputs[0].data), call.outputs[0].elements(),
                  value);
      return absl::OkStatus();
    }
    std::function<float(float, RunContext&)> body;
  };
  auto kernel = std::make_shared<Filling>();
  kernel->body = std::move(body);
  return {op.name, op.version, backend, {Dtype::kF32}, kernel};
}

}  // namespace opmux::test
