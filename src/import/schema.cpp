#include "import/schema.h"

#include <algorithm>

#include "base/error.h"

namespace castiron::aten {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// The first `wanted` that is outside all brackets and quotes.
size_t find_outside(std::string_view text, char wanted) {
  int depth = 0;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char character = text[i];
    if (quote != 0) {
      i += character == '\\' ? 1 : 0;
      quote = character == quote ? '\0' : quote;
    } else if (character == wanted && depth == 0) {
      return i;
    } else if (character == '"' || character == '\'') {
      quote = character;
    } else if (character == '(' || character == '[') {
      ++depth;
    } else if (character == ')' || character == ']') {
      --depth;
    }
  }
  return kNowhere;
}

Schema::Part parse_part(std::string_view text) {
  text = trimmed(text.substr(0, find_outside(text, '=')));
  Schema::Part part;
  if (const size_t space = find_outside(text, ' '); space != kNowhere) {
    part.name = trimmed(text.substr(space));
  }
  if (const size_t opening = text.find('('); opening != kNowhere) {
    const std::string_view annotation = text.substr(opening + 1);
    part.alias_set = annotation.substr(0, annotation.find_first_of("! )"));
  }
  part.written = text.find('!') != kNowhere;
  return part;
}

std::vector<Schema::Part> parse_parts(std::string_view text) {
  std::vector<Schema::Part> parts;
  while (!trimmed(text).empty()) {
    const size_t comma = std::min(find_outside(text, ','), text.size());
    parts.push_back(parse_part(text.substr(0, comma)));
    text.remove_prefix(std::min(comma + 1, text.size()));
  }
  return parts;
}

}  // namespace

Schema parse_schema(std::string_view text) {
  const size_t separator = text.find("::");
  const size_t opening = text.find('(');
  const std::string_view rest = opening != kNowhere ? text.substr(opening + 1) : "";
  const size_t closing = find_outside(rest, ')');
  const size_t arrow = rest.find("->", closing);
  if (separator >= opening || arrow == kNowhere) {
    fail("'{}' is not an operator's schema, such as 'mylib::scale(Tensor x, float factor) -> Tensor'.", text);
  }

  const std::string_view op = trimmed(text.substr(separator + 2, opening - separator - 2));
  std::string_view results = trimmed(rest.substr(arrow + 2));
  if (results.starts_with('(') && results.ends_with(')')) {
    results = results.substr(1, results.size() - 2);
  }
  return {.name = fmt::format("{}.{}{}", trimmed(text.substr(0, separator)), op,
                              op.find('.') == kNowhere ? ".default" : ""),
          .arguments = parse_parts(rest.substr(0, closing)),
          .results = parse_parts(results)};
}

}  // namespace castiron::aten
