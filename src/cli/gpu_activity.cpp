#include "cli/gpu_activity.h"

#include <cupti_activity.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/shared_library.h"

namespace castiron::cli {
namespace {

// Never closed: the driver calls into it until the process ends.
const SharedLibrary& cupti() {
  static const auto* const kLibrary =
      new SharedLibrary("libcupti.so.13", "Tracing a GPU needs CUPTI 13: install nvidia-cuda-cupti.");
  return *kLibrary;
}

#define CASTIRON_CUPTI(name) cupti().function<decltype(name)>(#name)

void check(CUptiResult result) {
  if (result != CUPTI_SUCCESS) {
    const char* text = "an unknown error";
    CASTIRON_CUPTI(cuptiGetResultString)(result, &text);
    fail("CUPTI failed: {}", text);
  }
}

// CUPTI's callbacks take no context, and run on a thread of its own.
struct Collected {
  std::mutex mutex;
  std::vector<GpuKernelRun> runs;
  uint64_t origin = 0;  ///< Its nanoseconds are too many for a double.
};

Collected& collected() {
  static Collected state;
  return state;
}

void provide_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  constexpr size_t kBufferBytes = 1 << 20;
  *buffer = static_cast<uint8_t*>(std::malloc(kBufferBytes));
  *size = *buffer != nullptr ? kBufferBytes : 0;
  *most_records = 0;  // As many as fit.
}

void read_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/, size_t used) {
  Collected& state = collected();
  const std::scoped_lock lock(state.mutex);
  const auto microseconds = [&](uint64_t time) {
    state.origin = state.origin == 0 ? time : state.origin;
    return static_cast<double>(static_cast<int64_t>(time - state.origin)) / 1000;
  };
  CUpti_Activity* record = nullptr;
  while (CASTIRON_CUPTI(cuptiActivityGetNextRecord)(buffer, used, &record) == CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel10*>(record);
      state.runs.push_back(
          {kernel.name != nullptr ? kernel.name : "", microseconds(kernel.start), microseconds(kernel.end)});
    }
  }
  std::free(buffer);
}

}  // namespace

GpuActivity::GpuActivity() {
  check(CASTIRON_CUPTI(cuptiActivityRegisterCallbacks)(provide_buffer, read_buffer));
  check(CASTIRON_CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
}

GpuActivity::~GpuActivity() {
  CASTIRON_CUPTI(cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

std::vector<GpuKernelRun> GpuActivity::take_runs() {
  check(CASTIRON_CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  const std::scoped_lock lock(collected().mutex);
  std::vector<GpuKernelRun> runs = std::exchange(collected().runs, {});
  std::ranges::sort(runs, {}, &GpuKernelRun::end);
  return runs;
}

}  // namespace castiron::cli
