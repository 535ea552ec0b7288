// The subcommands. Each throws Error on failure, and then has written nothing.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace castiron::cli {

struct CompileArguments {
  std::filesystem::path archive;
  std::filesystem::path output;
  std::string target;  ///< Empty means the kind of device that the program was exported on.
  bool portable = false;
  bool allow_tf32 = false;
  std::vector<std::string> host_operators;
  std::vector<std::string> mutable_buffers;
};

/// An engine, and what to call it with.
struct CallArguments {
  std::filesystem::path engine;
  std::vector<std::string> inputs;  ///< Each is NAME=FILE, or a safetensors file of inputs by name.
  int device = 0;
};

struct BenchArguments {
  int calls = 100;
  std::filesystem::path trace;  ///< Empty for none.
  // The device's limits, for the trace. Zero means those that Castiron knows, if any.
  double gigabytes_per_second = 0;
  double teraflops = 0;
};

void compile_command(const CompileArguments& arguments);
void run_command(const CallArguments& arguments, const std::filesystem::path& output);
void bench_command(const CallArguments& arguments, const BenchArguments& bench);
void inspect_command(const std::filesystem::path& engine, bool as_json);

}  // namespace castiron::cli
