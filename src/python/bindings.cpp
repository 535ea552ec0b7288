// castiron._native. python/castiron/_native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "compiler/compile.h"
#include "import/import.h"
#include "python/building.h"
#include "python/host_functions.h"
#include "python/runner.h"
#include "python/torch_tensors.h"
#include "runtime/engine.h"
#include "runtime/engine_file.h"
#include "runtime/report.h"
#include "runtime/targets.h"
#include "runtime/weight_budget.h"
#include "runtime/weights.h"

namespace castiron::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

NamedTensors share_all(const nb::dict& weights) {
  NamedTensors tensors;
  for (const auto& [key, value] : weights) {
    const std::string name = nb::str(key).c_str();
    tensors.emplace(name, share(value, "weight", name));
  }
  return tensors;
}

/// A source that can be used without the GIL.
WeightSource lend(const nb::dict& weights) {
  return [tensors = share_all(weights)](const std::string& name) {
    return tensors.contains(name) ? std::optional(tensors.at(name)) : std::nullopt;
  };
}

nb::dict to_dict(const NamedTensors& tensors) {
  nb::dict dict;
  for (const auto& [name, tensor] : tensors) {
    dict[name.c_str()] = to_torch(tensor);
  }
  return dict;
}

nb::dict check_refit(const Program& program, const nb::dict& weights, bool strict) {
  return to_dict(
      under_all_names(program.signature, resolve_weights(program.signature, share_all(weights), strict)));
}

/// An engine's functions wait for a refit, which waits for calls, which need the GIL.
template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release unlocked;
  return work();
}

std::vector<std::string> state_dict_keys(const Program& program) {
  std::vector<std::string> keys;
  for (const WeightSpec& weight : program.signature.weights) {
    if (weight.in_state_dict) {
      keys.push_back(weight.name);
    }
  }
  return keys;
}

void bind_program(nb::module_& module) {
  nb::class_<StartOptions>(module, "StartOptions")
      .def(nb::init<>())
      .def_rw("weight_budget", &StartOptions::weight_budget)
      .def_rw("check_indices", &StartOptions::check_indices)
      .def_rw("keeps_scratch", &StartOptions::keeps_scratch);

  nb::class_<Program>(module, "Program")
      .def_prop_rw(
          "call_structure", [](const Program& program) { return program.signature.call_structure; },
          [](Program& program, std::string text) { program.signature.call_structure = std::move(text); })
      .def("state_dict_keys", &state_dict_keys)
      .def("report_json", &report_json)
      .def("report_text", &report_text)
      .def("report_dot", &report_dot)
      .def("architectures", &architectures_of)
      .def("runs_on", &runs_on)
      .def("check_refit", &check_refit)
      .def("smallest_weight_budget", &smallest_weight_budget)
      .def(
          "start",
          [](const Program& program, const nb::dict& weights, int gpu, const Runner* lender,
             const StartOptions& options) {
            return Runner::start(program, lend(weights), gpu, lender, options);
          },
          "weights"_a, "gpu"_a, "lender"_a.none(), "options"_a = StartOptions())
      .def("save", [](const Program& program, const Path& path, const nb::dict& weights, bool with_weights) {
        const WeightSource source =
            with_weights ? lend(weights) : without_state_dict(program.signature, lend(weights));
        without_gil([&] { write_engine_file(path, program, source); });
      });

  nb::class_<Autocast>(module, "Autocast")
      .def(nb::init<std::string, std::vector<std::string>, std::optional<int64_t>>(), "dtype"_a,
           "excluded_nodes"_a, "max_depth"_a.none());
  nb::class_<ImportOptions>(module, "ImportOptions")
      .def(nb::init<>())
      .def_rw("autocast", &ImportOptions::autocast)
      .def_rw("host_operators", &ImportOptions::host_operators)
      .def_rw("fallback_operators", &ImportOptions::fallback_operators)
      .def_rw("weight_identities", &ImportOptions::weight_identities)
      .def_rw("mutable_buffers", &ImportOptions::mutable_buffers);

  bind_cache_settings(module);
  module.def(
      "compile",
      [](std::string_view graph_json, std::string target, bool portable, bool tf32_matmuls,
         bool tf32_convolutions, const ImportOptions& import, const CacheSettings& cache) {
        return compile(graph_json, {.target = std::move(target),
                                    .portable = portable,
                                    .allow_tf32 = {tf32_matmuls, tf32_convolutions},
                                    .import = import,
                                    .build = build_options(cache)});
      },
      "graph_json"_a, "target"_a, "portable"_a, "tf32_matmuls"_a, "tf32_convolutions"_a,
      "options"_a = ImportOptions(), "cache"_a = CacheSettings(), WithoutGil());
  module.def("is_known_operator", &is_known_operator);
  module.def("register_host_function", &register_python_function);
}

