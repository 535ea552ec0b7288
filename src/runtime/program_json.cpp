#include "runtime/program_json.h"

#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/error.h"

namespace castiron {
namespace {

using Json = nlohmann::json;

// The format. Each record lists its fields once, for both writing and reading, which goes in this order.

template <class Record, class Value>
struct Field {
  const char* name;
  Value Record::* member;
};

template <class Record, class Value>
Field(const char*, Value Record::*) -> Field<Record, Value>;

auto fields(const Range& /*record*/) {
  return std::tuple{Field{"lower", &Range::lower}, Field{"upper", &Range::upper}};
}

auto fields(const SizeSymbol& /*record*/) {
  return std::tuple{Field{"name", &SizeSymbol::name}, Field{"range", &SizeSymbol::range},
                    Field{"example", &SizeSymbol::example}};
}

auto fields(const Guard& /*record*/) {
  return std::tuple{Field{"holds", &Guard::holds}, Field{"text", &Guard::text}};
}

auto fields(const TensorSpec& /*record*/) {
  return std::tuple{Field{"name", &TensorSpec::name}, Field{"dtype", &TensorSpec::dtype},
                    Field{"shape", &TensorSpec::shape}};
}

auto fields(const InputSpec& /*record*/) {
  return std::tuple_cat(fields(TensorSpec{}),
                        std::tuple{Field{"written", &InputSpec::written},
                                   Field{"required_strides", &InputSpec::required_strides}});
}

auto fields(const WeightSpec& /*record*/) {
  return std::tuple_cat(fields(TensorSpec{}), std::tuple{Field{"in_state_dict", &WeightSpec::in_state_dict},
                                                         Field{"written", &WeightSpec::written}});
}

auto fields(const Signature& /*record*/) {
  return std::tuple{
      Field{"symbols", &Signature::symbols}, Field{"guards", &Signature::guards},
      Field{"inputs", &Signature::inputs},   Field{"outputs", &Signature::outputs},
      Field{"weights", &Signature::weights}, Field{"call_structure", &Signature::call_structure}};
}

auto fields(const Buffer& /*record*/) {
  return std::tuple{Field{"space", &Buffer::space}, Field{"index", &Buffer::index}};
}

auto fields(const View& /*record*/) {
  return std::tuple{Field{"buffer", &View::buffer}, Field{"dtype", &View::dtype},
                    Field{"offset", &View::offset}, Field{"shape", &View::shape},
                    Field{"strides", &View::strides}};
}

auto fields(const WindowStarts& /*record*/) {
  return std::tuple{Field{"first", &WindowStarts::first}, Field{"last", &WindowStarts::last},
                    Field{"stride", &WindowStarts::stride}};
}

auto fields(const TensorMap& /*record*/) {
  return std::tuple{Field{"view", &TensorMap::view}, Field{"box", &TensorMap::box},
                    Field{"windows", &TensorMap::windows}};
}

auto fields(const Kernel& /*record*/) {
  return std::tuple{Field{"symbol", &Kernel::symbol},
                    Field{"kind", &Kernel::kind},
                    Field{"module", &Kernel::module},
                    Field{"threads", &Kernel::threads},
                    Field{"shared_bytes", &Kernel::shared_bytes},
                    Field{"registers", &Kernel::registers},
                    Field{"spill_bytes", &Kernel::spill_bytes},
                    Field{"waits_for_predecessor", &Kernel::waits_for_predecessor}};
}

auto fields(const KernelStep& /*record*/) {
  return std::tuple{Field{"kernel", &KernelStep::kernel}, Field{"arguments", &KernelStep::arguments},
                    Field{"work_items", &KernelStep::work_items}, Field{"item_cost", &KernelStep::item_cost}};
}

auto fields(const MatmulStep& /*record*/) {
  return std::tuple{Field{"a", &MatmulStep::a}, Field{"b", &MatmulStep::b}, Field{"bias", &MatmulStep::bias},
                    Field{"out", &MatmulStep::out}, Field{"allow_tf32", &MatmulStep::allow_tf32}};
}

auto fields(const Step& /*record*/) {
  return std::tuple{Field{"label", &Step::label}, Field{"action", &Step::action}};
}

auto fields(const Plan& /*record*/) {
  return std::tuple{Field{"condition", &Plan::condition}, Field{"steps", &Plan::steps},
                    Field{"scratch_bytes", &Plan::scratch_bytes}};
}

auto fields(const Target& /*record*/) {
  return std::tuple{Field{"device", &Target::device}, Field{"architecture", &Target::architecture}};
}

auto fields(const Program& /*record*/) {
  return std::tuple{Field{"target", &Program::target},
                    Field{"signature", &Program::signature},
                    Field{"kernels", &Program::kernels},
                    Field{"strided_copy_kernel", &Program::strided_copy_kernel},
                    Field{"weight_bytes", &Program::weight_bytes},
                    Field{"state_bytes", &Program::state_bytes},
                    Field{"placements", &Program::placements},
                    Field{"prepare", &Program::prepare},
                    Field{"plans", &Program::plans}};
}

// The names of an enum's values and of a variant's alternatives, in their order.

auto names(Space /*value*/) {
  return std::array{"input", "output", "weight", "state", "scratch"};
}

auto names(Target::Device /*value*/) {
  return std::array{"cpu", "cuda"};
}

auto names(const Argument& /*value*/) {
  return std::array{"buffer", "size", "tensor_map"};
}

auto names(const decltype(Step::action)& /*value*/) {
  return std::array{"kernel", "matmul"};
}

// Writing and reading, by type.

template <class T>
concept Record = requires(const T& value) { fields(value); };

template <class T, template <class...> class Template>
constexpr bool kIsA = false;
template <template <class...> class Template, class... Arguments>
constexpr bool kIsA<Template<Arguments...>, Template> = true;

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
  Program program;
  try {
    Reader(program.signature.symbols).read(Json::parse(text), program);
  } catch (const Json::exception& error) {
    fail("its program cannot be read ({})", error.what());
  }
  return program;
}

}  // namespace castiron
