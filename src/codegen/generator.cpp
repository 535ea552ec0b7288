#include "codegen/generator.h"

#include <algorithm>

#include "base/error.h"

namespace castiron {
namespace {

// Generators write flush-left lines; this makes the result fit to read.
std::string indented(std::string_view text) {
  std::string result;
  int64_t depth = 0;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    text.remove_prefix(line.size());
    result.append(2 * (depth - (line.starts_with('}') ? 1 : 0)), ' ').append(line);
    depth += std::ranges::count(line, '{') - std::ranges::count(line, '}');
  }
  return result;
}

}  // namespace

std::string KernelSource::named_text() const {
  return fmt::format("#define KERNEL {}\n{}#undef KERNEL\n", kernel.symbol, indented(text));
}

}  // namespace castiron
