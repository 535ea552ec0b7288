#include "import/exported.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "base/error.h"
#include "base/limits.h"

namespace castiron::exported {
namespace {

using Json = nlohmann::json;

constexpr int64_t kSchemaMajor = 8;
constexpr int kDeepestSubgraph = 64;  // Bounds the recursion here and in everything that walks a graph.

/// The schema writes a union as an object with one key.
std::pair<std::string, const Json&> alternative_of(const Json& json) {
  if (!json.is_object() || json.size() != 1) {
    fail("the exported program is malformed: expected an object with one key, found {}", json.type_name());
  }
  return {json.begin().key(), json.begin().value()};
}

/// A field that older minor versions omit, or that is null.
const Json* optional_field(const Json& json, const char* key) {
  const auto field = json.find(key);
  return field == json.end() || field->is_null() ? nullptr : &*field;
}

const Json::array_t& list_of(const Json& json) {
  return json.get_ref<const Json::array_t&>();
}

const Json::object_t& entries_of(const Json& json) {
  return json.get_ref<const Json::object_t&>();
}

int64_t read_integer(const Json& json) {
  const bool too_large =
      json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
  if (!json.is_number_integer() || too_large) {
    fail("the exported program is malformed, or has an integer that does not fit in 64 bits");
  }
  return json.get<int64_t>();
}

double read_float(const Json& json) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (json == "Infinity") {
    return kInfinity;
  }
  if (json == "-Infinity") {
    return -kInfinity;
  }
  return json == "NaN" ? std::numeric_limits<double>::quiet_NaN() : json.get<double>();
}

std::string_view read_dtype_name(const Json& json) {
  static const std::map<int64_t, std::string_view> names{{1, "uint8"},
                                                         {2, "int8"},
                                                         {3, "int16"},
                                                         {4, "int32"},
                                                         {5, "int64"},
                                                         {6, "float16"},
                                                         {7, "float32"},
                                                         {8, "float64"},
                                                         {9, "complex32"},
                                                         {10, "complex64"},
                                                         {11, "complex128"},
                                                         {12, "bool"},
                                                         {13, "bfloat16"},
                                                         {28, "uint16"},
                                                         {29, "float8_e4m3fn"},
                                                         {30, "float8_e5m2"},
                                                         {31, "float8_e4m3fnuz"},
                                                         {32, "float8_e5m2fnuz"},
                                                         {33, "float8_e8m0fnu"},
                                                         {34, "uint32"},
                                                         {35, "uint64"}};
  const int64_t code = read_integer(json);
  const auto name = names.find(code);
  if (name == names.end()) {
    fail("the exported program uses the unknown dtype number {}", code);
  }
  return name->second;
}

/// `stand_in`, if there is one, is for a dtype that Castiron lacks.
DType read_dtype(const Json& json, std::optional<DType> stand_in = std::nullopt) {
  const std::string_view name = read_dtype_name(json);
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype && !stand_in) {
    fail("the exported program uses the dtype {}, which Castiron does not support", name);
  }
  return dtype ? *dtype : *stand_in;
}

MemoryFormat read_memory_format(const Json& json) {
  switch (read_integer(json)) {
    case 1: return MemoryFormat::Contiguous;
    case 2:
    case 3: return MemoryFormat::ChannelsLast;
    case 4: return MemoryFormat::Preserve;
    default: fail("the exported program uses an unknown memory format");
  }
}

SymInt read_sym_int(const Json& json) {
  const auto [kind, value] = alternative_of(json);
  if (kind == "as_bool") {
    return {.text = {}, .example = value.get<bool>() ? 1 : 0};
  }
  if (kind == "as_int") {
    return {.text = {}, .example = read_integer(value)};
  }
  SymInt result{.text = value.at("expr_str").get<std::string>(), .example = {}};
  if (result.text.empty()) {
    fail("the exported program is malformed: a size has an empty expression");
  }
  if (const Json* hint = optional_field(value, "hint")) {
    result.example = hint->contains("as_bool") ? static_cast<int64_t>(hint->at("as_bool").get<bool>())
                                               : read_integer(hint->at("as_int"));
  }
  return result;
}

