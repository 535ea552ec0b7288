#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace castiron {

/// A library opened with dlopen, and closed with the last copy of this handle.
class SharedLibrary {
 public:
  /// A bare name is searched for along libcastiron's run path. `remedy` ends the message if it does not open.
  SharedLibrary(const std::string& name, std::string_view remedy);

  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::shared_ptr<void> handle_;
};

}  // namespace castiron
