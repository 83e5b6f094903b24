#include "kernels/core/device.h"

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "kernels/core/status.h"

namespace opmux {

absl::Status CheckBinding(absl::string_view binding) {
  absl::string_view rest = binding;
  uint32_t index = 0;
  if (binding.empty() || binding == "cpu" || binding == "gpu" ||
      ((absl::ConsumePrefix(&rest, "cuda:") || absl::ConsumePrefix(&rest, "opencl:")) &&
       absl::SimpleAtoi(rest, &index))) {
    return absl::OkStatus();
  }
  return Invalid("device ", Quote(binding),
                 R"( is malformed; use "", "cpu", "gpu", "cuda:0" or "opencl:0")");
}

}  // namespace opmux
