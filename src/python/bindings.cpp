// castiron._native. python/castiron/_native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "compiler/compile.h"
#include "import/import.h"
#include "python/host_functions.h"
#include "python/runner.h"
#include "python/torch_tensors.h"
#include "runtime/engine.h"
#include "runtime/engine_file.h"
#include "runtime/report.h"
#include "runtime/tensors.h"

namespace castiron::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// A source that can be used without the GIL.
WeightSource lend(const Program& program, const nb::dict& weights) {
  std::map<std::string, Tensor> tensors;
  for (const WeightSpec& weight : program.signature.weights) {
    const char* name = weight.name.c_str();
    if (!weights.contains(name)) {
      fail("the exported program has no value for its weight '{}'.", name);
    }
    tensors.emplace(name, share(weights[name], "weight", name));
  }
  return [tensors = std::move(tensors)](const std::string& name) { return tensors.at(name); };
}

Runner start(const Program& program, const WeightSource& weights, int gpu, const Runner* lender) {
  const DLDevice device = program.target.device == Target::Device::Cuda ? DLDevice{kDLCUDA, gpu} : kHost;
  const auto make = [&] {
    const nb::gil_scoped_release unlocked;
    return make_engine(program, weights,
                       {.device = gpu,
                        .allocator = torch_allocator(device),
                        .draw_seed = torch_seeds(device),
                        .share = lender != nullptr ? &lender->engine() : nullptr});
  };
  return Runner(make());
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
  nb::class_<Program>(module, "Program")
      .def_prop_rw(
          "call_structure", [](const Program& program) { return program.signature.call_structure; },
          [](Program& program, std::string text) { program.signature.call_structure = std::move(text); })
      .def("state_dict_keys", &state_dict_keys)
      .def("report_json", &report_json)
      .def("report_text", &report_text)
      .def(
          "start",
          [](const Program& program, const nb::dict& weights, int gpu, const Runner* lender) {
            return start(program, lend(program, weights), gpu, lender);
          },
          "weights"_a, "gpu"_a, "lender"_a.none())
      .def("save", [](const Program& program, const Path& path, const nb::dict& weights) {
        const WeightSource source = lend(program, weights);
        const nb::gil_scoped_release unlocked;
        write_engine_file(path, program, source);
      });

  nb::class_<ImportOptions>(module, "ImportOptions")
      .def(nb::init<>())
      .def_rw("host_operators", &ImportOptions::host_operators)
      .def_rw("fallback_operators", &ImportOptions::fallback_operators)
      .def_rw("weight_identities", &ImportOptions::weight_identities)
      .def_rw("mutable_buffers", &ImportOptions::mutable_buffers);

  module.def(
      "compile",
      [](std::string_view graph_json, std::string target, bool portable, bool tf32_matmuls,
         bool tf32_convolutions, const ImportOptions& import) {
        return compile(graph_json, {.target = std::move(target),
                                    .portable = portable,
                                    .allow_tf32 = {tf32_matmuls, tf32_convolutions},
                                    .import = import});
      },
      "graph_json"_a, "target"_a, "portable"_a, "tf32_matmuls"_a, "tf32_convolutions"_a,
      "options"_a = ImportOptions(), WithoutGil());
  module.def("is_known_operator", &is_known_operator);
  module.def("register_host_function", &register_python_function);
}

void bind_engine(nb::module_& module) {
  nb::class_<Runner>(module, "Runner")
      .def("run", &Runner::run)
      .def(
          "save", [](const Runner& runner, const Path& path) { runner.engine().save(path); }, WithoutGil())
      .def("set_buffer",
           [](const Runner& runner, std::string_view name, nb::handle value) {
             const Engine& engine = runner.engine();
             engine.set_buffer(name, borrow(value, "the value for", name), current_stream(engine.device()));
           })
      .def("reset_buffer",
           [](const Runner& runner, std::string_view name) {
             runner.engine().reset_buffer(name, current_stream(runner.engine().device()));
           })
      .def("weight", [](const Runner& runner, std::string_view name) {
        const Engine& engine = runner.engine();
        return to_torch(engine.weight(name, current_stream(engine.device())));
      });

  nb::class_<EngineFile>(module, "EngineFile")
      .def(nb::init<const Path&>(), WithoutGil())
      .def("program", &EngineFile::program, nb::rv_policy::copy)
      .def(
          "start",
          [](const EngineFile& file, int gpu, const Runner* lender) {
            return start(
                file.program(), [&](const std::string& name) { return file.weight(name); }, gpu, lender);
          },
          "gpu"_a, "lender"_a.none());
}

}  // namespace
}  // namespace castiron::python

NB_MODULE(_native, module) {
  // PyTorch keeps modules alive past shutdown, which is no leak of ours.
  nanobind::set_leak_warnings(false);
  const nanobind::exception<castiron::Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__module__") = "castiron";
  error.attr("__doc__") = "Every failure that Castiron reports.";

  castiron::python::connect_to_torch();
  castiron::python::bind_program(module);
  castiron::python::bind_engine(module);
}