/// An unused result may have any dtype, as flash attention's uint64 random state does.
TensorRecord read_tensor_record(const Json& json, bool is_used = true) {
  constexpr int64_t kStridedLayout = 7;
  if (read_integer(json.at("layout")) != kStridedLayout) {
    fail("the exported program has a sparse or otherwise unstrided tensor, which Castiron does not support");
  }
  TensorRecord record;
  record.dtype = read_dtype(json.at("dtype"), is_used ? std::nullopt : std::optional(DType::Int64));
  for (const Json& size : list_of(json.at("sizes"))) {
    record.sizes.push_back(read_sym_int(size));
  }
  for (const Json& stride : list_of(json.at("strides"))) {
    record.strides.push_back(read_sym_int(stride));
  }
  if (record.sizes.size() != record.strides.size()) {
    fail("the exported program is malformed: a tensor has {} sizes and {} strides", record.sizes.size(),
         record.strides.size());
  }
  if (record.sizes.size() > kMostAxes) {
    fail("the exported program has a tensor of {} axes, and the limit is {}", record.sizes.size(), kMostAxes);
  }
  record.storage_offset = read_sym_int(json.at("storage_offset"));
  record.device = json.at("device").at("type").get<std::string>();
  if (record.device != "cpu") {
    const Json* index = optional_field(json.at("device"), "index");
    record.device += fmt::format(":{}", index != nullptr ? read_integer(*index) : 0);
  }
  return record;
}

/// The arguments that hold no other argument.
Argument read_literal(const std::string& kind, const Json& value) {
  if (kind == "as_none") {
    return {};
  }
  if (kind == "as_tensor") {
    return {Reference{Reference::Kind::Tensor, value.at("name").get<std::string>()}};
  }
  if (kind == "as_bool") {
    return {value.get<bool>()};
  }
  if (kind == "as_int") {
    return {read_integer(value)};
  }
  if (kind == "as_float") {
    return {read_float(value)};
  }
  if (kind == "as_complex") {
    return {std::complex<double>(read_float(value.at("real")), read_float(value.at("imag")))};
  }
  if (kind == "as_string") {
    return {value.get<std::string>()};
  }
  if (kind == "as_scalar_type") {
    return {read_dtype(value)};
  }
  if (kind == "as_memory_format") {
    return {read_memory_format(value)};
  }
  return {Opaque{kind}};
}

/// Also reads the unions of a name and a literal.
Argument read_element(const std::string& kind, const Json& value) {
  static const std::map<std::string, Reference::Kind> unions{{"as_sym_int", Reference::Kind::Int},
                                                             {"as_sym_bool", Reference::Kind::Bool},
                                                             {"as_sym_float", Reference::Kind::Float},
                                                             {"as_optional_tensor", Reference::Kind::Tensor}};
  const auto found = unions.find(kind);
  if (found == unions.end()) {
    return read_literal(kind, value);
  }
  const auto [inner_kind, inner] = alternative_of(value);
  if (inner_kind == "as_name") {
    return {Reference{found->second, inner.get<std::string>()}};
  }
  return read_literal(inner_kind, inner);
}

Graph read_graph(const Json& json, int depth);

Argument read_argument(const Json& json, int depth);

/// The schema has no list of mixed kinds, so the Python front writes one as a dict keyed by position.
Argument read_mixed_list(const Json& json, int depth) {
  if (depth > kDeepestSubgraph) {
    fail("the exported program nests arguments more than {} deep", kDeepestSubgraph);
  }
  Argument::List list;
  for (size_t i = 0; i < entries_of(json).size(); ++i) {
    if (!json.contains(std::to_string(i))) {
      return {Opaque{"dict"}};
    }
    list.push_back(read_argument(json.at(std::to_string(i)), depth + 1));
  }
  return {std::move(list)};
}

Argument read_argument(const Json& json, int depth) {
  const auto [kind, value] = alternative_of(json);
  if (kind == "as_graph") {
    return {std::make_shared<const Graph>(read_graph(value.at("graph"), depth + 1))};
  }
  if (kind == "as_string_to_argument") {
    return read_mixed_list(value, depth);
  }
  if (!kind.ends_with('s')) {
    return read_element(kind, value);
  }
  // A list's key is the plural of its elements': "as_ints".
  const std::string element_kind = kind.substr(0, kind.size() - 1);
  Argument::List list;
  for (const Json& element : list_of(value)) {
    list.push_back(read_element(element_kind, element));
  }
  return {std::move(list)};
}

