// No exception and no null pointer gets past the C interface.
#pragma once

#include <castiron/castiron.h>

#include <functional>
#include <span>

#include "base/error.h"

namespace castiron::c_api {

/// Runs `work`, and turns what it throws into a status and castiron_last_error's text.
castiron_status guarded(const std::function<void()>& work) noexcept;

template <class T>
T* required(T* pointer) {
  if (pointer == nullptr) {
    fail("a pointer that was passed to Castiron's C interface is null.");
  }
  return pointer;
}

template <class T>
std::span<T> array_of(T* first, size_t count) {
  return {count == 0 ? first : required(first), count};
}

}  // namespace castiron::c_api
