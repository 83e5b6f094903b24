#include "client/cli/literal.h"

#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace opmux::cli {
namespace {

bool IsFloat(v1::Dtype dtype) { return dtype >= v1::DTYPE_F32 && dtype <= v1::DTYPE_BF16; }

class ListParser {
 public:
  ListParser(absl::string_view text, v1::Dtype dtype) : rest_(text) { tensor_.set_dtype(dtype); }

  absl::StatusOr<v1::Tensor> Parse() && {
    if (Item(0) && !rest_.empty()) Fail(absl::StrCat("\"", rest_, "\" is left over"));
    if (!error_.empty()) return absl::InvalidArgumentError(error_);
    return std::move(tensor_);
  }

 private:
  static constexpr int kDeepest = 32;

  bool Fail(std::string why) {
    error_ = std::move(why);
    return false;
  }

  bool Take(absl::string_view token) {
    const bool found = absl::ConsumePrefix(&rest_, token);
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return found;
  }

  bool Item(int depth) {
    const bool list = Take("[");
    const bool fits = list ? rank_ < 0 || depth < rank_ : depth >= tensor_.shape_size();
    if (!fits || depth > kDeepest) return Fail("its lists are nested unevenly");
    if (!list) {
      rank_ = depth;
      return Number();
    }
    if (depth == tensor_.shape_size()) tensor_.add_shape(-1);
    int64_t count = 0;
    for (; !Take("]"); ++count) {
      if (rest_.empty()) return Fail("a ] is missing");
      if (!Item(depth + 1)) return false;
      if (!Take(",") && !rest_.empty() && rest_[0] != ']') return Fail("a comma is missing");
    }
    if (tensor_.shape(depth) < 0) tensor_.set_shape(depth, count);
    return tensor_.shape(depth) == count || Fail("its rows differ in length");
  }

  bool Number() {
    const absl::string_view word = rest_.substr(0, rest_.find_first_of(",[] \t\n"));
    Take(word);
    double real = 0;
    int64_t integer = 0;
    bool flag = false;
    if (IsFloat(tensor_.dtype()) && absl::SimpleAtod(word, &real)) {
      tensor_.add_floats(real);
    } else if (absl::SimpleAtoi(word, &integer)) {
      tensor_.add_ints(integer);
    } else if (tensor_.dtype() == v1::DTYPE_BOOL && absl::SimpleAtob(word, &flag)) {
      tensor_.add_ints(flag ? 1 : 0);
    } else {
      return Fail(
          absl::StrCat("\"", word, "\" is not a number of dtype ", DtypeName(tensor_.dtype())));
    }
    return true;
  }

  absl::string_view rest_;
  v1::Tensor tensor_;
  int rank_ = -1;
  std::string error_;
};

std::string FormatElement(const v1::Tensor& tensor, int index) {
  if (tensor.dtype() == v1::DTYPE_BOOL) return tensor.ints(index) != 0 ? "true" : "false";
  if (!IsFloat(tensor.dtype())) return absl::StrCat(tensor.ints(index));
  const double value = tensor.floats(index);
  if (std::isnan(value)) return "nan";
  if (DtypeSize(tensor.dtype()) == 2) return absl::StrFormat("%.5g", value);
  std::array<char, 32> text;  // The shortest that reads back the same.
  char* end = tensor.dtype() == v1::DTYPE_F32
                  ? std::to_chars(text.begin(), text.end(), static_cast<float>(value)).ptr
                  : std::to_chars(text.begin(), text.end(), value).ptr;
  return {text.begin(), end};
}

// `prefix` is the row-major index over the dimensions before `dim`.
void AppendList(const v1::Tensor& tensor, int dim, int64_t prefix, bool shorten, std::string& out) {
  if (dim == tensor.shape_size()) {
    out += FormatElement(tensor, static_cast<int>(prefix));
    return;
  }
  constexpr int64_t kEdge = 3;
  const int64_t size = tensor.shape(dim);
  const std::string separator =
      dim + 1 == tensor.shape_size() ? ", " : ",\n" + std::string(dim + 1, ' ');
  out += '[';
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) out += separator;
    if (shorten && i == kEdge && size > 2 * kEdge) {
      absl::StrAppend(&out, "...", separator);
      i = size - kEdge;
    }
    AppendList(tensor, dim + 1, prefix * size + i, shorten, out);
  }
  out += ']';
}

}  // namespace

absl::StatusOr<v1::Tensor> ParseTensor(absl::string_view text, v1::Dtype dtype) {
  if (const size_t colon = text.find(':'); colon != absl::string_view::npos) {
    const std::optional<v1::Dtype> named = DtypeFromName(std::string(text.substr(0, colon)));
    if (!named) {
      return absl::InvalidArgumentError(
          absl::StrCat("\"", text.substr(0, colon), "\" is not a dtype such as f32 or i64"));
    }
    dtype = *named;
    text.remove_prefix(colon + 1);
  }
  text = absl::StripAsciiWhitespace(text);
  const bool bare_list = !absl::StartsWith(text, "[") && absl::StrContains(text, ',');
  return ListParser(bare_list ? absl::StrCat("[", text, "]") : text, dtype).Parse();
}

OpAttr ParseAttr(absl::string_view text) {
  if (absl::EqualsIgnoreCase(text, "true")) return true;
  if (absl::EqualsIgnoreCase(text, "false")) return false;
  const absl::StatusOr<v1::Tensor> numbers = ParseTensor(text, v1::DTYPE_F64);
  if (!numbers.ok() || numbers->dtype() != v1::DTYPE_F64 || numbers->shape_size() > 1) {
    return std::string(text);
  }
  if (numbers->shape().empty()) return numbers->floats(0);
  google::protobuf::Value value;
  google::protobuf::ListValue& list = *value.mutable_list_value();
  for (const double number : numbers->floats()) list.add_values()->set_number_value(number);
  return value;
}

std::string FormatTensor(const v1::Tensor& tensor) {
  double entries = 1;
  for (const int64_t size : tensor.shape())
    entries *= static_cast<double>(std::max<int64_t>(size, 1));
  std::string text;
  AppendList(tensor, 0, 0, entries > 1000, text);
  return text;
}

}  // namespace opmux::cli
