#include "cli/commands.h"

#include <castiron/safetensors.h>
#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/limits.h"
#include "cli/inputs.h"
#include "compiler/compile.h"
#include "compiler/progress_line.h"
#include "import/archive.h"
#include "runtime/device.h"
#include "runtime/engine.h"
#include "runtime/engine_file.h"
#include "runtime/report.h"
#include "runtime/weights.h"

namespace castiron::cli {
namespace {

/// A graph that cannot be read counts as the CPU's, which leaves the complaint to the importer.
bool exported_on_gpu(const std::string& graph_json) {
  using Json = nlohmann::json;
  check_json_limits(graph_json);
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

volatile std::sig_atomic_t interrupted = 0;

/// The first Ctrl-C lets the command remove its temporary files. A second one ends the process at once.
void catch_first_interrupt() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
}

void stop_if_interrupted() {
  if (interrupted != 0) {
    fail("interrupted.");
  }
}

Program compile_archive(const Archive& archive, const CompileArguments& arguments) {
  const std::string graph_json = archive.graph_json();
  CompileOptions options{.target = resolve_target(arguments.target, graph_json),
                         .portable = arguments.portable,
                         .allow_tf32 = {arguments.allow_tf32, arguments.allow_tf32},
                         .import = {.host_operators = arguments.host_operators,
                                    .weight_identities = archive.weight_identities(),
                                    .mutable_buffers = arguments.mutable_buffers}};
  options.build.cache.read = options.build.cache.write = arguments.with_cache;
  ProgressLine line;
  options.build.progress = [&](std::string_view phase, size_t done, size_t total) {
    stop_if_interrupted();
    line.show(phase, done, total);
  };
  return compile(graph_json, options);
}

}  // namespace

Engine load_engine(const CallArguments& arguments, const CodeWrapper& wrap_code) {
  const EngineFile file(arguments.engine);
  Engine engine = make_engine(file.program(), file.weights(),
                              {.device = arguments.device, .weight_budget = arguments.weight_budget},
                              {.wrap_code = wrap_code});
  if (!arguments.weights.empty()) {
    engine.refit(read_weight_files(arguments.weights));
  }
  return engine;
}

void compile_command(const CompileArguments& arguments) {
  catch_first_interrupt();
  const Archive archive(arguments.archive);
  const Program program = compile_archive(archive, arguments);
  const WeightSource weights = [&](const std::string& name) {
    stop_if_interrupted();
    return to_tensor(archive.weight(name));
  };
  write_engine_file(arguments.output, program,
                    arguments.with_weights ? weights : without_state_dict(program.signature, weights));
}

void refit_command(const RefitArguments& arguments) {
  catch_first_interrupt();
  const EngineFile file(arguments.engine);
  const Signature& signature = file.program().signature;
  const WeightValues values =
      resolve_weights(signature, read_weight_files(arguments.weights), arguments.strict);
  write_engine_file(arguments.output, file.program(), [&](const std::string& name) {
    stop_if_interrupted();
    const auto value = values.find(weight_index(signature, name));
    return value != values.end() ? value->second : file.weight(name);
  });
}

void run_command(const CallArguments& arguments, const std::filesystem::path& output) {
  const Engine engine = load_engine(arguments);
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
    results.emplace(signature.outputs[i].name, outputs[i]);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature.inputs[i].written) {
      results.emplace(signature.inputs[i].name, inputs[i]);
    }
  }
  write_safetensors(output, results);
}

void inspect_command(const std::filesystem::path& engine, ReportForm form) {
  const EngineFile file(engine);
  const auto describe = form == ReportForm::Json  ? report_json
                        : form == ReportForm::Dot ? report_dot
                                                  : report_text;
  std::string report = describe(file.program());
  if (!report.ends_with('\n')) {
    report += '\n';
  }
  fmt::print("{}", report);
}

}  // namespace castiron::cli
