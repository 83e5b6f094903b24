// .npy files and typed tensors.
#include "client/cli/literal.h"
#include "client/cli/npy.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

using testing::ElementsAre;

std::string Npy(const std::string& header, const std::string& data, char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return std::string("\x93NUMPY") + version + '\0' + length + header + data;
}

std::string Header(const std::string& type, const std::string& shape, bool fortran = false) {
  return "{'descr': '" + type + "', 'fortran_order': " + (fortran ? "True" : "False") +
         ", 'shape': " + shape + ", }\n";
}

TEST(Npy, ReadsEveryVersionByteOrderAndLayout) {
  for (const char version : {'\1', '\2', '\3'}) {
    const v1::Tensor tensor = cli::ParseNpy(Npy(Header(">i2", "()"), {1, 2}, version)).value();
    EXPECT_THAT(tensor.shape(), ElementsAre());
    EXPECT_THAT(*ValuesOf<int16_t>(tensor), ElementsAre(0x0102));
  }
  const v1::Tensor fortran =
      cli::ParseNpy(Npy(Header("|u1", "(2, 1, 3)", true), {1, 4, 2, 5, 3, 6})).value();
  EXPECT_THAT(*ValuesOf<uint8_t>(fortran), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(cli::ParseNpy(Npy(Header("<f8", "(0, 3)", true), ""))->shape(), ElementsAre(0, 3));
}

TEST(Npy, WritesAsNumPyDoes) {
  const std::string bytes = *cli::FormatNpy(MakeTensor<uint8_t>({7, 8}));
  std::string header = "{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }";
  header.resize(117, ' ');
  EXPECT_EQ(bytes, Npy(header + "\n", {7, 8}));
  EXPECT_TRUE(IsInvalid(cli::FormatNpy(MakeRawTensor(v1::DTYPE_BF16, {0}, "")), "cast to f32"));
}

TEST(Npy, NamesWhatIsWrong) {
  EXPECT_TRUE(IsInvalid(cli::ParseNpy("1,2,3\n"), "not a .npy file"));
  EXPECT_TRUE(IsInvalid(cli::ParseNpy("PK\3\4"), ".npz"));
  EXPECT_TRUE(IsInvalid(cli::ParseNpy(Npy(Header("<c16", "(1,)"), "")), "'<c16'"));
  EXPECT_TRUE(IsInvalid(cli::ParseNpy(Npy(Header("<f4", "(2,)"), "1234567")), "takes 8 bytes"));
  EXPECT_TRUE(IsInvalid(cli::ParseNpy(Npy(Header("<f4", "(-2,)"), "")), "shape"));
  EXPECT_TRUE(
      IsInvalid(cli::ParseNpy(Npy(Header("<f4", "(4294967296, 4294967296)"), "")), "too large"));
  const std::string whole = Npy(Header("<f4", "(1,)"), "1234");
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_FALSE(cli::ParseNpy(whole.substr(0, size)).ok());
}

TEST(Literal, ReadsAndPrints) {
  const auto echo = [](const char* text) {
    const absl::StatusOr<v1::Tensor> tensor = cli::ParseTensor(text, v1::DTYPE_F32);
    return tensor.ok() ? cli::FormatTensor(*tensor) : std::string(tensor.status().message());
  };
  EXPECT_EQ(echo("0.1"), "0.1");
  EXPECT_EQ(echo("-1, 2e3,-inf,nan"), "[-1, 2000, -inf, nan]");
  EXPECT_EQ(echo("7,"), "[7]");
  EXPECT_EQ(echo(" [ [1, 2] , [3,4], ] "), "[[1, 2],\n [3, 4]]");
  EXPECT_EQ(echo("[[],[]]"), "[[],\n []]");
  EXPECT_EQ(echo("i64:9007199254740993"), "9007199254740993");
  EXPECT_EQ(echo("bool:true,0"), "[true, false]");
  EXPECT_EQ(echo("[[1],[2,3]]"), "its rows differ in length");
  EXPECT_EQ(echo("[1,[2]]"), "its lists are nested unevenly");
  EXPECT_EQ(echo("[[1],2]"), "its lists are nested unevenly");
  EXPECT_EQ(echo("[1 2]"), "a comma is missing");
  EXPECT_EQ(echo("[1"), "a ] is missing");
  EXPECT_EQ(echo("i32:1.5"), "\"1.5\" is not a number of dtype i32");
  EXPECT_EQ(echo("1,,2"), "\"\" is not a number of dtype f32");
}

TEST(Literal, AttributesTakeTheTypeThatTheyLookLike) {
  EXPECT_TRUE(cli::ParseAttr("True").value().bool_value());
  EXPECT_EQ(cli::ParseAttr("-1").value().number_value(), -1);
  EXPECT_EQ(cli::ParseAttr("0,2").value().list_value().values_size(), 2);
  EXPECT_TRUE(cli::ParseAttr("[]").value().has_list_value());
  EXPECT_EQ(cli::ParseAttr("bf16").value().string_value(), "bf16");
}

}  // namespace
}  // namespace opmux::test
