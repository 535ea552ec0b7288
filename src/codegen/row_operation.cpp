#include "codegen/row_operation.h"

#include "base/error.h"

namespace castiron {
namespace {

constexpr int kRow = 0;
constexpr int kColumn = 1;

std::span<const Expr> row_axes(const ir::Value& value) {
  return std::span(value.shape()).first(value.rank() - 1);
}

Point point_of(const ir::Value& value, const Expr& rows) {
  Shape coordinates = unflatten(Expr::variable(kRow, rows), row_axes(value));
  coordinates.push_back(Expr::variable(kColumn, value.size(-1)));
  return {coordinates};
}

}  // namespace

bool is_row_operation(const Group& group) {
  return group.anchor &&
         (group.anchor.as<ir::Scan>() != nullptr || group.anchor.as<ir::Argsort>() != nullptr);
}

RowOperation::RowOperation(const Group& group, const Schedule& schedule)
    : operation_(group.anchor),
      scan_(operation_.as<ir::Scan>()),
      length_(operation_.size(-1)),
      rows_(element_count(row_axes(operation_))),
      body_(lower_operand(operation_.input(0), schedule, point_of(operation_, rows_))),
      result_buffer_(body_.use({schedule.buffers.at(operation_.node()), operation_.dtype(), true})),
      printer_(body_, {"row", "column"}) {}

std::string RowOperation::statements(bool is_alone) {
  printer_.note_range(rows_ * length_);
  const std::string length = printer_.index(length_);
  const std::string arguments =
      fmt::format("b{0} + row * ({1}), Index({1}), [&](Index column) {{\n{2}return t{3};\n}}", result_buffer_,
                  length, printer_.statements(body_.result, {}), body_.result);
  if (scan_ == nullptr) {
    constexpr int64_t kLongestPackedRow = int64_t{1} << 32;
    const bool packs = size_of(operation_.input(0).dtype()) <= 4 && provably_less(length_, kLongestPackedRow);
    return fmt::format("argsort_row<{}, {}>({});\n", operation_.as<ir::Argsort>()->descending, packs,
                       arguments);
  }
  const DType total = is_float(operation_.dtype()) ? DType::Float64 : operation_.dtype();
  return fmt::format("{}({}, {}, [](auto a, auto b) {{ return op::{}(a, b); }});\n",
                     is_alone ? "scan_row_alone" : "scan_row", arguments,
                     literal(ir::identity_of(scan_->op, total), total), ir::name_of(scan_->op));
}

}  // namespace castiron
