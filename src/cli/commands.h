// The subcommands. Each throws Error on failure, and then has written nothing.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/engine.h"

namespace castiron::cli {

struct CompileArguments {
  std::filesystem::path archive;
  std::filesystem::path output;
  std::string target;  ///< Empty means the kind of device that the program was exported on.
  bool portable = false;
  bool allow_tf32 = false;
  std::vector<std::string> host_operators;
  std::vector<std::string> mutable_buffers;
  bool with_weights = true;
  bool with_cache = true;
};

struct RefitArguments {
  std::filesystem::path engine;
  std::filesystem::path output;
  std::vector<std::filesystem::path> weights;
  bool strict = true;
};

/// An engine, and what to call it with.
struct CallArguments {
  std::filesystem::path engine;
  std::vector<std::string> inputs;  ///< Each is NAME=FILE, or a safetensors file of inputs by name.
  std::vector<std::filesystem::path> weights;  ///< Safetensors files to refit it from.
  int device = 0;
  std::optional<size_t> weight_budget;
};

struct BenchArguments {
  int calls = 100;
  std::filesystem::path trace;  ///< Empty for none.
  // The device's limits, for the trace. Zero means those that Castiron knows, if any.
  double gigabytes_per_second = 0;
  double teraflops = 0;
};

void compile_command(const CompileArguments& arguments);
void refit_command(const RefitArguments& arguments);
void run_command(const CallArguments& arguments, const std::filesystem::path& output);
void bench_command(const CallArguments& arguments, const BenchArguments& bench);

enum class ReportForm : uint8_t { Text, Json, Dot };
void inspect_command(const std::filesystem::path& engine, ReportForm form);

Engine load_engine(const CallArguments& arguments, const CodeWrapper& wrap_code = {});

}  // namespace castiron::cli
