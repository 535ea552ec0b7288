#include "codegen/routine_text.h"

#include <algorithm>

#include "base/error.h"

namespace castiron {

bool is_routine(const Group& group) {
  return !group.results.empty();
}

RoutineText::RoutineText(const Group& group, const Schedule& schedule)
    : group_(group), schedule_(schedule), printer_(body_, {}) {
  for (const auto& [name, value] : call().options) {
    const DType dtype = std::holds_alternative<double>(value) ? DType::Float64 : DType::Int64;
    members_ += fmt::format("static constexpr auto {} = {};\n", name, literal(value, dtype));
  }
  declaration_ = "const calls::KERNEL::Call call{\n";
  for (const std::string& name : call().input_names) {
    if (!name.empty()) {
      add_member(name, operand(name), /*written=*/false);
    }
  }
  for (const ir::RoutineCall::Result& result : call().results) {
    add_member(result.name, operand(result.name), /*written=*/true);
  }
  declaration_ += "};\n";
}

const ir::Value& RoutineText::operand(std::string_view name) const {
  const auto& results = call().results;
  const auto result = std::ranges::find(results, name, &ir::RoutineCall::Result::name);
  return result != results.end() ? group_.results[result - results.begin()]
                                 : ir::input_named(group_.anchor, name);
}

View RoutineText::view_of(std::string_view name) const {
  const ir::Value& value = operand(name);
  return {schedule_.buffers.at(ir::storage_for(value).node()), value.dtype(), 0, value.shape(),
          dense_strides(value.shape())};
}

std::string RoutineText::definitions() const {
  const std::string include =
      call().header.empty() ? "" : fmt::format("#include \"codegen/routines/{}\"\n", call().header);
  // Several CPU kernels share a file, so each has a namespace.
  return fmt::format("{}namespace calls::KERNEL {{\nstruct Call {{\n{}}};\n}}\n", include, members_);
}

void RoutineText::add_member(const std::string& name, const ir::Value& value, bool written) {
  if (const auto* uniform = value.as<ir::Constant>(); uniform != nullptr && value.rank() == 0) {
    members_ += fmt::format("Uniform<{}> {};\n", value_type(value.dtype()), name);
    declaration_ += fmt::format("{{{}}},\n", literal(uniform->value, value.dtype()));
    return;
  }
  CASTIRON_ASSERT(value.rank() > 0);
  members_ += fmt::format("Tensor<{}{}, {}, {}> {};\n", written ? "" : "const ", storage_type(value.dtype()),
                          value.rank(), value.size(-1).constant().value_or(-1), name);

  std::string data = "nullptr";
  if (ir::storage_for(value)) {
    data = fmt::format("b{}", body_.use({view_of(name).buffer, value.dtype(), written}));
  }
  std::string sizes;
  for (const Expr& size : value.shape()) {
    sizes += (sizes.empty() ? "" : ", ") + printer_.index(size);
  }
  declaration_ += fmt::format("{{{}, {{{}}}}},\n", data, sizes);
}

}  // namespace castiron