std::vector<Argument> read_spread_arguments(const Json& json, int depth) {
  std::vector<Argument> arguments;
  for (const Json& element : list_of(json)) {
    Argument argument = read_argument(element, depth);
    if (const auto* list = argument.as<Argument::List>()) {
      arguments.insert(arguments.end(), list->begin(), list->end());
    } else {
      arguments.push_back(std::move(argument));
    }
  }
  return arguments;
}

Node read_node(const Json& json, int depth) {
  Node node;
  node.target = json.at("target").get<std::string>();
  for (const Json& input : list_of(json.at("inputs"))) {
    node.inputs.push_back({input.at("name").get<std::string>(), read_argument(input.at("arg"), depth)});
  }
  node.outputs = read_spread_arguments(json.at("outputs"), depth);
  node.stack_trace = json.at("metadata").value("stack_trace", "");
  if (const Json* name = optional_field(json, "name")) {
    node.name = name->get<std::string>();
  } else if (const auto* first = node.outputs.empty() ? nullptr : node.outputs.front().as<Reference>()) {
    node.name = first->name;
  }
  return node;
}

void collect_names(const Argument& argument, std::unordered_set<std::string>& names) {
  if (const auto* reference = argument.as<Reference>()) {
    names.insert(reference->name);
  } else if (const auto* list = argument.as<Argument::List>()) {
    for (const Argument& element : *list) {
      collect_names(element, names);
    }
  }
}

std::unordered_set<std::string> names_used_in(const Graph& graph) {
  std::unordered_set<std::string> names;
  collect_names({graph.inputs}, names);
  collect_names({graph.outputs}, names);
  for (const Node& node : graph.nodes) {
    for (const NamedArgument& input : node.inputs) {
      collect_names(input.argument, names);
    }
  }
  return names;
}

Graph read_graph(const Json& json, int depth) {
  if (depth > kDeepestSubgraph) {
    fail("the exported program nests subgraphs more than {} deep", kDeepestSubgraph);
  }
  Graph graph;
  graph.inputs = read_spread_arguments(json.at("inputs"), depth);
  graph.outputs = read_spread_arguments(json.at("outputs"), depth);
  for (const Json& node : list_of(json.at("nodes"))) {
    graph.nodes.push_back(read_node(node, depth));
  }
  const std::unordered_set<std::string> used = names_used_in(graph);
  for (const auto& [name, record] : entries_of(json.at("tensor_values"))) {
    graph.tensors.emplace(name, read_tensor_record(record, used.contains(name)));
  }
  for (const char* table : {"sym_int_values", "sym_bool_values"}) {
    for (const auto& [name, value] : entries_of(json.at(table))) {
      graph.integers.emplace(name, read_sym_int(value));
    }
  }
  return graph;
}

Input read_input(const Json& json) {
  const auto [kind, spec] = alternative_of(json);
  if (kind == "user_input") {
    const Argument argument = read_argument(spec.at("arg"), 0);
    const auto* reference = argument.as<Reference>();
    return {Input::Kind::User, argument, reference != nullptr ? reference->name : ""};
  }
  if (kind == "constant_input") {
    return {Input::Kind::User, read_argument(spec.at("value"), 0), spec.at("name").get<std::string>()};
  }
  if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant") {
    fail("the exported program has an input of kind '{}', which Castiron does not support", kind);
  }
  const bool in_state_dict = kind == "parameter" || (kind == "buffer" && spec.at("persistent").get<bool>());
  return {Input::Kind::Weight, read_literal("as_tensor", spec.at("arg")),
          spec.at(kind + "_name").get<std::string>(), in_state_dict};
}

