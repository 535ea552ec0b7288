#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace castiron {

SharedLibrary::SharedLibrary(const std::string& name, std::string_view remedy) {
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    fail("cannot load {} ({}). {}", name, dlerror(), remedy);
  }
  handle_.reset(handle, dlclose);
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_.get(), name);
  if (address == nullptr) {
    fail("cannot find the function {}: {}", name, dlerror());
  }
  return address;
}

}  // namespace castiron
