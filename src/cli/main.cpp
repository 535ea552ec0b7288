#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>
#include <filesystem>

#include "cli/commands.h"

namespace castiron::cli {
namespace {

void add_call_options(CLI::App& command, CallArguments& call) {
  command.add_option("engine", call.engine, "The engine file")->required();
  command
      .add_option("-i,--input", call.inputs, "NAME=FILE (.npy or .safetensors), or a .safetensors of inputs")
      ->allow_extra_args(false);
  command.add_option("--device", call.device, "Which GPU, for a GPU engine")->check(CLI::NonNegativeNumber);
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Compiles torch.export programs into engines, and runs them.", "castiron");
  app.require_subcommand(1);

  CompileArguments compilation;
  CLI::App* compile = app.add_subcommand("compile", "Compile a .pt2 archive into an engine");
  compile->add_option("archive", compilation.archive, "What torch.export.save wrote")->required();
  compile->add_option("-o,--output", compilation.output, "The engine file to write")->required();
  compile->add_option("--target", compilation.target,
                      "cpu, cuda, or a GPU architecture such as sm_90 (default: where it was exported)");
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
  compile->callback([&] { compile_command(compilation); });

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

  bool as_json = false;
  CLI::App* inspect = app.add_subcommand("inspect", "Describe an engine, without running any of its code");
  inspect->add_option("engine", call.engine, "The engine file")->required();
  inspect->add_flag("--json", as_json, "Print JSON");
  inspect->callback([&] { inspect_command(call.engine, as_json); });

  CLI11_PARSE(app, argc, argv);
  return 0;
}

}  // namespace
}  // namespace castiron::cli

int main(int argc, char** argv) {
  try {
    return castiron::cli::run_command_line(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "castiron: error: %s\n", error.what());
    return 1;
  }
}
