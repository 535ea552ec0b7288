#include "cuda/compiler/grouped_epilogue.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/compiler/kernel_text.h"
#include "cuda/compiler/woven_accesses.h"
#include "ir/index_analysis.h"
#include "ir/routine.h"
#include "plan/grouped_epilogues.h"

namespace castiron::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kRow = 1;

MemberPoint point_of(const Group& member, const Shape& at, const Shape& shape) {
  std::optional<Shape> coordinates =
      ir::invert_position(member.anchor_position, domain_of(member), flatten(at, shape));
  if (!coordinates) {
    internal_error("an epilogue does not map one-to-one onto its matmul");
  }
  coordinates->resize(member.value.rank());
  return {&member, *coordinates};
}

class EpiloguePrinter {
 public:
  EpiloguePrinter(const GroupedEpilogue& epilogue, BodyPrinter& printer)
      : epilogue_(&epilogue), printer_(&printer), chunk_(printer, epilogue.lanes) {
    chunk_.load_with("load_and_fetch_on");
  }

  std::string print(std::string_view math) {
    std::set<int> woven_stores;
    const std::vector<Woven> woven = woven_accesses(epilogue_->body, epilogue_->lanes);
    for (const Woven& both : woven) {
      if (printer_->at(both.accesses[0]).kind == Kind::Load) {
        add_woven_load(both);
      } else {
        woven_stores.insert(both.accesses.begin(), both.accesses.end());
      }
    }
    for (int id = 0; id < std::ssize(epilogue_->body.instructions); ++id) {
      if (printer_->at(id).kind != Kind::Store) {
        continue;
      }
      loads_ += chunk_.outside_lanes(id);
      if (!woven_stores.contains(id)) {
        add_store(id);
      }
      if (epilogue_->bands && printer_->at(id).buffer == epilogue_->bands->summed) {
        add_band_sums(id, *epilogue_->bands);
      }
    }
    for (const Woven& both : woven) {
      if (woven_stores.contains(both.accesses[0])) {
        add_woven_store(both);
      }
    }
    // Under one test, the compiler computes once what several stores need.
    return epilogue_lambda(loads_, fmt::format("{}if (is_own) {{\n{}}}\n{}", before_, if_own_, after_), math);
  }

 private:
  std::string vector_type(int access, int length) const {
    return fmt::format("Vector<{}, {}>", storage_type(printer_->at(access).dtype), length);
  }

  std::string address_of(const Woven& both) const {
    const int buffer = printer_->at(both.accesses[0]).buffer;
    return fmt::format("b{} + ({})", buffer, printer_->position(buffer, both.start));
  }

  std::string woven_element(const Woven& both, int access) const {
    return fmt::format("woven{}.elements[{}]", both.accesses[0],
                       printer_->index(printer_->at(access).index - both.start));
  }

  void add_woven_load(const Woven& both) {
    const int first = both.accesses[0];
    for (const int position : printer_->at(first).operands) {
      loads_ += chunk_.outside_lanes(position);
    }
    loads_ += fmt::format("const auto woven{} = load_and_fetch_on<{}>({});\n", first,
                          vector_type(first, 2 * epilogue_->lanes), address_of(both));
    for (const int load : both.accesses) {
      before_ += fmt::format(
          "{0} v{1};\n#pragma unroll\nfor (int lane = 0; lane < {2}; ++lane) {{\nv{1}.elements[lane] = "
          "{3};\n}}\n",
          vector_type(load, epilogue_->lanes), load, epilogue_->lanes, woven_element(both, load));
      chunk_.mark_loaded(load);
    }
  }

  void add_woven_store(const Woven& both) {
    const int first = both.accesses[0];
    if_own_ += fmt::format("{} woven{};\n", vector_type(first, 2 * epilogue_->lanes), first);
    for (const int store : both.accesses) {
      const int value = printer_->at(store).operands[0];
      if_own_ += chunk_.over_lanes(value, fmt::format("{} = narrow<{}>(t{});\n", woven_element(both, store),
                                                      storage_type(printer_->at(store).dtype), value));
    }
    if_own_ += fmt::format("woven{}.store({});\n", first, address_of(both));
  }