Output read_output(const Json& json, const Argument& argument) {
  const auto [kind, spec] = alternative_of(json);
  if (kind == "user_output") {
    return {Output::Kind::User, argument, ""};
  }
  if (kind == "user_input_mutation") {
    return {Output::Kind::InputWrite, argument, spec.at("user_input_name").get<std::string>()};
  }
  if (kind == "buffer_mutation" || kind == "parameter_mutation") {
    const char* key = kind == "buffer_mutation" ? "buffer_name" : "parameter_name";
    return {Output::Kind::WeightWrite, argument, spec.at(key).get<std::string>()};
  }
  fail("the exported program has an output of kind '{}', which Castiron does not support", kind);
}

std::optional<int64_t> read_bound(const Json& json, const char* key) {
  const Json* bound = optional_field(json, key);
  return bound != nullptr ? std::optional(read_integer(*bound)) : std::nullopt;
}

void read_calling_convention(const Json& module, Program& program) {
  // The first entry is the root module's.
  const Json& signature = module.at("module_call_graph").at(0).at("signature");
  program.in_spec = signature.at("in_spec").get<std::string>();
  program.out_spec = signature.at("out_spec").get<std::string>();
  if (const Json* names = optional_field(signature, "forward_arg_names")) {
    names->get_to(program.argument_names);
  }
  if (const Json* namedtuples = optional_field(module, "treespec_namedtuple_fields")) {
    for (const auto& [type, definition] : entries_of(*namedtuples)) {
      definition.at("field_names").get_to(program.namedtuple_fields[type]);
    }
  }
}

Program program_from(const Json& json) {
  const int64_t major = read_integer(json.at("schema_version").at("major"));
  if (major != kSchemaMajor) {
    fail(
        "the exported program has schema version {}, but Castiron reads version {}. "
        "Export it again with a PyTorch that Castiron supports.",
        major, kSchemaMajor);
  }
  const Json& module = json.at("graph_module");
  Program program;
  program.graph = read_graph(module.at("graph"), 0);
  for (const Json& spec : list_of(module.at("signature").at("input_specs"))) {
    program.inputs.push_back(read_input(spec));
  }
  const Json::array_t& output_specs = list_of(module.at("signature").at("output_specs"));
  if (output_specs.size() != program.graph.outputs.size()) {
    fail("the exported program is malformed: its graph has {} outputs and its signature {}",
         program.graph.outputs.size(), output_specs.size());
  }
  for (size_t i = 0; i < output_specs.size(); ++i) {
    program.outputs.push_back(read_output(output_specs[i], program.graph.outputs[i]));
  }
  for (const auto& [size, range] : entries_of(json.at("range_constraints"))) {
    program.ranges[size] = {read_bound(range, "min_val"), read_bound(range, "max_val")};
  }
  if (const Json* guards = optional_field(json, "guards_code")) {
    guards->get_to(program.guards);
  }
  read_calling_convention(module, program);
  return program;
}

}  // namespace

const TensorRecord& Graph::tensor(const std::string& name) const {
  const auto record = tensors.find(name);
  if (record == tensors.end()) {
    fail("the exported program is malformed: it has no record of the tensor '{}'", name);
  }
  return record->second;
}

const SymInt& Graph::integer(const std::string& name) const {
  const auto record = integers.find(name);
  if (record == integers.end()) {
    fail("the exported program is malformed: it has no record of the integer '{}'", name);
  }
  return record->second;
}

Program read_program(std::string_view json) {
  check_json_limits(json);
  try {
    return program_from(Json::parse(json));
  } catch (const Json::exception& error) {
    fail("the exported program is malformed: {}", error.what());
  }
}

std::map<std::string, Payload> read_payloads(std::string_view json) {
  check_json_limits(json);
  try {
    const Json parsed = Json::parse(json);
    std::map<std::string, Payload> payloads;
    for (const auto& [name, entry] : entries_of(parsed.at("config"))) {
      Payload& payload = payloads[name];
      payload.file = entry.at("path_name").get<std::string>();
      if (!entry.at("use_pickle").get<bool>()) {
        payload.record = read_tensor_record(entry.at("tensor_meta"));
      }
    }
    return payloads;
  } catch (const Json::exception& error) {
    fail("the list of weights is malformed: {}", error.what());
  }
}

}  // namespace castiron::exported
