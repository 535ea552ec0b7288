#include "cli/commands.h"

#include <castiron/engine.h>
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/inputs.h"
#include "cli/safetensors.h"
#include "compiler/compile.h"
#include "import/archive.h"
#include "runtime/device.h"
#include "runtime/engine.h"
#include "runtime/engine_file.h"
#include "runtime/report.h"

namespace castiron::cli {
namespace {

/// A graph that cannot be read counts as the CPU's, which leaves the complaint to the importer.
bool exported_on_gpu(const std::string& graph_json) {
  using Json = nlohmann::json;
  const Json program = Json::parse(graph_json, nullptr, /*allow_exceptions=*/false);
  const Json::json_pointer tensors("/graph_module/graph/tensor_values");
  const Json::json_pointer device_type("/device/type");
  return program.contains(tensors) && std::ranges::any_of(program[tensors], [&](const Json& tensor) {
           return tensor.contains(device_type) && tensor[device_type] == "cuda";
         });
}

std::string resolve_target(const std::string& target, const std::string& graph_json) {
  if (target == "cuda" || (target.empty() && exported_on_gpu(graph_json))) {
    try {
      return cuda_architecture(0);
    } catch (const Error& error) {
      fail("{} To build for a GPU that is not here, name it: --target sm_90.", error.what());
    }
  }
  return target.empty() ? "cpu" : target;
}

}  // namespace

void compile_command(const CompileArguments& arguments) {
  const Archive archive(arguments.archive);
  const std::string graph_json = archive.graph_json();
  const Program program = compile(graph_json, {.target = resolve_target(arguments.target, graph_json),
                                               .portable = arguments.portable,
                                               .allow_tf32 = {arguments.allow_tf32, arguments.allow_tf32},
                                               .import = {.host_operators = arguments.host_operators,
                                                          .weight_identities = archive.weight_identities(),
                                                          .mutable_buffers = arguments.mutable_buffers}});
  write_engine_file(arguments.output, program,
                    [&](const std::string& name) { return to_tensor(archive.weight(name)); });
}

void run_command(const CallArguments& arguments, const std::filesystem::path& output) {
  const Engine engine = Engine::load(arguments.engine, {.device = arguments.device});
  const Signature& signature = program_of(engine).signature;
  const std::vector<Tensor> inputs = read_inputs(engine, arguments.inputs);

  std::vector<NamedInput> named_inputs;
  named_inputs.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    named_inputs.push_back({signature.inputs[i].name, inputs[i]});
  }
  Context context = engine.context();
  const std::vector<Tensor> outputs = context.run(named_inputs);
  synchronize(engine.device());

  NamedTensors results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    results.emplace(signature.outputs[i].name, dense_on(kHost, outputs[i]));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature.inputs[i].written) {
      results.emplace(signature.inputs[i].name, dense_on(kHost, inputs[i]));
    }
  }
  write_safetensors(output, results);
}

void inspect_command(const std::filesystem::path& engine, bool as_json) {
  const EngineFile file(engine);
  std::string report = as_json ? report_json(file.program()) : report_text(file.program());
  if (!report.ends_with('\n')) {
    report += '\n';
  }
  fmt::print("{}", report);
}

}  // namespace castiron::cli
