// Casts and copies. Values have no device or memory format, so those arguments only decide about aliasing.
#include <algorithm>

#include "import/aten/formulas.h"
#include "import/aten/views.h"

namespace castiron::aten {
namespace {

DType target_dtype(const Call& call) {
  if (call.has("other")) {
    return call.tensor("other").dtype();
  }
  return call.dtype("dtype").value_or(call.tensor("self").dtype());
}

/// `self` if it is already in the memory format that was asked for, which is when the strides stay the same.
Tensor in_memory_format(const Call& call) {
  const auto example = [&](const exported::SymInt& stride) { return call.sizes().example(stride); };
  const bool aliases =
      std::ranges::equal(call.record_of("self").strides, call.result_record().strides, {}, example, example);
  const Tensor x = call.tensor("self");
  return view_or_copy(call, reshaping(x, x.shape()), aliases);
}

/// `self` itself, unless something about it changes.
Tensor to(const Call& call) {
  const Tensor x = call.tensor("self");
  const DType dtype = target_dtype(call);
  const bool moves = call.record_of("self").device != call.result_record().device;
  if (dtype != x.dtype() || moves || call.flag("copy")) {
    return Tensor(ir::cast(x.read(), dtype));
  }
  const bool keeps_format =
      call.memory_format().value_or(exported::MemoryFormat::Preserve) == exported::MemoryFormat::Preserve;
  return keeps_format ? x : in_memory_format(call);
}

}  // namespace

void define_copies(Operators& ops) {
  ops.view({"to.dtype", "to.device", "to.other", "to.dtype_layout", "type_as"}, to);
  ops.view({"contiguous"}, in_memory_format);
  ops.define({"_to_copy"}, [](const Call& call) { return ir::cast(call.value("self"), target_dtype(call)); });
  ops.define({"clone", "lift_fresh_copy", "_lazy_clone"},
             [](const Call& call) { return call.value("self"); });
  ops.define({"copy"}, [](const Call& call) {
    const Tensor self = call.tensor("self");
    return call.sizes().broadcast(ir::cast(call.value("src"), self.dtype()), self.shape());
  });
  ops.allow_any_dtype({"_to_copy", "clone", "lift_fresh_copy", "_lazy_clone", "copy"});

  // Export adds this beside a cast, to pin the dtype and device that it saw. An engine fixes both.
  ops.define({"_assert_tensor_metadata"}, [](const Call&) { return Results(); });
}

}  // namespace castiron::aten
