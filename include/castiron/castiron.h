/* Castiron's C interface, for C99 and for other languages. docs/c.md is its manual.
 *
 * It is stable: later versions only add functions. A function that returns castiron_status has set its
 * results only if that is CASTIRON_OK. The threading rules are those of castiron/engine.h.
 */
#ifndef CASTIRON_CASTIRON_H
#define CASTIRON_CASTIRON_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CASTIRON_API_VERSION 1

typedef enum castiron_status { CASTIRON_OK = 0, CASTIRON_ERROR = 1 } castiron_status;

typedef struct castiron_options castiron_options;
typedef struct castiron_engine castiron_engine;
typedef struct castiron_context castiron_context;
typedef struct castiron_host_call castiron_host_call;

/* The library's CASTIRON_API_VERSION, which may be later than this header's. */
int castiron_api_version(void);

/* Why this thread's latest failed call failed. Valid until another of its calls fails. */
const char* castiron_last_error(void);

/* Options for loading. Each `destroy` in this header accepts null. */

castiron_status castiron_options_create(castiron_options** options);
void castiron_options_destroy(castiron_options* options);
castiron_status castiron_options_set_device(castiron_options* options, int gpu);
castiron_status castiron_options_set_weight_budget(castiron_options* options, size_t bytes);
castiron_status castiron_options_set_check_indices(castiron_options* options, int check);
castiron_status castiron_options_set_share(castiron_options* options, const castiron_engine* lender);

/* Returns memory on the engine's device, aligned to 16 bytes, or null if there is none. */
typedef void* (*castiron_allocate)(void* user, size_t bytes, void* stream);
/* Work on `stream` may still be using the memory, so it must be reused in stream order. */
typedef void (*castiron_release)(void* user, void* memory, void* stream);
castiron_status castiron_options_set_allocator(castiron_options* options, castiron_allocate allocate,
                                               castiron_release release, void* user);

/* Engines. One holds machine code: load only those that you would run as a program. `options` may be null. */

castiron_status castiron_engine_load(const char* path, const castiron_options* options,
                                     castiron_engine** engine);
/* Its contexts and outputs stay valid. */
void castiron_engine_destroy(castiron_engine* engine);
castiron_status castiron_engine_save(const castiron_engine* engine, const char* path, int with_weights);
castiron_status castiron_engine_device(const castiron_engine* engine, DLDevice* device);

/* Its pointers are valid while the engine is. Ranges are inclusive, and INT64_MAX means unbounded. */
typedef struct castiron_tensor_info {
  const char* name;
  DLDataType dtype;
  int32_t ndim;
  const int64_t* min_shape;
  const int64_t* max_shape;
  int32_t is_written;
  /* A Python int: a 0-d int64 tensor on the host, with a value in this range. */
  int32_t is_integer;
  int64_t min_value;
  int64_t max_value;
} castiron_tensor_info;

castiron_status castiron_engine_inputs(const castiron_engine* engine, const castiron_tensor_info** inputs,
                                       size_t* count);
castiron_status castiron_engine_outputs(const castiron_engine* engine, const castiron_tensor_info** outputs,
                                        size_t* count);

/* If a refit is refused, nothing has changed. Unless `strict`, names that the engine lacks are skipped. */
castiron_status castiron_engine_refit(castiron_engine* engine, const char* const* names,
                                      const DLTensor* values, size_t count, int strict);
castiron_status castiron_engine_refit_from_file(castiron_engine* engine, const char* safetensors_path,
                                                int strict);
castiron_status castiron_engine_set_buffer(castiron_engine* engine, const char* name, const DLTensor* value,
                                           void* stream);
castiron_status castiron_engine_reset_buffers(castiron_engine* engine, void* stream);

/* Contexts: one for each thread and stream. Inputs and outputs are in the engine's order, and `stream` is a
 * cudaStream_t or null. */

castiron_status castiron_context_create(const castiron_engine* engine, castiron_context** context);
void castiron_context_destroy(castiron_context* context);
castiron_status castiron_context_seed(castiron_context* context, uint64_t seed);

/* Free each output by calling its `deleter`. */
castiron_status castiron_run(castiron_context* context, const DLTensor* inputs, size_t input_count,
                             DLManagedTensor** outputs, size_t output_count, void* stream);

/* Returns dense memory for output `index`, aligned to 16 bytes, on the engine's device. Null fails the call.
 */
typedef void* (*castiron_provide_output)(void* user, size_t index, const int64_t* shape, int32_t ndim);
castiron_status castiron_run_into(castiron_context* context, const DLTensor* inputs, size_t input_count,
                                  castiron_provide_output provide_output, void* user, void* stream);

/* Host functions serve an operator, such as "mylib.scale.default", in the engines loaded from then on. */

typedef castiron_status (*castiron_host_function)(void* user, castiron_host_call* call);
castiron_status castiron_register_host_function(const char* name, castiron_host_function function,
                                                void* user);

/* Arguments, by their names in the operator's schema. They are valid until the function returns. */
castiron_status castiron_host_tensor(const castiron_host_call* call, const char* name, DLTensor* value);
castiron_status castiron_host_integer(const castiron_host_call* call, const char* name, int64_t* value);
castiron_status castiron_host_float(const castiron_host_call* call, const char* name, double* value);
castiron_status castiron_host_stream(const castiron_host_call* call, void** stream);
/* Adds the next result, and gives its dense memory for the function to fill. */
castiron_status castiron_host_add_result(castiron_host_call* call, DLDataType dtype, const int64_t* shape,
                                         int32_t ndim, void** data);

#ifdef __cplusplus
}
#endif

#endif /* CASTIRON_CASTIRON_H */
