#include "runtime/c_api/guard.h"

#include <exception>
#include <string>

namespace castiron::c_api {
namespace {

thread_local std::string last_error;

}  // namespace

castiron_status guarded(const std::function<void()>& work) noexcept {
  try {
    work();
    return CASTIRON_OK;
  } catch (const std::exception& error) {
    last_error = error.what();
  } catch (...) {
    last_error = "a callback threw something that is not a std::exception.";
  }
  return CASTIRON_ERROR;
}

}  // namespace castiron::c_api

int castiron_api_version() {
  return CASTIRON_API_VERSION;
}

const char* castiron_last_error() {
  return castiron::c_api::last_error.c_str();
}
