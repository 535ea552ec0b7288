#include "base/error.h"

namespace castiron {

void internal_error(std::string_view what, const char* file, int line) {
  fail("internal error at {}:{}: {}. This is a bug in Castiron; please report it.", file, line, what);
}

}  // namespace castiron
