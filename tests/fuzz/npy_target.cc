#include <cstdlib>

#include "client/cli/npy.h"
#include "opmux/request.h"
#include "tests/fuzz/targets.h"

namespace opmux::test {

bool TryNpy(const std::string& bytes) {
  const absl::StatusOr<v1::Tensor> tensor = cli::ParseNpy(bytes);
  if (!tensor.ok()) return false;
  size_t size = DtypeSize(tensor->dtype());
  for (const int64_t each : tensor->shape()) size *= each;
  const v1::Tensor again = cli::ParseNpy(cli::FormatNpy(*tensor).value()).value();
  if (size != tensor->data().size() || again.SerializeAsString() != tensor->SerializeAsString()) {
    std::abort();
  }
  return true;
}

std::string SoundNpy(Draw& draw) {
  std::vector<int64_t> shape(draw() % 4);
  size_t elements = 1;
  for (int64_t& size : shape) elements *= size = static_cast<int64_t>(draw() % 4);
  const auto dtype = static_cast<v1::Dtype>(v1::DTYPE_I8 + draw() % 6);
  const std::string data(elements * DtypeSize(dtype), '\1');
  std::string file = cli::FormatNpy(MakeRawTensor(dtype, shape, data)).value();
  if (draw() % 2 == 0) file.replace(file.find("False"), 5, "True ");
  if (draw() % 2 == 0) file[file.find_first_of("<|", 10)] = '>';
  return file;
}

}  // namespace opmux::test
