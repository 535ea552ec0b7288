// The C interface's host functions.
#include <castiron/host_call.h>

#include <string>
#include <vector>

#include "runtime/c_api/guard.h"

using namespace castiron;
using namespace castiron::c_api;

struct castiron_host_call {
  const HostCall& call;
  std::vector<HostValue> results;
};

namespace {

template <class T>
const T* argument_if(const castiron_host_call* call, const char* name) {
  return std::get_if<T>(&required(call)->call[required(name)].value);
}

template <class T>
const T& argument(const castiron_host_call* call, const char* name, std::string_view kind) {
  const T* value = argument_if<T>(call, name);
  if (value == nullptr) {
    fail("the host call's argument '{}' is not {}.", name, kind);
  }
  return *value;
}

int64_t integer_argument(const castiron_host_call* call, const char* name, std::string_view kind) {
  const bool* flag = argument_if<bool>(call, name);
  return flag != nullptr ? static_cast<int64_t>(*flag) : argument<int64_t>(call, name, kind);
}

}  // namespace

castiron_status castiron_register_host_function(const char* name, castiron_host_function function,
                                                void* user) {
  return guarded([&] {
    required(function);
    const std::string operator_name = required(name);
    register_host_function(operator_name, [=](const HostCall& call) {
      castiron_host_call handle{call, {}};
      if (function(user, &handle) != CASTIRON_OK) {
        fail("the host function for {} failed.", operator_name);
      }
      return handle.results;
    });
  });
}

castiron_status castiron_host_tensor(const castiron_host_call* call, const char* name, DLTensor* value) {
  return guarded([&] { *required(value) = argument<Tensor>(call, name, "a tensor"); });
}

castiron_status castiron_host_integer(const castiron_host_call* call, const char* name, int64_t* value) {
  return guarded([&] { *required(value) = integer_argument(call, name, "an integer or a bool"); });
}

castiron_status castiron_host_float(const castiron_host_call* call, const char* name, double* value) {
  return guarded([&] {
    const auto* number = argument_if<double>(call, name);
    *required(value) =
        number != nullptr ? *number : static_cast<double>(integer_argument(call, name, "a real number"));
  });
}

castiron_status castiron_host_stream(const castiron_host_call* call, void** stream) {
  return guarded([&] { *required(stream) = required(call)->call.stream; });
}

castiron_status castiron_host_add_result(castiron_host_call* call, DLDataType dtype, const int64_t* shape,
                                         int32_t ndim, void** data) {
  return guarded([&] {
    if (ndim < 0) {
      fail("a result cannot have {} axes.", ndim);
    }
    const Tensor result = required(call)->call.allocate(dtype, array_of(shape, ndim));
    *required(data) = result.data();
    call->results.push_back({result});
  });
}
