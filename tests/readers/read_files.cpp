// Reads each file that is named on standard input, and answers "read" or "refused". Anything but a
// castiron::Error ends the process, as a sanitizer's finding does.
#include <castiron/safetensors.h>

#include <iostream>
#include <string>

#include "base/error.h"
#include "cli/npy.h"
#include "import/archive.h"
#include "import/import.h"
#include "runtime/engine_file.h"
#include "runtime/report.h"
#include "runtime/tensors.h"
#include "runtime/weight_budget.h"

namespace castiron {
namespace {

/// Reads the two ends of the memory that a tensor claims.
void touch(const Tensor& tensor) {
  if (const std::span<const volatile std::byte> bytes = footprint(tensor); !bytes.empty()) {
    [[maybe_unused]] const std::byte ends = bytes.front() | bytes.back();
  }
}

void read_archive(const std::filesystem::path& path) {
  const Archive archive(path);
  const ImportedProgram program =
      import_program(archive.graph_json(), {.weight_identities = archive.weight_identities()});
  for (const WeightSpec& weight : program.signature.weights) {
    touch(to_tensor(archive.weight(weight.name)));
  }
}

void read_engine(const std::filesystem::path& path) {
  const EngineFile file(path);
  report_text(file.program());
  report_json(file.program());
  report_dot(file.program());
  smallest_weight_budget(file.program());
  for (const WeightSpec& spec : file.program().signature.weights) {
    if (const std::optional<Tensor> weight = file.weight(spec.name)) {
      touch(*weight);
    }
  }
}

void read(const std::filesystem::path& path) {
  if (path.extension() == ".pt2") {
    read_archive(path);
  } else if (path.extension() == ".iron") {
    read_engine(path);
  } else if (path.extension() == ".npy") {
    touch(cli::read_npy(path));
  } else {
    for (const auto& [name, tensor] : read_safetensors(path)) {
      touch(tensor);
    }
  }
}

}  // namespace
}  // namespace castiron

int main() {
  for (std::string path; std::getline(std::cin, path);) {
    try {
      castiron::read(path);
      std::cout << "read" << std::endl;
    } catch (const castiron::Error&) {
      std::cout << "refused" << std::endl;
    }
  }
}
