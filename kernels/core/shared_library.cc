#include "kernels/core/shared_library.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"

namespace opmux {

absl::StatusOr<SharedLibrary> SharedLibrary::Open(absl::Span<const std::string> files) {
  absl::Status first_error;
  for (const std::string& file : files) {
    if (void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) {
      return SharedLibrary(file, handle);
    }
    first_error.Update(absl::NotFoundError(dlerror()));
  }
  return first_error;
}

void* SharedLibrary::Find(const char* symbol) {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) {
    status_.Update(absl::NotFoundError(absl::StrCat(file_, " has no symbol ", symbol)));
  }
  return address;
}

}  // namespace opmux
