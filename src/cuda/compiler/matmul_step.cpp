// Chooses the kernel for a matmul or a convolution, or several where its rows vary.
#include "cuda/compiler/alternatives.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/matmul_epilogue.h"
#include "cuda/compiler/matmul_few_rows.h"
#include "cuda/compiler/matmul_kernel.h"
#include "cuda/compiler/matmul_tiles.h"

namespace castiron::cuda {
namespace {

// One for each row count among the plan's samples.
std::vector<MatmulProblem> sampled_problems(const MatmulShape& shape, const Schedule& schedule,
                                            const EpilogueCost& epilogue) {
  const MatmulProblem typical = problem_of(shape, schedule.typical_sizes, epilogue);
  std::vector<MatmulProblem> problems;
  for (const std::vector<int64_t>& sizes : schedule.sample_sizes) {
    const MatmulProblem problem = problem_of(shape, sizes, epilogue);
    if (problem.m < typical.m && (problems.empty() || problem.m > problems.back().m)) {
      problems.push_back(problem);
    }
  }
  problems.push_back(typical);
  return problems;
}

}  // namespace

GeneratedStep generate_matmul(const Group& group, const Schedule& schedule) {
  if (has_few_rows(group.anchor, schedule.typical_sizes)) {
    return generate_few_rows(group, schedule);
  }
  const MatmulShape shape = shape_of(group.anchor, group.pairs_columns);
  const std::vector<MatmulProblem> problems =
      sampled_problems(shape, schedule, cost_of_epilogue(group, schedule));
  const std::vector<MatmulTiling> tilings = choose_tilings(problems);

  Alternatives alternatives(shape.m);
  for (size_t i = 0; i < tilings.size(); ++i) {
    alternatives.add(parts_of(problems[i].m, kSlabRows) * kSlabRows, tilings[i].name(),
                     [&] { return generate_tiled(group, schedule, tilings[i]); });
  }
  return std::move(alternatives).finish();
}

}  // namespace castiron::cuda
