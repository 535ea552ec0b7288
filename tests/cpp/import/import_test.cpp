#include "import/import.h"

#include <castiron/error.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <set>

namespace castiron {
namespace {

using Json = nlohmann::json;

Json tensor(const std::string& name) {
  return {{"as_tensor", {{"name", name}}}};
}

Json record(const Json& size) {
  return {{"dtype", 7},
          {"layout", 7},
          {"device", {{"type", "cuda"}, {"index", 0}}},
          {"sizes", {size}},
          {"strides", {{{"as_int", 1}}}},
          {"storage_offset", {{"as_int", 0}}}};
}

Json node(const std::string& name, const std::string& op, const Json& arguments) {
  Json inputs = Json::array();
  for (const auto& [key, argument] : arguments.items()) {
    inputs.insert(key == "self" ? inputs.begin() : inputs.end(), Json{{"name", key}, {"arg", argument}});
  }
  return {{"name", name},
          {"target", "torch.ops.aten." + op},
          {"inputs", inputs},
          {"outputs", {tensor(name)}},
          {"metadata", {{"stack_trace", "File \"model.py\", line 3, in forward\n    total.add_(x[:1])"}}}};
}

/// `def forward(self, x): return self.total.add_(x[:1])`, for `x` of an even size up to 64.
Json accumulating_program() {
  const Json one{{"as_int", 1}};
  const Json length{{"as_expr", {{"expr_str", "Symbol('s77', integer=True)"}, {"hint", {{"as_int", 8}}}}}};
  const Json graph{
      {"inputs", {tensor("b_total"), tensor("x")}},
      {"outputs", {tensor("add_")}},
      {"nodes",
       {node("head", "slice.Tensor", {{"self", tensor("x")}, {"dim", {{"as_int", 0}}}, {"end", one}}),
        node("add_", "add_.Tensor", {{"self", tensor("b_total")}, {"other", tensor("head")}})}},
      {"tensor_values",
       {{"b_total", record(one)}, {"x", record(length)}, {"head", record(one)}, {"add_", record(one)}}},
      {"sym_int_values", Json::object()},
      {"sym_bool_values", Json::object()},
  };
  const Json buffer{{"arg", {{"name", "b_total"}}}, {"buffer_name", "total"}, {"persistent", true}};
  const Json signature{
      {"input_specs", {{{"buffer", buffer}}, {{"user_input", {{"arg", tensor("x")}}}}}},
      {"output_specs", {{{"user_output", {{"arg", tensor("add_")}}}}}},
  };
  const Json call{
      {"in_spec", R"([1, {"type": "builtins.tuple", "context": "null", "children_spec": [
          {"type": "builtins.tuple", "context": "null", "children_spec": [{"type": null}]},
          {"type": "builtins.dict", "context": "[]", "children_spec": []}]}])"},
      {"out_spec", R"([1, {"type": null}])"},
      {"forward_arg_names", {"x"}},
  };
  return {
      {"schema_version", {{"major", 8}, {"minor", 17}}},
      {"graph_module",
       {{"graph", graph}, {"signature", signature}, {"module_call_graph", {{{"signature", call}}}}}},
      {"range_constraints", {{"s77", {{"min_val", 2}, {"max_val", 64}}}}},
      {"guards_code", {"(L['x'].size()[0] % 2) == 0"}},
  };
}

/// The message that importing fails with; empty if it succeeds. Any other exception fails the test.
std::string complaint(const std::string& text) {
  try {
    import_program(text);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

std::string complaint_with(const std::string& pointer, const Json& value) {
  Json program = accumulating_program();
  program[Json::json_pointer(pointer)] = value;
  return complaint(program.dump());
}

bool mentions(const std::string& message, std::string_view words) {
  return message.find(words) != std::string::npos;
}

TEST(Import, RenumbersSymbolsAndAcceptsSizeOne) {
  const Signature signature = import_program(accumulating_program().dump()).signature;
  ASSERT_EQ(signature.symbols.size(), 1);
  EXPECT_EQ(signature.symbols[0].name, "x.shape[0]");
  EXPECT_EQ(signature.symbols[0].range, (Range{1, 64}));
  EXPECT_EQ(signature.symbols[0].example, 8);
  EXPECT_EQ(signature.inputs.at(0).shape, Shape{Expr::size(0, {1, 64})});

  ASSERT_EQ(signature.guards.size(), 1);
  EXPECT_EQ(evaluate(signature.guards[0].holds, std::vector<int64_t>{6}), 1);
  EXPECT_EQ(evaluate(signature.guards[0].holds, std::vector<int64_t>{7}), 0);
}

TEST(Import, AWrittenWeightIsState) {
  const ImportedProgram program = import_program(accumulating_program().dump());
  EXPECT_TRUE(program.signature.weights.at(0).written);
  EXPECT_FALSE(program.signature.inputs.at(0).written);
  ASSERT_EQ(program.graph.writes.size(), 1);
  EXPECT_EQ(program.graph.writes[0].target, (Buffer{Space::State, 0}));
  for (const ir::Value& value : ir::sorted_nodes(program.graph)) {
    if (const auto* source = value.as<ir::Source>()) {
      EXPECT_NE(source->buffer.space, Space::Weight);
    }
  }
}

TEST(Import, RefusesAnotherSchema) {
  EXPECT_PRED2(mentions, complaint_with("/schema_version/major", 9), "schema version 9");
}

TEST(Import, RefusesGuardsThatAreNotArithmeticOnSizes) {
  for (const char* guard :
       {"print('hello') == 0", "L['y'].size()[0] == 8", "L['x'].stride()[0] == 1", "L['x'].size()[1] == 8"}) {
    EXPECT_PRED2(mentions, complaint_with("/guards_code/0", guard), "cannot check that guard");
  }
}

TEST(Import, ChecksEachResultAgainstItsRecord) {
  const std::string message = complaint_with("/graph_module/graph/tensor_values/head/sizes/0/as_int", 2);
  EXPECT_PRED2(mentions, message, "aten.slice.Tensor");
  EXPECT_PRED2(mentions, message, "recorded float32[2]");
  EXPECT_PRED2(mentions, message, "\"model.py\", line 3");
}

TEST(Import, RefusesTextThatIsNotAProgram) {
  const std::string whole = accumulating_program().dump();
  const std::string deeply_nested = std::string(100000, '[') + std::string(100000, ']');
  for (const std::string& text :
       {std::string(), std::string("{}"), whole.substr(0, whole.size() / 2), deeply_nested}) {
    EXPECT_PRED2(mentions, complaint(text), "malformed");
  }
}

TEST(Import, AnyDamagedFieldGivesAnErrorOrAProgram) {
  const Json damages{nullptr,    -1,  0,  3,   INT64_MAX,     INT64_MIN,
                     UINT64_MAX, 0.5, "", "x", Json::array(), Json::object()};
  const Json leaves = accumulating_program().flatten();
  std::set<std::string> fields;
  for (const auto& leaf : leaves.items()) {
    for (Json::json_pointer field(leaf.key()); !field.empty(); field.pop_back()) {
      fields.insert(field.to_string());
    }
  }
  for (const std::string& field : fields) {
    for (const Json& damage : damages) {
      EXPECT_NO_THROW(complaint_with(field, damage)) << field << " = " << damage;
    }
  }
}

}  // namespace
}  // namespace castiron
