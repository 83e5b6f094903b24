// libFuzzer's entry points. FUZZ chooses the target: request, npy, onnx, local or inference.
#include <google/protobuf/stubs/logging.h>

#include <cstdlib>

#include "tests/fuzz/targets.h"

namespace {

const std::string target = std::getenv("FUZZ") != nullptr ? std::getenv("FUZZ") : "request";

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  google::protobuf::SetLogHandler(nullptr);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes(data, data + size);
  if (target == "inference") opmux::test::TryInference(bytes);
  if (target == "local") opmux::test::TryLocal(bytes);
  if (target == "npy") opmux::test::TryNpy(bytes);
  if (target == "onnx") opmux::test::TryOnnx(bytes);
  if (target == "request") opmux::test::TryRequest(bytes);
  return 0;
}

// Sometimes blindly, and otherwise in a way that keeps the input sound.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  opmux::test::Draw draw(seed);
  const auto make = target == "npy"         ? opmux::test::SoundNpy
                    : target == "inference" ? opmux::test::SoundInference
                                            : nullptr;
  if (draw() % 100 < (make != nullptr ? 98 : 25)) return LLVMFuzzerMutate(data, size, max_size);
  const auto mutate = target == "onnx"    ? opmux::test::MutateOnnx
                      : target == "local" ? opmux::test::MutateLocal
                                          : opmux::test::MutateRequest;
  const std::string made = make != nullptr ? make(draw) : mutate({data, data + size}, draw);
  return made.size() > max_size ? size : made.copy(reinterpret_cast<char*>(data), max_size);
}
