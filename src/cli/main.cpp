#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <ranges>

#include "base/printable.h"
#include "cli/commands.h"

namespace castiron::cli {
namespace {

CLI::Option* add_weight_files(CLI::App& command, std::vector<std::filesystem::path>& files) {
  return command.add_option("-w,--weights", files, "A .safetensors file of new values for weights")
      ->allow_extra_args(false);
}

void add_call_options(CLI::App& command, CallArguments& call) {
  command.add_option("engine", call.engine, "The engine file")->required();
  command
      .add_option("-i,--input", call.inputs, "NAME=FILE (.npy or .safetensors), or a .safetensors of inputs")
      ->allow_extra_args(false);
  command.add_option("--device", call.device, "Which GPU, for a GPU engine")->check(CLI::NonNegativeNumber);
  add_weight_files(command, call.weights);
  command
      .add_option("--weight-budget", call.weight_budget, "The most device memory for weights, such as 8GiB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true));
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Compiles torch.export programs into engines, and runs them.", "castiron");
  app.require_subcommand(1);
  app.set_version_flag("--version", "castiron " CASTIRON_VERSION);

  CompileArguments compilation;
  CLI::App* compile = app.add_subcommand("compile", "Compile a .pt2 archive into an engine");
  compile->add_option("archive", compilation.archive, "What torch.export.save wrote")->required();
  compile->add_option("-o,--output", compilation.output, "The engine file to write")->required();
  compile->add_option("--target", compilation.target,
                      "cpu, cuda, or GPUs such as sm_90,compute_80 (default: where it was exported)");
  compile->add_flag("--portable", compilation.portable,
                    "Use cuBLASLt and generated loops, not tuned kernels");
  compile->add_flag("--allow-tf32", compilation.allow_tf32,
                    "Let float32 matmuls and convolutions on a GPU use TF32");
  compile->add_option("--host-op", compilation.host_operators, "The schema of an operator to run on the host")
      ->allow_extra_args(false);
  compile
      ->add_option("--mutable-buffer", compilation.mutable_buffers,
                   "A buffer that others may write, though this program does not")
      ->allow_extra_args(false);
  compile->add_flag("!--no-weights", compilation.with_weights,
                    "Leave out the parameters and persistent buffers");
  compile->add_flag("!--no-cache", compilation.with_cache,
                    "Neither read nor write the cache of compiled code");
  compile->callback([&] { compile_command(compilation); });

  RefitArguments refitting;
  CLI::App* refit =
      app.add_subcommand("refit", "Write an engine with other weights, without running any of its code");
  refit->add_option("engine", refitting.engine, "The engine file")->required();
  refit->add_option("-o,--output", refitting.output, "The engine file to write")->required();
  add_weight_files(*refit, refitting.weights)->required();
  refit->add_flag("!--skip-unknown", refitting.strict, "Skip the tensors whose names the engine lacks");
  refit->callback([&] { refit_command(refitting); });

  CallArguments call;
  std::filesystem::path output;
  CLI::App* run = app.add_subcommand("run", "Run an engine once, and save its outputs");
  add_call_options(*run, call);
  run->add_option("-o,--output", output, "The .safetensors file to write")->required();
  run->callback([&] { run_command(call, output); });

  BenchArguments timing;
  CLI::App* bench = app.add_subcommand("bench", "Time an engine, on seeded inputs if none are given");
  add_call_options(*bench, call);
  bench->add_option("--calls", timing.calls, "How many calls to time")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  CLI::Option* trace = bench->add_option("--trace", timing.trace, "Write one call's timeline, for Perfetto");
  bench->add_option("--bandwidth", timing.gigabytes_per_second, "The device's GB/s, for the trace's floors")
      ->check(CLI::PositiveNumber)
      ->needs(trace);
  bench->add_option("--teraflops", timing.teraflops, "The device's TFLOP/s, for the trace's floors")
      ->check(CLI::PositiveNumber)
      ->needs(trace);
  bench->callback([&] { bench_command(call, timing); });

  ReportForm form = ReportForm::Text;
  CLI::App* inspect = app.add_subcommand("inspect", "Describe an engine, without running any of its code");
  inspect->add_option("engine", call.engine, "The engine file")->required();
  CLI::Option* json = inspect->add_flag_callback("--json", [&] { form = ReportForm::Json; }, "Print JSON");
  inspect->add_flag_callback(
             "--dot", [&] { form = ReportForm::Dot; }, "Draw the plan, for Graphviz")
      ->excludes(json);
  inspect->callback([&] { inspect_command(call.engine, form); });

  CLI11_PARSE(app, argc, argv);
  return 0;
}

}  // namespace
}  // namespace castiron::cli

int main(int argc, char** argv) {
  try {
    return castiron::cli::run_command_line(argc, argv);
  } catch (const std::exception& error) {
    std::fputs("castiron: error: ", stderr);
    for (const auto line : std::views::split(std::string_view(error.what()), '\n')) {
      fmt::print(stderr, "{}\n", castiron::printable({line.begin(), line.end()}));
    }
    return 1;
  }
}
