// CUDA's driver API. It is opened at first use, so that this module loads, and can say what is missing, on a
// machine that has no driver.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <memory>
#include <string_view>
#include <type_traits>

#include "base/shared_library.h"

namespace castiron::cuda {

// cuda.h renames most functions to a versioned symbol. The name is expanded before it is quoted, so the
// symbol that is found always has the type that the header declares.
#define CASTIRON_QUOTE(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a member's name
#define CASTIRON_DRIVER_FUNCTION(name) \
  decltype(::name)* name = library.function<decltype(::name)>(CASTIRON_QUOTE(name))
// NOLINTEND(bugprone-macro-parentheses)

struct Driver {
  SharedLibrary library;

  CASTIRON_DRIVER_FUNCTION(cuCtxPopCurrent);
  CASTIRON_DRIVER_FUNCTION(cuCtxPushCurrent);
  CASTIRON_DRIVER_FUNCTION(cuCtxSynchronize);
  CASTIRON_DRIVER_FUNCTION(cuDeviceGet);
  CASTIRON_DRIVER_FUNCTION(cuDeviceGetAttribute);
  CASTIRON_DRIVER_FUNCTION(cuDeviceGetCount);
  CASTIRON_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain);
  CASTIRON_DRIVER_FUNCTION(cuEventCreate);
  CASTIRON_DRIVER_FUNCTION(cuEventDestroy);
  CASTIRON_DRIVER_FUNCTION(cuEventRecord);
  CASTIRON_DRIVER_FUNCTION(cuFuncSetAttribute);
  CASTIRON_DRIVER_FUNCTION(cuGetErrorString);
  CASTIRON_DRIVER_FUNCTION(cuGraphDestroy);
  CASTIRON_DRIVER_FUNCTION(cuGraphExecDestroy);
  CASTIRON_DRIVER_FUNCTION(cuGraphExecKernelNodeSetParams);
  CASTIRON_DRIVER_FUNCTION(cuGraphInstantiateWithFlags);
  CASTIRON_DRIVER_FUNCTION(cuGraphLaunch);
  CASTIRON_DRIVER_FUNCTION(cuInit);
  CASTIRON_DRIVER_FUNCTION(cuLaunchKernelEx);
  CASTIRON_DRIVER_FUNCTION(cuMemAlloc);
  CASTIRON_DRIVER_FUNCTION(cuMemFree);
  CASTIRON_DRIVER_FUNCTION(cuMemFreeHost);
  CASTIRON_DRIVER_FUNCTION(cuMemHostAlloc);
  CASTIRON_DRIVER_FUNCTION(cuMemcpy);
  CASTIRON_DRIVER_FUNCTION(cuMemcpyAsync);
  CASTIRON_DRIVER_FUNCTION(cuMemsetD8Async);
  CASTIRON_DRIVER_FUNCTION(cuModuleGetFunction);
  CASTIRON_DRIVER_FUNCTION(cuModuleLoadData);
  CASTIRON_DRIVER_FUNCTION(cuModuleUnload);
  CASTIRON_DRIVER_FUNCTION(cuStreamBeginCapture);
  CASTIRON_DRIVER_FUNCTION(cuStreamCreate);
  CASTIRON_DRIVER_FUNCTION(cuStreamDestroy);
  CASTIRON_DRIVER_FUNCTION(cuStreamEndCapture);
  CASTIRON_DRIVER_FUNCTION(cuStreamGetCaptureInfo);
  CASTIRON_DRIVER_FUNCTION(cuStreamIsCapturing);
  CASTIRON_DRIVER_FUNCTION(cuStreamSynchronize);
  CASTIRON_DRIVER_FUNCTION(cuStreamWaitEvent);
  CASTIRON_DRIVER_FUNCTION(cuTensorMapEncodeIm2col);
  CASTIRON_DRIVER_FUNCTION(cuTensorMapEncodeTiled);
  CASTIRON_DRIVER_FUNCTION(cuThreadExchangeStreamCaptureMode);
};

#undef CASTIRON_DRIVER_FUNCTION
#undef CASTIRON_QUOTE

/// Throws if there is no driver, or it is too old.
const Driver& driver();

/// Throws unless `result` is success. `action` completes "CUDA could not ...".
void check(CUresult result, std::string_view action);

inline CUdeviceptr device_pointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

/// Makes a context current on this thread, and puts the caller's back. It never throws, so destructors can
/// use it: if the context is unusable, the calls made within the scope say so.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ContextScope(ContextScope&&) = delete;
  ContextScope& operator=(ContextScope&&) = delete;
  ~ContextScope();

 private:
  bool pushed_;
};

/// A ContextScope for making and freeing resources. Those calls would otherwise be refused during a caller's
/// stream capture, and ruin it, though they put no work on any stream.
class ResourceScope {
 public:
  explicit ResourceScope(CUcontext context);
  ResourceScope(const ResourceScope&) = delete;
  ResourceScope& operator=(const ResourceScope&) = delete;
  ResourceScope(ResourceScope&&) = delete;
  ResourceScope& operator=(ResourceScope&&) = delete;
  ~ResourceScope();

 private:
  ContextScope context_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Calls `destroy(handle)`, within `context`, when the last copy goes.
template <class Handle, class Destroy>
Owned<Handle> own(CUcontext context, Handle handle, Destroy destroy) {
  return {handle, [context, destroy](Handle owned) {
            const ResourceScope scope(context);
            destroy(owned);
          }};
}

}  // namespace castiron::cuda
