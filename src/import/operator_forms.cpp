// The forms of an op that need no entry in the table: in place, with `out=`, and as a copy of a view.
#include <algorithm>

#include "base/error.h"
#include "import/operators.h"
#include "ir/builder.h"

namespace castiron::aten {
namespace {

using exported::Argument;
using exported::Reference;
using Form = Operators::Form;

constexpr std::string_view kAtenPrefix = "torch.ops.aten.";

struct Spelling {
  std::string name;
  Form form;
};

/// The forms whose names do not follow from the functional op's.
std::optional<Spelling> irregular_spelling(std::string_view name) {
  static const std::map<std::string_view, std::string_view> in_place{
      {"float_power_.Scalar", "float_power.Tensor_Scalar"},
      {"float_power_.Tensor", "float_power.Tensor_Tensor"},
      {"floor_divide_.Tensor", "floor_divide"},
      {"ldexp_", "ldexp.Tensor"},
      {"pow_.Scalar", "pow.Tensor_Scalar"},
      {"pow_.Tensor", "pow.Tensor_Tensor"},
      {"transpose_", "transpose.int"},
  };
  static const std::map<std::string_view, std::string_view> out{
      {"all.all_out", "all"},
      {"any.all_out", "any"},
      {"div.out_mode", "div.Tensor_mode"},
      {"divide.out_mode", "divide.Tensor_mode"},
      {"empty.out", "empty.memory_format"},
      {"frobenius_norm.out", "frobenius_norm.dim"},
      {"kthvalue.values", "kthvalue"},
      {"log_sigmoid_forward.output", "log_sigmoid_forward"},
      {"max.dim_max", "max.dim"},
      {"max.out", "max.other"},
      {"max.unary_out", "max"},
      {"mean.dtype_out", "mean"},
      {"median.dim_values", "median.dim"},
      {"min.dim_min", "min.dim"},
      {"min.out", "min.other"},
      {"min.unary_out", "min"},
      {"mode.values", "mode"},
      {"nanmedian.dim_values", "nanmedian.dim"},
      {"norm.dtype_out", "norm.ScalarOpt_dim_dtype"},
      {"norm.out", "norm.ScalarOpt_dim"},
      {"prod.int_out", "prod.dim_int"},
      {"sort.values", "sort"},
      {"sort.values_stable", "sort.stable"},
      {"sum.IntList_out", "sum.dim_IntList"},
      {"topk.values", "topk"},
      {"xlogy.OutScalar_Other", "xlogy.Scalar_Other"},
      {"xlogy.OutScalar_Self", "xlogy.Scalar_Self"},
      {"xlogy.OutTensor", "xlogy.Tensor"},
  };
  if (const auto found = in_place.find(name); found != in_place.end()) {
    return Spelling{std::string(found->second), Form::InPlace};
  }
  if (const auto found = out.find(name); found != out.end()) {
    return Spelling{std::string(found->second), Form::Out};
  }
  return std::nullopt;
}

std::string_view without_suffix(std::string_view text, std::string_view suffix) {
  return text.substr(0, text.size() - (text.ends_with(suffix) ? suffix.size() : 0));
}

/// The entries that could serve `name`, in order of preference.
std::vector<Spelling> spellings_of(std::string_view name) {
  if (const std::optional<Spelling> irregular = irregular_spelling(name)) {
    return {*irregular};
  }
  const std::string op(name.substr(0, name.find('.')));
  const std::string overload(name.substr(op.size()));
  const std::string viewing_op(without_suffix(op, "_copy"));
  if (op.starts_with("__i")) {
    return {{"__" + op.substr(3) + overload, Form::InPlace}};
  }
  if (op.ends_with('_') && !op.starts_with("__")) {
    return {{op.substr(0, op.size() - 1) + overload, Form::InPlace}};
  }
  if (overload == ".out") {
    return {{op, Form::Out}, {op + ".Tensor", Form::Out}, {viewing_op, Form::Out}};
  }
  if (overload.ends_with("_out")) {
    const std::string functional(without_suffix(overload, "_out"));
    return {{op + functional, Form::Out}, {viewing_op + functional, Form::Out}};
  }
  return {{viewing_op + overload, Form::Copy}};
}

void collect_dtypes(const Argument& argument, const exported::Graph& graph, std::vector<DType>& dtypes) {
  if (const auto* list = argument.as<Argument::List>()) {
    for (const Argument& element : *list) {
      collect_dtypes(element, graph, dtypes);
    }
  }
  if (argument.as<std::complex<double>>() != nullptr) {
    dtypes.push_back(DType::Complex128);
  }
  const auto* reference = argument.as<Reference>();
  if (reference != nullptr && reference->kind == Reference::Kind::Tensor) {
    dtypes.push_back(graph.tensor(reference->name).dtype);
  }
}

/// The dtypes that an ATen op computes on. One that gives no tensor only asks about sizes, so it has none.
std::vector<DType> dtypes_of(const Call& call) {
  std::vector<DType> dtypes;
  for (const Argument& output : call.node().outputs) {
    collect_dtypes(output, *call.scope().graph, dtypes);
  }
  if (dtypes.empty() || !call.node().target.starts_with("torch.ops.") ||
      call.node().target.starts_with("torch.ops.higher_order.")) {
    return {};
  }
  for (const exported::NamedArgument& input : call.node().inputs) {
    collect_dtypes(input.argument, *call.scope().graph, dtypes);
  }
  return dtypes;
}

const Lowering& lowering_for_dtypes(const Operators::Match& match, const Call& call) {
  const std::vector<DType> dtypes = dtypes_of(call);
  if (!match.takes_float8 && std::ranges::any_of(dtypes, is_float8)) {
    fail("Castiron does not support this operator on float8 tensors. Cast them to a wider type first.");
  }
  if (std::ranges::none_of(dtypes, is_complex)) {
    return *match.lowering;
  }
  if (match.complex_lowering == nullptr) {
    fail("Castiron does not support this operator on complex tensors. Apply it to torch.view_as_real(x).");
  }
  return *match.complex_lowering;
}

const Tensor& tensor_in(const Object& object) {
  const auto* tensor = std::get_if<Tensor>(&object);
  if (tensor == nullptr) {
    fail("this form of the op needs results that are tensors");
  }
  return *tensor;
}

/// Later nodes refer to a reshaped tensor by this node's name, but the caller's would have to change too.
void require_own_tensor(const Call& call, const Tensor& tensor) {
  for (const Argument& input : call.scope().graph->inputs) {
    const Object object = input.as<Reference>() != nullptr ? call.scope().resolve(input) : Object(Expr());
    if (std::holds_alternative<Tensor>(object) && std::get<Tensor>(object) == tensor) {
      fail("Castiron does not change the shape of an input or a weight in place. Use the functional op.");
    }
  }
}

void write_result(const Tensor& target, const Tensor& result, Sizes& sizes) {
  target.write(ir::convert(sizes.conform(result.read(), target.shape()), target.dtype()));
}

Results finish_in_place(const Call& call, const Results& results, bool is_view) {
  if (call.node().inputs.empty() || results.objects.size() != 1) {
    fail("this is not the in-place form of an op with one result");
  }
  const Tensor self = call.tensor(call.node().inputs.front().name);
  const Tensor& result = tensor_in(results.objects.front());
  if (!is_view) {
    write_result(self, result, call.sizes());
    return self;
  }
  if (result != self) {
    require_own_tensor(call, self);
  }
  return results;
}

/// A schema ends with its `out` arguments: one for each result, or one list.
std::vector<Tensor> out_arguments(const Call& call, size_t count) {
  const std::vector<exported::NamedArgument>& inputs = call.node().inputs;
  std::vector<Tensor> targets;
  if (!inputs.empty() && inputs.back().argument.as<Argument::List>() != nullptr) {
    targets = call.tensors(inputs.back().name);
  } else {
    for (size_t i = inputs.size() - std::min(count, inputs.size()); i < inputs.size(); ++i) {
      targets.push_back(call.tensor(inputs[i].name));
    }
  }
  if (targets.size() != count) {
    fail("it has {} results, but {} tensors to put them in", count, targets.size());
  }
  return targets;
}

Results copies_of(const Results& results) {
  std::vector<Value> values;
  for (const Object& object : results.objects) {
    values.push_back(tensor_in(object).read());
  }
  return values;
}

Results finish_out(const Call& call, const Results& results) {
  std::vector<Tensor> targets = out_arguments(call, results.objects.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    const Tensor& result = tensor_in(results.objects[i]);
    // PyTorch resizes an `out` without elements.
    if (element_count(targets[i].shape()) == 0 && targets[i].shape() != result.shape()) {
      require_own_tensor(call, targets[i]);
      targets[i] = Tensor(ir::convert(result.read(), targets[i].dtype()));
    } else {
      write_result(targets[i], result, call.sizes());
    }
  }
  return targets;
}

}  // namespace

Results Operators::Match::lower(const Call& call) const {
  const Results results = lowering_for_dtypes(*this, call)(call);
  switch (form) {
    case Form::Functional: break;
    case Form::InPlace: return finish_in_place(call, results, is_view);
    case Form::Out: return finish_out(call, copies_of(results));
    case Form::Copy: return copies_of(results);
  }
  return results;
}

Operators::Match Operators::match(std::string_view name, Form form) const {
  const auto found = entries_.find(name);
  if (found == entries_.end() || (form == Form::Copy && !found->second.is_view)) {
    return {};
  }
  const Entry& entry = found->second;
  return {.lowering = &entry.lowering,
          .complex_lowering = entry.complex_lowering ? &entry.complex_lowering : nullptr,
          .form = form,
          .is_view = entry.is_view,
          .takes_float8 = entry.takes_float8};
}

Operators::Match Operators::find(std::string_view target) const {
  if (!target.starts_with(kAtenPrefix)) {
    return match(target, Form::Functional);
  }
  const std::string_view name = without_suffix(target.substr(kAtenPrefix.size()), ".default");
  if (entries_.contains(name)) {
    return match(name, Form::Functional);
  }
  for (const Spelling& spelling : spellings_of(name)) {
    if (const Match found = match(spelling.name, spelling.form); found.lowering != nullptr) {
      return found;
    }
  }
  return {};
}

}  // namespace castiron::aten
