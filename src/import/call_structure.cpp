#include "import/call_structure.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/limits.h"
#include "base/overloaded.h"

namespace castiron::exported {
namespace {

using Json = nlohmann::json;
using Keys = std::vector<std::string>;

constexpr size_t kDeepestPath = 64;

Json float_json(double value) {
  if (std::isnan(value)) {
    return "NaN";
  }
  if (std::isinf(value)) {
    return value > 0 ? "Infinity" : "-Infinity";
  }
  return value;
}

Json constant_json(const Argument& argument, std::string_view role) {
  return std::visit(
      Overloaded{
          [](Argument::None) { return Json{{"as_none", true}}; },
          [](bool value) { return Json{{"as_bool", value}}; },
          [](int64_t value) { return Json{{"as_int", value}}; },
          [](double value) { return Json{{"as_float", float_json(value)}}; },
          [](const std::string& value) { return Json{{"as_string", value}}; },
          [&](const auto&) -> Json { fail("an {} is neither a tensor nor a Python constant", role); },
      },
      argument.value);
}

void append_leaf(Json& leaves, const Argument& argument, const std::string& name, std::string_view role) {
  const auto* reference = argument.as<Reference>();
  if (reference != nullptr) {
    const auto position =
        std::ranges::count_if(leaves, [](const Json& leaf) { return !leaf.contains("constant"); });
    leaves.push_back(
        {{reference->kind == Reference::Kind::Tensor ? "tensor" : "number", position}, {"name", name}});
  } else {
    leaves.push_back({{"constant", constant_json(argument, role)}, {"name", name}});
  }
}

/// What a pytree node calls its children: keys, field names, or else positions.
Keys keys_of(const Json& node, const Program& program) {
  const size_t count = node.at("children_spec").size();
  const std::string context = node.at("context").is_string() ? node.at("context").get<std::string>() : "";
  if (const auto fields = program.namedtuple_fields.find(context);
      fields != program.namedtuple_fields.end() && fields->second.size() == count) {
    return fields->second;
  }
  check_json_limits(context);
  const Json parsed = Json::parse(context, nullptr, /*allow_exceptions=*/false);
  // A dict lists its keys. A dataclass lists two groups: the fields that are children, then those that are
  // None.
  const Json& names = parsed.is_array() && !parsed.empty() && parsed[0].is_array() ? parsed[0] : parsed;
  const bool named = names.is_array() && names.size() == count;
  Keys keys;
  for (size_t i = 0; i < count; ++i) {
    if (named && names[i].is_primitive()) {
      keys.push_back(names[i].is_string() ? names[i].get<std::string>() : names[i].dump());
    } else {
      keys.push_back(std::to_string(i));
    }
  }
  return keys;
}

void collect_leaves(const Json& node, const Keys& path, const Program& program, std::vector<Keys>& leaves) {
  if (path.size() > kDeepestPath) {
    fail("the program's arguments are nested more than {} deep", kDeepestPath);
  }
  if (node.at("type").is_null()) {
    leaves.push_back(path);
    return;
  }
  const Keys keys = keys_of(node, program);
  for (size_t i = 0; i < keys.size(); ++i) {
    Keys child_path = path;
    child_path.push_back(keys[i]);
    collect_leaves(node.at("children_spec").at(i), child_path, program, leaves);
  }
}

/// `['a'][0].b` gives "a", "0" and "b". Other text gives nothing.
Keys split_path(std::string_view text) {
  Keys keys;
  while (!text.empty()) {
    size_t opening = 1;
    std::string_view closing;
    size_t end = 0;
    if (text.starts_with('.')) {
      end = std::min(text.find_first_of(".[", 1), text.size());
    } else if (text.starts_with('[')) {
      const bool quoted = text.starts_with("['");
      opening = quoted ? 2 : 1;
      closing = quoted ? "']" : "]";
      end = text.find(closing, opening);
    }
    if (end == 0 || end == std::string_view::npos) {
      return {};
    }
    keys.emplace_back(text.substr(opening, end - opening));
    text.remove_prefix(end + closing.size());
  }
  return keys;
}

}  // namespace

std::string call_structure_of(const Program& program) {
  Json inputs = Json::array();
  for (const Input& input : program.inputs) {
    if (input.kind == Input::Kind::User) {
      append_leaf(inputs, input.argument, input.name, "input");
    }
  }
  Json outputs = Json::array();
  for (const Output& output : program.outputs) {
    if (output.kind == Output::Kind::User) {
      append_leaf(outputs, output.argument, "", "output");
    }
  }
  return Json{{"in_spec", program.in_spec},
              {"out_spec", program.out_spec},
              {"argument_names", program.argument_names},
              {"inputs", inputs},
              {"outputs", outputs}}
      .dump();
}

InputPaths::InputPaths(const Program& program) {
  check_json_limits(program.in_spec);
  std::vector<Keys> leaves;
  try {
    // The text is [protocol, tree], and the tree is the pair (args, kwargs).
    const Json spec = Json::parse(program.in_spec);
    const Json& positional = spec.at(1).at("children_spec").at(0).at("children_spec");
    const Json& keywords = spec.at(1).at("children_spec").at(1);
    for (size_t i = 0; i < positional.size(); ++i) {
      const std::string name = i < program.argument_names.size() ? program.argument_names[i] : "";
      collect_leaves(positional.at(i), {name}, program, leaves);
    }
    collect_leaves(keywords, {}, program, leaves);
    keywords_ = keys_of(keywords, program);
  } catch (const Json::exception& error) {
    fail("the structure of the program's arguments is malformed: {}", error.what());
  }
  for (int position = 0; position < std::ssize(leaves); ++position) {
    leaves_.emplace(leaves[position], position);
  }
  // Dynamo's tracer names every input by its position instead.
  for (int position = 0; position < std::ssize(leaves); ++position) {
    leaves_.emplace(Keys{"flat_args", std::to_string(position)}, position);
  }
}

std::optional<int> InputPaths::find(std::string_view path) const {
  const Keys keys = path.starts_with('L') ? split_path(path.substr(1)) : Keys{};
  std::vector<Keys> spellings{keys};
  if (keys.size() >= 2) {
    // A guard says `L['args'][0]` and `L['kwargs']['mask']` for the arguments named "args_0" and "mask".
    Keys rest(keys.begin() + 1, keys.end());
    if (std::ranges::count(keywords_, rest.front()) > 0) {
      spellings.push_back(rest);
    }
    rest.front() = keys[0] + "_" + keys[1];
    spellings.push_back(rest);
  }
  for (const Keys& spelling : spellings) {
    if (const auto leaf = leaves_.find(spelling); leaf != leaves_.end()) {
      return leaf->second;
    }
  }
  return std::nullopt;
}

}  // namespace castiron::exported
