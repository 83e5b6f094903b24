// Keeps a file of the repository equal to what a test generates. `./dev docs` rewrites them.
#pragma once

#include <gtest/gtest.h>

#include "tests/support/temp_dir.h"

namespace opmux::test {

inline void ExpectFileIsCurrent(const std::string& name, const std::string& text) {
  const std::filesystem::path path = std::filesystem::path(OPMUX_SOURCE_DIR) / name;
  if (std::getenv("OPMUX_WRITE_DOCS") != nullptr) std::ofstream(path) << text;
  EXPECT_TRUE(ReadFile(path) == text) << name << " is stale; run ./dev docs";
}

}  // namespace opmux::test
