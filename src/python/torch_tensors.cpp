#include "python/torch_tensors.h"

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "base/error.h"
#include "runtime/tensors.h"

namespace castiron::python {
namespace {

// DLPack 1.3's DLManagedTensorVersioned and DLPackExchangeAPI, which the headers in Debian predate.
constexpr uint32_t kMajorVersion = 1;

struct ManagedTensor {
  uint32_t major_version = kMajorVersion;
  uint32_t minor_version = 0;
  void* context = nullptr;
  void (*deleter)(ManagedTensor* self) = nullptr;
  uint64_t flags = 0;
  DLTensor view{};
};

struct ExchangeTable {
  using SetError = void(void* context, const char* kind, const char* message);

  uint32_t major_version;
  uint32_t minor_version;
  const void* previous_table;
  int (*allocate)(DLTensor* prototype, ManagedTensor** out, void* error_context, SetError* set_error);
  int (*managed_from_object)(void* object, ManagedTensor** out);
  int (*managed_to_object)(ManagedTensor* tensor, void** out);
  int (*view_from_object)(void* object, DLTensor* out);
  int (*current_stream)(DLDeviceType device_type, int32_t device_id, void** out);
};

const ExchangeTable* table = nullptr;
PyTypeObject* tensor_type = nullptr;

/// Takes the pending Python exception, and returns its first line.
std::string take_python_error() {
  const nb::python_error error;
  const std::string message = nb::str(error.value()).c_str();
  return message.substr(0, message.find('\n'));
}

std::shared_ptr<ManagedTensor> take_ownership(ManagedTensor* tensor) {
  return {tensor, tensor->deleter};
}

}  // namespace

void connect_to_torch() {
  nb::object type = nb::module_::import_("torch").attr("Tensor");
  const auto capsule = nb::cast<nb::capsule>(type.attr("__dlpack_c_exchange_api__"));
  table = static_cast<const ExchangeTable*>(capsule.data("dlpack_exchange_api"));
  tensor_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
  if (table->major_version != kMajorVersion) {
    fail("this PyTorch speaks DLPack {}, but Castiron needs version {}.", table->major_version,
         kMajorVersion);
  }
}

DLTensor borrow(nb::handle tensor, std::string_view role, std::string_view name) {
  if (PyObject_TypeCheck(tensor.ptr(), tensor_type) == 0) {
    fail("{} '{}' must be a torch.Tensor, but is a {}.", role, name, nb::inst_name(tensor).c_str());
  }
  DLTensor view{};
  if (table->view_from_object(tensor.ptr(), &view) != 0) {
    fail("{} '{}' must be a strided tensor with its data on the CPU or a GPU: {}", role, name,
         take_python_error());
  }
  return view;
}

Tensor share(nb::handle tensor, std::string_view role, std::string_view name) {
  const DLTensor view = borrow(tensor, role, name);
  ManagedTensor* managed = nullptr;
  if (table->managed_from_object(tensor.ptr(), &managed) != 0) {
    fail("cannot share {} '{}': {}", role, name, take_python_error());
  }
  return {view, take_ownership(managed)};
}

nb::object to_torch(Tensor tensor) {
  struct Loan {
    Tensor tensor;
    ManagedTensor managed;
  };
  auto* loan = new Loan{.tensor = std::move(tensor)};
  loan->managed.context = loan;
  loan->managed.deleter = [](ManagedTensor* self) { delete static_cast<Loan*>(self->context); };
  loan->managed.view = loan->tensor;

  void* object = nullptr;
  if (table->managed_to_object(&loan->managed, &object) != 0) {
    fail("cannot hand a tensor to PyTorch: {}", take_python_error());
  }
  return nb::steal(static_cast<PyObject*>(object));
}

Stream current_stream(DLDevice device) {
  Stream stream = nullptr;
  if (device.device_type != kDLCPU &&
      table->current_stream(device.device_type, device.device_id, &stream) != 0) {
    fail("cannot get PyTorch's current stream on {}: {}", describe(device), take_python_error());
  }
  return stream;
}

Allocator torch_allocator(DLDevice device) {
  return [device](size_t bytes, Stream /*stream*/) {
    auto size = static_cast<int64_t>(bytes);
    DLTensor prototype{.device = device, .ndim = 1, .dtype = to_dlpack(DType::UInt8), .shape = &size};
    const auto set_error = [](void* context, const char* /*kind*/, const char* message) {
      *static_cast<std::string*>(context) = message;
    };

    ManagedTensor* managed = nullptr;
    std::string error;
    if (table->allocate(&prototype, &managed, &error, set_error) != 0) {
      fail("cannot allocate {} bytes on {}: {}", bytes, describe(device), error.substr(0, error.find('\n')));
    }
    return std::shared_ptr<void>(take_ownership(managed), first_element(managed->view));
  };
}

}  // namespace castiron::python
