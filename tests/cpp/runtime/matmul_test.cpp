// Every kind of view that a MatmulStep allows, against plain loops. Small integers keep both exact.
#include <gtest/gtest.h>

#include "programs.h"

namespace castiron::testing {
namespace {

constexpr int64_t kStorage = 4096;

using Strides = std::array<int64_t, 3>;

struct Sizes {
  int64_t batch;
  int64_t m;
  int64_t n;
  int64_t k;
};

std::vector<Strides> layouts(int64_t batch, int64_t rows, int64_t k) {
  return {
      {rows * k, k, 1},            // dense
      {rows * k, 1, rows},         // transposed
      {rows * (k + 3), k + 3, 1},  // padded rows
      {1000, 1, rows + 2},         // padded columns
      {k, batch * k, 1},           // interleaved, as attention's heads are
      {0, k, 1},                   // shared
      {k, k, 1},                   // overlapping windows
  };
}

float value_at(int64_t position) {
  return static_cast<float>((position * position % 11) - 5);
}

std::vector<float> by_loops(Sizes sizes, Strides a, Strides b) {
  std::vector<float> out;
  for (int64_t batch = 0; batch < sizes.batch; ++batch) {
    for (int64_t m = 0; m < sizes.m; ++m) {
      for (int64_t n = 0; n < sizes.n; ++n) {
        float sum = value_at(n);
        for (int64_t k = 0; k < sizes.k; ++k) {
          sum += value_at(1 + (batch * a[0]) + (m * a[1]) + (k * a[2])) *
                 value_at(2 + (batch * b[0]) + (n * b[1]) + (k * b[2]));
        }
        out.push_back(sum);
      }
    }
  }
  return out;
}

std::vector<float> by_engine(Sizes sizes, Strides a, Strides b) {
  const Buffer input{Space::Input, 0};
  const Shape out{sizes.batch, sizes.m, sizes.n};
  Program program = empty_program();
  program.signature.inputs = {{{"storage", DType::Float32, {kStorage}}}};
  program.signature.outputs = {{"out", DType::Float32, out}};
  program.plans[0].steps.push_back(
      {"matmul",
       MatmulStep{.a = {input, DType::Float32, 1, {sizes.batch, sizes.m, sizes.k}, {a[0], a[1], a[2]}},
                  .b = {input, DType::Float32, 2, {sizes.batch, sizes.n, sizes.k}, {b[0], b[1], b[2]}},
                  .bias = dense_view(Space::Input, 0, {sizes.n}),
                  .out = dense_view(Space::Output, 0, out)}});

  const Tensor storage = counting({kStorage});
  for (int64_t i = 0; i < kStorage; ++i) {
    static_cast<float*>(storage.data())[i] = value_at(i);
  }
  return values_of(make_engine(program, {}).context().run({{"storage", storage}})[0]);
}

TEST(CpuMatmul, AgreesWithLoopsForEveryLayout) {
  for (const Sizes sizes : {Sizes{1, 5, 7, 9}, Sizes{3, 17, 18, 19}, Sizes{3, 1, 7, 9}, Sizes{3, 5, 1, 9},
                            Sizes{3, 5, 7, 1}, Sizes{2, 1, 1, 1}, Sizes{2, 5, 7, 0}, Sizes{2, 0, 7, 9}}) {
    for (const Strides& a : layouts(sizes.batch, sizes.m, sizes.k)) {
      for (const Strides& b : layouts(sizes.batch, sizes.n, sizes.k)) {
        ASSERT_EQ(by_engine(sizes, a, b), by_loops(sizes, a, b))
            << describe(std::array{sizes.batch, sizes.m, sizes.n, sizes.k}) << describe(a) << describe(b);
      }
    }
  }
}

}  // namespace
}  // namespace castiron::testing
