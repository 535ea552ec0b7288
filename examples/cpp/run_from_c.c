// Runs a CPU engine with one float32 input and one float32 output, at its smallest size, on the values 0, 1,
// 2, ..., and prints the output. If a safetensors file is named, the weights come from there.
//
//   run_from_c model.iron [weights.safetensors]
#include <castiron/castiron.h>
#include <stdio.h>
#include <stdlib.h>

static void check(castiron_status status) {
  if (status != CASTIRON_OK) {
    fprintf(stderr, "error: %s\n", castiron_last_error());
    exit(1);
  }
}

static size_t count_elements(const int64_t* shape, int ndim) {
  size_t count = 1;
  for (int axis = 0; axis < ndim; ++axis) {
    count *= shape[axis];
  }
  return count;
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fputs("usage: run_from_c ENGINE [WEIGHTS]\n", stderr);
    return 2;
  }
  castiron_engine* engine = NULL;
  check(castiron_engine_load(argv[1], NULL, &engine));
  if (argc > 2) {
    check(castiron_engine_refit_from_file(engine, argv[2], /*strict=*/1));
  }

  const castiron_tensor_info* inputs = NULL;
  size_t input_count = 0;
  check(castiron_engine_inputs(engine, &inputs, &input_count));
  if (input_count != 1) {
    fputs("error: the engine must have one input\n", stderr);
    return 1;
  }
  const size_t count = count_elements(inputs->min_shape, inputs->ndim);
  float* values = malloc(count * sizeof(float));
  for (size_t i = 0; i < count; ++i) {
    values[i] = (float)i;
  }
  const DLTensor input = {.data = values,
                          .device = {kDLCPU, 0},
                          .ndim = inputs->ndim,
                          .dtype = {kDLFloat, 32, 1},
                          .shape = (int64_t*)inputs->min_shape};

  castiron_context* context = NULL;
  check(castiron_context_create(engine, &context));
  DLManagedTensor* output = NULL;
  check(castiron_run(context, &input, 1, &output, 1, /*stream=*/NULL));
  const DLTensor result = output->dl_tensor;
  for (size_t i = 0; i < count_elements(result.shape, result.ndim); ++i) {
    printf("%.9g\n", ((const float*)result.data)[i]);
  }

  output->deleter(output);
  castiron_context_destroy(context);
  castiron_engine_destroy(engine);
  free(values);
  return 0;
}
