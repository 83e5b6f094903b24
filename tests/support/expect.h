// Assertions that tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"

namespace opmux::test {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <class T>
const absl::Status& StatusOf(const absl::StatusOr<T>& value) {
  return value.status();
}

template <class T>
testing::AssertionResult IsOk(const T& value) {
  if (StatusOf(value).ok()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << StatusOf(value);
}

template <class T>
testing::AssertionResult Fails(const T& value, absl::StatusCode code, absl::string_view text = "") {
  const absl::Status& status = StatusOf(value);
  if (status.code() == code && absl::StrContains(status.message(), text)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "got " << status << "; wanted " << code << ": " << text;
}

template <class T>
testing::AssertionResult IsInvalid(const T& value, absl::string_view text) {
  return Fails(value, absl::StatusCode::kInvalidArgument, text);
}

}  // namespace opmux::test