  void add_store(int store) {
    const std::vector<int> needed = printer_->needed_for(store, {});
    const auto sum = std::ranges::find(needed, Kind::Reduce, [&](int id) { return printer_->at(id).kind; });
    if (sum == needed.end()) {
      if_own_ += chunk_.store(store, "true");
      return;
    }
    const int term = printer_->at(*sum).operands[0];
    before_ += fmt::format("float sum{} = 0;\n", store);
    if_own_ += chunk_.over_lanes(term, fmt::format("sum{} += t{};\n", store, term));
    ChunkPrinter nested = chunk_;
    nested.mark_printed(*sum);
    const std::string total = printer_->definition(*sum, fmt::format("sum_over_strip(sum{})", store));
    after_ += fmt::format("{{\n{}{}if (is_own && leads_strip()) {{\n{}}}\n}}\n", total,
                          nested.outside_lanes(store), printer_->statement(store));
  }

  void add_band_sums(int store, const GroupedEpilogue::Bands& bands) {
    const int term = printer_->at(store).operands[0];
    const int number = summed_stores_++;
    if_own_ += chunk_.over_lanes(term, fmt::format("sums.bands.add({}, lane, t{});\n", number, term));
    const Expr column = with_variable(printer_->at(store).index, kRow, 0);
    after_ += fmt::format(
        "sums.bands.finish({}, [&](Int64 slot, int lane, float total) {{\n"
        "b{}[slot * ({}) + ({})] = total;\n}});\n",
        number, bands.sums, printer_->index(bands.width), printer_->index(column));
  }

  const GroupedEpilogue* epilogue_;
  BodyPrinter* printer_;
  ChunkPrinter chunk_;
  int summed_stores_ = 0;

  std::string loads_;
  // Threads exchange their sums whether or not their rows are real, so that comes after the test.
  std::string before_;
  std::string if_own_;
  std::string after_;
};

}  // namespace

GroupedEpilogue lower_grouped_epilogue(const Group& group, const Schedule& schedule, int columns) {
  const bool has_short_runs = group.pairs_columns && group.paired_run < kChunkColumns;
  const int lanes = has_short_runs ? columns / 2 : columns;
  const Shape& whole = group.anchor.shape();
  const Shape shape = group.anchor_shape();
  const Shape at{Expr::variable(0, shape[0]), Expr::variable(kRow, shape[1]), lane_column(shape[2], lanes)};
  std::vector<MemberPoint> points;
  for (const Group* member : group.members()) {
    if (sums_bands(*member)) {
      continue;
    }
    if (element_count(domain_of(*member)) == element_count(shape)) {
      points.push_back(point_of(*member, at, shape));
      continue;
    }
    for (const int part : {0, 1}) {
      points.push_back(
          point_of(*member, {at[0], at[1], column_of_pair(at[2], part, group.paired_run)}, whole));
    }
  }

  GroupedEpilogue epilogue{lower_members(group, schedule, points, mod(at[2], kSummedColumns)), lanes};
  if (const auto member = std::ranges::find_if(group.siblings, sums_bands); member != group.siblings.end()) {
    const auto written = [&](const ir::Value& value) {
      return epilogue.body.use({schedule.buffers.at(value.node()), value.dtype(), /*written=*/true});
    };
    const ir::Value& summed = ir::input_named(member->anchor, "x");
    epilogue.bands = {written(ir::storage_for(summed)), written(member->anchor), summed.size(1)};
  }
  return epilogue;
}

std::string print_grouped_epilogue(const GroupedEpilogue& epilogue, BodyPrinter& printer, DType operands) {
  const bool approximates = is_half(operands) && may_approximate(epilogue.body);
  return EpiloguePrinter(epilogue, printer).print(approximates ? "grouped_math" : "");
}

}  // namespace castiron::cuda
