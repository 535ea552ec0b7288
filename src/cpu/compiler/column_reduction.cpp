// Reduces rows that are columns in memory some at a time, so that the inner loop runs across them.
#include "base/error.h"
#include "codegen/loop_accesses.h"
#include "cpu/compiler/cpu_generator.h"

namespace castiron::cpu {
namespace {

constexpr int kMatrix = 0;
constexpr int kColumn = 1;
constexpr int kStep = 2;

constexpr int64_t kPieceColumns = 64;

constexpr std::string_view kPiece = R"(const Index pieces = {pieces};
const Index matrix = item / pieces;
const Index first = item % pieces * {piece_columns};
const Index last = op::minimum<Index>(first + {piece_columns}, {columns});
)";

constexpr std::string_view kReduction = R"({total} totals{id}[{piece_columns}];
for (auto& total : totals{id}) {{
total = {identity};
}}
for (Index step = 0; step < {length}; ++step) {{
for (Index column = first; column < last; ++column) {{
{statements}totals{id}[column - first] = op::{combine}(totals{id}[column - first], {total}(t{operand}));
}}
}}
)";

}  // namespace

GeneratedStep generate_column_reduction(const Group& group, const Schedule& schedule) {
  const LoopNest nest = choose_loop_nest(group, schedule);
  const Expr columns = neighbouring_rows(group);
  const Expr matrices = floor_div(nest.rows, max(columns, 1));
  const Expr row = Expr::variable(kMatrix, matrices) * columns + Expr::variable(kColumn, columns);
  const Body body = lower_group(group, schedule, nest.point(group, row, Expr::variable(kStep, nest.columns)));
  BodyPrinter printer(body, {"matrix", "column", "step"});

  const Expr pieces = ceil_div(columns, kPieceColumns);
  std::string text =
      fmt::format(kPiece, fmt::arg("pieces", printer.index(pieces)), fmt::arg("piece_columns", kPieceColumns),
                  fmt::arg("columns", printer.index(columns)));
  BodyPrinter::Scope finished;
  std::string totals_of_column;
  for (const int id : printer.reductions()) {
    const Instruction& reduce = printer.at(id);
    const DType total = total_type(reduce);
    text += fmt::format(
        kReduction, fmt::arg("id", id), fmt::arg("total", value_type(total)),
        fmt::arg("piece_columns", kPieceColumns),
        fmt::arg("identity", literal(ir::identity_of(reduce.reduction, total), total)),
        fmt::arg("length", printer.index(nest.columns)),
        fmt::arg("statements", totals_of_column + printer.statements(reduce.operands[0], finished)),
        fmt::arg("combine", ir::name_of(reduce.reduction)), fmt::arg("operand", reduce.operands[0]));
    totals_of_column += printer.definition(id, fmt::format("totals{}[column - first]", id));
    finished.insert(id);
  }
  text += fmt::format("for (Index column = first; column < last; ++column) {{\n{}{}}}\n", totals_of_column,
                      printer.statements(body.result, finished));
  return assemble(kind_of_loop(group), text, printer, matrices * pieces,
                  min(columns, kPieceColumns) * nest.columns);
}

}  // namespace castiron::cpu
