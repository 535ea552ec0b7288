#include "runtime/program_json.h"

#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/error.h"
#include "base/limits.h"
#include "runtime/program_fields.h"

namespace castiron {
namespace {

using namespace format;
using Json = nlohmann::json;

template <class T>
Json write(const T& value) {
  if constexpr (std::is_same_v<T, Expr>) {
    return value.constant() ? Json(value.offset()) : Json(to_string(value));
  } else if constexpr (std::is_same_v<T, DType>) {
    return name_of(value);
  } else if constexpr (std::is_enum_v<T>) {
    return names(value).at(static_cast<size_t>(value));
  } else if constexpr (kIsA<T, std::optional>) {
    return value ? write(*value) : Json();
  } else if constexpr (kIsA<T, std::variant>) {
    return {
        {names(value).at(value.index()), std::visit([](const auto& held) { return write(held); }, value)}};
  } else if constexpr (kIsA<T, std::vector>) {
    Json array = Json::array();
    for (const auto& element : value) {
      array.push_back(write(element));
    }
    return array;
  } else if constexpr (Record<T>) {
    Json object;
    std::apply([&](auto... field) { ((object[field.name] = write(value.*field.member)), ...); },
               fields(value));
    return object;
  } else {
    return value;
  }
}

class Reader {
 public:
  /// `symbols` is filled before any expression that needs it is read.
  explicit Reader(const std::vector<SizeSymbol>& symbols) : symbols_(symbols) {}

  template <class T>
  void read(const Json& json, T& value) const {
    if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(position(names(value), json.get<std::string>()));
    } else if constexpr (Record<T>) {
      std::apply([&](auto... field) { (read(json.at(field.name), value.*field.member), ...); },
                 fields(value));
    } else {
      json.get_to(value);
    }
  }

  template <class T>
  void read(const Json& json, std::vector<T>& values) const {
    for (const Json& element : json.get_ref<const Json::array_t&>()) {
      read(element, values.emplace_back());
    }
  }

  template <class T>
  void read(const Json& json, std::optional<T>& value) const {
    if (!json.is_null()) {
      read(json, value.emplace());
    }
  }

  template <class... Alternatives>
  void read(const Json& json, std::variant<Alternatives...>& value) const {
    const std::array<std::variant<Alternatives...>, sizeof...(Alternatives)> blanks{Alternatives{}...};
    for (const auto& [name, content] : json.get_ref<const Json::object_t&>()) {
      value = blanks.at(position(names(value), name));
      std::visit([this, &held = content](auto& alternative) { this->read(held, alternative); }, value);
    }
  }

  void read(const Json& json, Expr& value) const {
    value = json.is_string() ? parse_expr(json.get<std::string>(), [this](auto name) { return symbol(name); })
                             : Expr(json.get<int64_t>());
  }

  static void read(const Json& json, DType& value) {
    const std::optional<DType> dtype = dtype_named(json.get<std::string>());
    if (!dtype) {
      fail("'{}' is not a dtype", json.get<std::string>());
    }
    value = *dtype;
  }

 private:
  static size_t position(std::span<const char* const> choices, std::string_view name) {
    const auto found = std::ranges::find(choices, name);
    if (found == choices.end()) {
      fail("'{}' has no meaning in a program", name);
    }
    return found - choices.begin();
  }

  Expr symbol(std::string_view name) const {
    size_t id = symbols_.size();
    if (name.starts_with('s')) {
      std::from_chars(name.data() + 1, name.data() + name.size(), id);
    }
    if (id >= symbols_.size()) {
      fail("'{}' is not one of the program's sizes", name);
    }
    return Expr::size(static_cast<int>(id), symbols_[id].range);
  }

  const std::vector<SizeSymbol>& symbols_;
};

}  // namespace

std::string program_to_json(const Program& program) {
  // Labels are the user's text, and need not be UTF-8.
  return write(program).dump(-1, ' ', false, Json::error_handler_t::replace);
}

Program program_from_json(std::string_view text) {
  check_json_limits(text);
  Program program;
  try {
    Reader(program.signature.symbols).read(Json::parse(text), program);
  } catch (const Json::exception& error) {
    fail("its program cannot be read ({})", error.what());
  }
  return program;
}

}  // namespace castiron
