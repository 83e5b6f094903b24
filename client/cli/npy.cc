#include "client/cli/npy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "opmux/request.h"

namespace opmux::cli {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";

// By v1::Dtype. NumPy has no bf16.
constexpr std::array<absl::string_view, v1::Dtype_ARRAYSIZE> kCodes = {
    "", "f4", "f8", "f2", "", "i1", "i2", "i4", "i8", "u1", "b1"};

absl::Status Damaged(absl::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat("it is damaged: ", what));
}

absl::Status InFile(const std::string& path, const absl::Status& status) {
  return {status.code(), absl::StrCat(path, ": ", status.message())};
}

// What follows the key in the header, which is a Python dict.
absl::string_view After(absl::string_view header, absl::string_view key) {
  const size_t at = header.find(':', header.find(key));
  if (at == absl::string_view::npos) return "";
  return absl::StripLeadingAsciiWhitespace(header.substr(at + 1));
}

absl::StatusOr<std::vector<int64_t>> ParseShape(absl::string_view text) {
  if (!absl::ConsumePrefix(&text, "(")) return Damaged("its header has no shape");
  std::vector<int64_t> shape;
  for (const absl::string_view size :
       absl::StrSplit(text.substr(0, text.find(')')), ',', absl::SkipWhitespace())) {
    // Python 2 wrote sizes as "3L".
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"), &shape.emplace_back()) ||
        shape.back() < 0) {
      return Damaged("its shape is not a list of sizes");
    }
  }
  return shape;
}

std::string ToRowMajor(absl::string_view data, const std::vector<int64_t>& shape, size_t width) {
  std::vector<size_t> strides = {width};
  for (const int64_t size : shape) strides.push_back(strides.back() * size);
  std::vector<int64_t> index(shape.size());
  std::string result;
  result.reserve(data.size());
  for (size_t offset = 0; result.size() < data.size();) {
    result.append(&data[offset], width);
    for (size_t dim = shape.size(); dim-- > 0;) {
      offset += strides[dim];
      if (++index[dim] < shape[dim]) break;
      offset -= strides[dim + 1];
      index[dim] = 0;
    }
  }
  return result;
}

}  // namespace

absl::StatusOr<v1::Tensor> ParseNpy(absl::string_view bytes) {
  if (absl::StartsWith(bytes, "PK")) {
    return absl::InvalidArgumentError("it is a zip archive such as .npz; save with numpy.save");
  }
  if (!absl::ConsumePrefix(&bytes, kMagic) || bytes.size() < 6) {
    return absl::InvalidArgumentError("it is not a .npy file; save with numpy.save");
  }
  if (bytes[0] < 1 || bytes[0] > 3) return Damaged("its format version is not 1, 2 or 3");
  const size_t length_bytes = bytes[0] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &bytes[2], length_bytes);
  bytes.remove_prefix(2 + length_bytes);
  if (length > bytes.size()) return Damaged("it ends inside its header");
  const absl::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);

  const absl::string_view type = After(header, "descr");  // '<f4'
  if (absl::StartsWith(type, "[")) {
    return absl::InvalidArgumentError("it is a structured array; save each field by itself");
  }
  const absl::string_view code = type.size() > 4 && type[4] == type[0] ? type.substr(2, 2) : "?";
  const auto* known = std::ranges::find(kCodes, code);
  if (known == kCodes.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("opmux lacks its dtype ", type.substr(0, std::min<size_t>(type.find(','), 32)),
                     "; convert it with astype to float16, 32 or 64, int8 to 64, uint8 or bool"));
  }
  const auto dtype = static_cast<v1::Dtype>(known - kCodes.begin());
  const absl::StatusOr<std::vector<int64_t>> shape = ParseShape(After(header, "shape"));
  if (!shape.ok()) return shape.status();
  const size_t width = DtypeSize(dtype);
  size_t expected = width;
  for (const int64_t size : *shape) {
    if (__builtin_mul_overflow(expected, size, &expected)) return Damaged("its shape is too large");
  }
  if (bytes.size() != expected) {
    return Damaged(absl::StrCat("shape [", absl::StrJoin(*shape, ","), "] takes ", expected,
                                " bytes, but it holds ", bytes.size()));
  }
  std::string data = absl::StartsWith(After(header, "fortran_order"), "True")
                         ? ToRowMajor(bytes, *shape, width)
                         : std::string(bytes);
  for (size_t at = 0; type[1] == '>' && at < data.size(); at += width) {
    std::reverse(&data[at], &data[at] + width);
  }
  return MakeRawTensor(dtype, *shape, std::move(data));
}

absl::StatusOr<std::string> FormatNpy(const v1::Tensor& tensor) {
  if (!v1::Dtype_IsValid(tensor.dtype()) || kCodes[tensor.dtype()].empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("NumPy has no dtype ", DtypeName(tensor.dtype()), "; cast to f32"));
  }
  std::string header = absl::StrCat("{'descr': '", DtypeSize(tensor.dtype()) == 1 ? "|" : "<",
                                    kCodes[tensor.dtype()], "', 'fortran_order': False, 'shape': (",
                                    absl::StrJoin(tensor.shape(), ", "),
                                    tensor.shape_size() == 1 ? "," : "", "), }");
  header.append(63 - (kMagic.size() + 4 + header.size()) % 64, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(header.size()),
                                          static_cast<char>(header.size() >> 8)};
  return absl::StrCat(kMagic, version_and_length, header, tensor.data());
}

absl::StatusOr<v1::Tensor> ReadNpy(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::ostringstream bytes;
  file.peek();
  if (file.fail()) return InFile(path, absl::NotFoundError(std::strerror(errno)));
  bytes << file.rdbuf();
  const std::string_view view = bytes.view();
  absl::StatusOr<v1::Tensor> tensor = ParseNpy({view.data(), view.size()});
  if (!tensor.ok()) return InFile(path, tensor.status());
  return tensor;
}

absl::Status WriteNpy(const std::string& path, const v1::Tensor& tensor) {
  const absl::StatusOr<std::string> bytes = FormatNpy(tensor);
  if (!bytes.ok()) return InFile(path, bytes.status());
  std::ofstream file(path, std::ios::binary);
  file << *bytes << std::flush;
  return file ? absl::OkStatus() : InFile(path, absl::UnknownError(std::strerror(errno)));
}

}  // namespace opmux::cli
