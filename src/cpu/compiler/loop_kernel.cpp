#include "base/error.h"
#include "codegen/body_printer.h"
#include "codegen/loop_accesses.h"
#include "codegen/row_operation.h"
#include "cpu/compiler/cpu_generator.h"

namespace castiron::cpu {
namespace {

constexpr int kRow = 0;
constexpr int kColumn = 1;
constexpr int kStep = 2;

// Long rows without a reduction are cut into pieces, so that threads can share them.
constexpr int64_t kPieceColumns = 4096;

class LoopPrinter {
 public:
  explicit LoopPrinter(BodyPrinter& printer) : printer_(printer) {}

  // The statements for one row, or for its columns from `first` up to `last`.
  std::string row(const std::vector<int>& stores, const std::string& columns) {
    std::string text;
    for (const int store : stores) {
      text += outside_columns(store, columns);
    }
    for (const int store : stores) {
      if (!scope_.contains(store)) {
        text +=
            fmt::format("#pragma GCC ivdep\nfor (Index column = first; column < last; ++column) {{\n{}}}\n",
                        printer_.statements(store, scope_));
      }
    }
    return text;
  }

 private:
  std::string outside_columns(int store, const std::string& columns) {
    std::string text;
    for (const int id : printer_.needed_for(store, scope_)) {
      if (printer_.at(id).kind == Instruction::Kind::Reduce) {
        text += reduction(id, columns);
      } else if (!printer_.at(id).variables[kColumn]) {
        text += printer_.statement(id);
      } else {
        continue;
      }
      scope_.insert(id);
    }
    return text;
  }

  std::string reduction(int id, const std::string& columns) {
    const Instruction& reduce = printer_.at(id);
    const DType total = total_type(reduce);
    return printer_.definition(
        id,
        fmt::format("reduce_row({}, {}, [](auto a, auto b) {{ return op::{}(a, b); }}, [&](Index column) {{\n"
                    "{}return t{};\n}})",
                    columns, literal(ir::identity_of(reduce.reduction, total), total),
                    ir::name_of(reduce.reduction), printer_.statements(reduce.operands[0], scope_),
                    reduce.operands[0]));
  }

  BodyPrinter& printer_;
  BodyPrinter::Scope scope_;
};

constexpr std::string_view kPiece = R"(if (const Index own = item - ({start}); own < {items}) {{
const Index pieces = {pieces};
const Index row = own / pieces;
const Index first = own % pieces * ({piece_columns});
const Index last = op::minimum<Index>(first + {piece_columns}, {columns});
{statements}continue;
}}
)";

}  // namespace

DType total_type(const Instruction& reduce) {
  // PyTorch sums in a cascade. Summing in double is at least as accurate, however long the row.
  return reduce.reduction == ir::ReduceOp::Sum && is_float(reduce.dtype) ? DType::Float64 : reduce.dtype;
}

GeneratedStep generate_loop(const Group& group, const Schedule& schedule) {
  if (reduces_columns(group, schedule)) {
    return generate_column_reduction(group, schedule);
  }
  if (is_row_operation(group)) {
    RowOperation operation(group, schedule);
    const std::string statements = "const Index row = item;\n" + operation.statements();
    return assemble(operation.kind(), statements, operation.printer(), operation.rows(), operation.length());
  }

  Body body;
  BodyPrinter printer(body, {"row", "column", "step"});
  std::string text;
  Expr items = 0;
  Expr item_cost = 0;
  for (const Group* member : group.members()) {
    const LoopNest nest = choose_loop_nest(*member, schedule);
    const Expr steps = nest.steps.value_or(1);
    const Point point = nest.point(*member, Expr::variable(kRow, nest.rows),
                                   Expr::variable(kColumn, nest.columns), Expr::variable(kStep, steps));
    const std::string columns = printer.index(nest.columns);
    std::string statements =
        LoopPrinter(printer).row(lower_group_into(body, *member, schedule, point), columns);
    if (nest.steps) {
      statements =
          fmt::format("for (Index step = 0; step < {}; ++step) {{\n{}}}\n", printer.index(steps), statements);
    }

    const Expr piece_columns = member->rows ? nest.columns : min(nest.columns, kPieceColumns);
    const Expr pieces = member->rows ? 1 : ceil_div(nest.columns, kPieceColumns);
    text += fmt::format(
        kPiece, fmt::arg("start", printer.index(items)), fmt::arg("items", printer.index(nest.rows * pieces)),
        fmt::arg("pieces", printer.index(pieces)), fmt::arg("piece_columns", printer.index(piece_columns)),
        fmt::arg("columns", columns), fmt::arg("statements", statements));
    items = items + nest.rows * pieces;
    item_cost = max(item_cost, piece_columns * steps);
  }
  return assemble(kind_of_loop(group), text, printer, items, item_cost);
}

}  // namespace castiron::cpu
