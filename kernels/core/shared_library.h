// A library that is loaded at run time. It stays loaded until the process ends, because its threads
// and the functions that it handed out may outlive any owner.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace opmux {

class SharedLibrary {
 public:
  // The first of these that loads.
  static absl::StatusOr<SharedLibrary> Open(absl::Span<const std::string> files);

  // A missing symbol leaves null, and is reported by status().
  template <class Function>
  void Bind(const char* symbol, Function*& function) {
    function = reinterpret_cast<Function*>(Find(symbol));
  }
  const absl::Status& status() const { return status_; }

 private:
  SharedLibrary(std::string file, void* handle) : file_(std::move(file)), handle_(handle) {}

  void* Find(const char* symbol);

  std::string file_;
  void* handle_;
  absl::Status status_;
};

}  // namespace opmux
