#include "proto/plain_text.h"

#include <gtest/gtest.h>

namespace opmux::test {
namespace {

TEST(PlainText, KeepsVisibleCharactersAndEscapesAllElse) {
  EXPECT_EQ(PlainText("a \"é\" 张 😀 \\"), "a \"é\" 张 😀 \\");
  EXPECT_EQ(PlainText("\x1b[2J\r\n\x7f"), R"(\x1b[2J\r\n\x7f)");
  EXPECT_EQ(PlainText("\xc2\x9b \xe2\x80\xa8"), R"(\xc2\x9b \xe2\x80\xa8)");
  // Cut short, too long a form, half of a pair, and beyond Unicode.
  EXPECT_EQ(PlainText("\xe5\xbc \xe0\x80\x9b \xed\xa0\x80 \xf4\x90\x80\x80 \xc3"),
            R"(\xe5\xbc \xe0\x80\x9b \xed\xa0\x80 \xf4\x90\x80\x80 \xc3)");
}

}  // namespace
}  // namespace opmux::test
