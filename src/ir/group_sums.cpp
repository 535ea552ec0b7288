#include "ir/group_sums.h"

#include "ir/builder.h"
#include "ir/routine.h"

namespace castiron::ir {
namespace {

constexpr std::string_view kFirstRound = "sum_bands";
constexpr int64_t kBandRows = 16;
constexpr int64_t kPieceColumns = 32;

Value sum_rows(std::string_view name, const RoutineCall::Result& result, const Value& summed,
               const std::vector<RoutineInput>& inputs) {
  return call_routine({.header = "group_sums.h",
                       .name = std::string(name),
                       .results = {result},
                       .options = {{"band_rows", kBandRows}, {"piece_columns", kPieceColumns}},
                       .items = result.shape[0] * ceil_div(result.shape[1], kPieceColumns),
                       .operations = element_count(summed.shape())},
                      inputs)[0];
}

}  // namespace

Value sum_groups_of_rows(const Value& x, const Value& ends) {
  const Shape shape{ends.size(0), x.size(1)};
  if (element_count(x.shape()) == 0) {
    return constant(0.0, x.dtype(), shape);
  }
  // The rows after the last group have slots too, which nothing reads.
  const Shape slots{floor_div(x.size(0), kBandRows) + ends.size(0) + 1, x.size(1)};
  const Value band_sums =
      sum_rows(kFirstRound, {"band_sums", compute_type(x.dtype()), slots}, x, {{"x", x}, {"ends", ends}});
  // The second round needs only the sizes of x.
  return sum_rows("sum_groups", {"sums", x.dtype(), shape}, band_sums,
                  {{"x", x}, {"ends", ends}, {"band_sums", band_sums}});
}

bool sums_bands(const Value& node) {
  return node.as<Routine>() != nullptr && call_of(node).name == kFirstRound;
}

}  // namespace castiron::ir
