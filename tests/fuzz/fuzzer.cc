// libFuzzer's entry points. FUZZ=npy chooses the .npy reader, and otherwise it is requests.
#include <google/protobuf/stubs/logging.h>

#include <cstdlib>

#include "tests/fuzz/targets.h"

namespace {

const bool fuzz_npy = std::getenv("FUZZ") != nullptr && std::getenv("FUZZ") == std::string("npy");

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  google::protobuf::SetLogHandler(nullptr);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes(data, data + size);
  fuzz_npy ? opmux::test::TryNpy(bytes) : opmux::test::TryRequest(bytes);
  return 0;
}

// Sometimes blindly, and otherwise in a way that keeps the input sound.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  opmux::test::Draw draw(seed);
  if (draw() % 100 < (fuzz_npy ? 98 : 25)) return LLVMFuzzerMutate(data, size, max_size);
  const std::string made = fuzz_npy ? opmux::test::SoundNpy(draw)
                                    : opmux::test::MutateRequest({data, data + size}, draw);
  return made.size() > max_size ? size : made.copy(reinterpret_cast<char*>(data), max_size);
}
