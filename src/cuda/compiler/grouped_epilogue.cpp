#include "cuda/compiler/grouped_epilogue.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/compiler/kernel_text.h"
#include "ir/index_analysis.h"
#include "plan/grouped_epilogues.h"

namespace castiron::cuda {
namespace {

using Kind = Instruction::Kind;

MemberPoint point_of(const Group& member, const Shape& at, const Shape& shape) {
  std::optional<Shape> coordinates =
      ir::invert_position(member.anchor_position, domain_of(member), flatten(at, shape));
  if (!coordinates) {
    internal_error("an epilogue does not map one-to-one onto its matmul");
  }
  coordinates->resize(member.value.rank());
  return {&member, *coordinates};
}

// All lanes of a strip exchange their sums, so that comes after the test of whose rows are real.
struct StoreText {
  std::string before;
  std::string if_own;
  std::string after;
};

void add_store(StoreText& text, ChunkPrinter chunk, BodyPrinter& printer, int store) {
  const std::vector<int> needed = printer.needed_for(store, {});
  const auto sum = std::ranges::find(needed, Kind::Reduce, [&](int id) { return printer.at(id).kind; });
  if (sum == needed.end()) {
    text.if_own += chunk.store(store, "true");
    return;
  }
  const int term = printer.at(*sum).operands[0];
  text.before += fmt::format("float sum{} = 0;\n", store);
  text.if_own += chunk.over_lanes(term, fmt::format("sum{} += t{};\n", store, term));
  chunk.mark_printed(*sum);
  const std::string total = printer.definition(*sum, fmt::format("sum_over_strip(sum{})", store));
  text.after += fmt::format("{{\n{}{}if (is_own && leads_strip()) {{\n{}}}\n}}\n", total,
                            chunk.outside_lanes(store), printer.statement(store));
}

}  // namespace

Body lower_grouped_epilogue(const Group& group, const Schedule& schedule, int lanes) {
  const Shape& whole = group.anchor.shape();
  const Shape shape = group.anchor_shape();
  const Shape at{Expr::variable(0, shape[0]), Expr::variable(1, shape[1]), lane_column(shape[2], lanes)};
  std::vector<MemberPoint> points;
  for (const Group* member : group.members()) {
    if (element_count(domain_of(*member)) == element_count(shape)) {
      points.push_back(point_of(*member, at, shape));
      continue;
    }
    for (const int part : {0, 1}) {
      points.push_back(
          point_of(*member, {at[0], at[1], column_of_pair(at[2], part, group.paired_run)}, whole));
    }
  }
  return lower_members(group, schedule, points, mod(at[2], kSummedColumns));
}

std::string print_grouped_epilogue(BodyPrinter& printer, int lanes, DType operands) {
  const std::vector<Instruction>& instructions = printer.body().instructions;
  ChunkPrinter chunk(printer, lanes);
  chunk.load_with("load_and_fetch_on");
  std::string loads;
  StoreText stores;
  for (int id = 0; id < std::ssize(instructions); ++id) {
    if (instructions[id].kind == Kind::Store) {
      loads += chunk.outside_lanes(id);
      add_store(stores, chunk, printer, id);
    }
  }
  const bool approximates = is_half(operands) && may_approximate(printer.body());
  // Under one test, the compiler computes once what several stores need.
  return epilogue_lambda(
      loads, fmt::format("{}if (is_own) {{\n{}}}\n{}", stores.before, stores.if_own, stores.after),
      approximates ? "approximate_inverses" : "");
}

}  // namespace castiron::cuda
