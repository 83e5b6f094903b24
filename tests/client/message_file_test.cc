// Messages in files, as people write and save them.
#include "proto/message_file.h"

#include <sstream>

#include "opmux/v1/opmux.pb.h"
#include "tests/support/expect.h"

namespace opmux::test {
namespace {

TEST(MessageFile, NamesThePlaceAndTheWayOut) {
  struct Case {
    const char* text;
    const char* place;
    const char* advice;
  };
  for (const auto& [text, place, advice] : std::vector<Case>{
           {"{\"name\": \"x\",\n // Why.\n \"shape\": []}", "line 2, column 2", "[at: // Why.]"},
           {"```json\n{}\n```", "line 1, column 1", "[at: ```json]"},
           {R"({"floats": [1, NaN]})", "line 1, column 16", "in quotes"},
           {R"({"name": "x", "dtype": "f32"})", "line 1, column 15", "like \"DTYPE_F32\""},
           {"{\"shape\": [],\n\"name\": \"caf\xE9\"}", "line 2, column 1", "UTF-8"}}) {
    v1::Tensor tensor;
    std::istringstream file(text);
    const absl::Status status = ReadMessage(file, MessageFormat::kJson, tensor);
    EXPECT_TRUE(IsInvalid(status, place));
    EXPECT_TRUE(IsInvalid(status, advice));
  }
}

TEST(MessageFile, ACommentEndsAtAnyLineEnd) {
  for (const std::string end : {"\n", "\r\n", "\r"}) {
    v1::Tensor tensor;
    std::istringstream file("name: 'x' # Why." + end + "shape: 3" + end);
    ASSERT_TRUE(IsOk(ReadMessage(file, MessageFormat::kText, tensor)));
    EXPECT_THAT(tensor.shape(), testing::ElementsAre(3));
  }
}

}  // namespace
}  // namespace opmux::test