void bind_engine(nb::module_& module) {
  nb::class_<Runner>(module, "Runner")
      .def("run", &Runner::run)
      .def("accepts", &Runner::accepts)
      .def("release_scratch", &Runner::release_scratch)
      .def("copy", &Runner::copy)
      .def("with_weight_budget", &Runner::with_weight_budget, "budget"_a.none())
      .def_prop_ro("weight_budget", [](const Runner& runner) { return runner.options().weight_budget; })
      .def_prop_ro("device", [](const Runner& runner) { return describe(runner.engine().device()); })
      .def("program", [](const Runner& runner) { return program_of(runner.engine()); })
      .def(
          "save",
          [](const Runner& runner, const Path& path, bool with_weights) {
            runner.engine().save(path, {.weights = with_weights});
          },
          WithoutGil())
      .def("refit",
           [](const Runner& runner, const nb::dict& weights, bool strict) {
             const NamedTensors tensors = share_all(weights);
             without_gil([&] { runner.engine().refit(tensors, {.strict = strict}); });
           })
      .def(
          "missing_weights", [](const Runner& runner) { return runner.engine().missing_weights(); },
          WithoutGil())
      .def("set_buffer",
           [](const Runner& runner, std::string_view name, nb::handle value) {
             const Tensor tensor = share(value, "the value for", name);
             Stream stream = current_stream(runner.engine().device());
             without_gil([&] { runner.engine().set_buffer(name, tensor, stream); });
           })
      .def("reset_buffer",
           [](const Runner& runner, std::string_view name) {
             Stream stream = current_stream(runner.engine().device());
             without_gil([&] { runner.engine().reset_buffer(name, stream); });
           })
      .def("weight", [](const Runner& runner, std::string_view name) {
        Stream stream = current_stream(runner.engine().device());
        return to_torch(without_gil([&] { return runner.engine().weight(name, stream); }));
      });

  module.def("read_weight_files",
             [](const std::vector<Path>& paths) { return to_dict(read_weight_files(paths)); });

  nb::class_<EngineFile>(module, "EngineFile")
      .def(nb::init<const Path&>(), WithoutGil())
      .def("program", &EngineFile::program, nb::rv_policy::copy)
      .def(
          "start",
          [](const EngineFile& file, int gpu, const Runner* lender, const StartOptions& options) {
            return Runner::start(file.program(), file.weights(), gpu, lender, options);
          },
          "gpu"_a, "lender"_a.none(), "options"_a = StartOptions());
}

}  // namespace
}  // namespace castiron::python

NB_MODULE(_native, module) {
  // PyTorch keeps modules alive past shutdown, which is no leak of ours.
  nanobind::set_leak_warnings(false);
  const nanobind::exception<castiron::Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__module__") = "castiron";
  error.attr("__doc__") = "Every failure that Castiron reports.";

  module.attr("__version__") = CASTIRON_VERSION;

  castiron::python::connect_to_torch();
  castiron::python::bind_program(module);
  castiron::python::bind_engine(module);
}
