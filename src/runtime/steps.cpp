#include "runtime/steps.h"

#include <set>

namespace castiron {

std::vector<const Plan*> plans_of_calls(const Program& program) {
  std::vector<const Plan*> plans;
  for (const Stage& stage : program.stages) {
    for (const Plan& plan : stage.plans) {
      plans.push_back(&plan);
    }
  }
  for (const Plan& plan : program.plans) {
    plans.push_back(&plan);
  }
  return plans;
}

std::vector<Buffer> buffers_used_by(const Step& step) {
  std::set<Buffer> buffers;
  if (const auto* matmul = std::get_if<MatmulStep>(&step.action)) {
    buffers = {matmul->a.buffer, matmul->b.buffer, matmul->out.buffer};
    if (matmul->bias) {
      buffers.insert(matmul->bias->buffer);
    }
    if (matmul->groups) {
      buffers.insert(matmul->groups->ends.buffer);
    }
  } else {
    for (const Argument& argument : std::get<KernelStep>(step.action).arguments) {
      if (const auto* buffer = std::get_if<Buffer>(&argument)) {
        buffers.insert(*buffer);
      } else if (const auto* map = std::get_if<TensorMap>(&argument)) {
        buffers.insert(map->view.buffer);
      }
    }
  }
  return {buffers.begin(), buffers.end()};
}

std::vector<int> weights_used_by(const Step& step) {
  std::vector<int> weights;
  for (const Buffer buffer : buffers_used_by(step)) {
    if (buffer.space == Space::Weight) {
      weights.push_back(buffer.index);
    }
  }
  return weights;
}

std::string kind_of(const Program& program, const Step& step) {
  const auto* launch = std::get_if<KernelStep>(&step.action);
  return launch != nullptr ? program.kernels.at(launch->kernel).kind : "library_matmul";
}

}  // namespace castiron
