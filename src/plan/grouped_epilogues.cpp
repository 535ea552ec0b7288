#include "plan/grouped_epilogues.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/switches.h"
#include "ir/group_sums.h"
#include "ir/grouped_matmul.h"
#include "ir/index_analysis.h"
#include "ir/routine.h"
#include "plan/product_reads.h"

namespace castiron {
namespace {

using ir::Value;

// The kernel unrolls its epilogue over all of a thread's sums.
constexpr size_t kMostMembers = 16;
constexpr size_t kMostSummedStores = 2;

std::vector<Value> stored_by(const Group& group) {
  std::vector<Value> stored = group.destinations();
  std::ranges::transform(group.siblings, std::back_inserter(stored), &Group::destination);
  return stored;
}

bool reads_result(const Group& later, const Group& earlier) {
  return std::ranges::any_of(stored_by(earlier), [&](const Value& value) { return has(later.reads, value); });
}

bool sums(const Group& group) {
  return group.rows || sums_bands(group);
}

// Either a thread's chunk has whole pairs, or the kernels fetch each part of b apart. They fetch so many
// columns at a time, which must stay within a run.
bool can_pair_runs(const Value& product, int64_t run) {
  if (run > 0 && run < kChunkColumns) {
    return kChunkColumns % run == 0 && provably_divisible(product.size(2), kChunkColumns);
  }
  const int64_t fetched_columns = ir::as_strided(product.input(1))->strides[2] == 1 ? 32 : 64;
  return run > 0 && provably_divisible(product.size(2), 2 * run) &&
         run % (product.size(2) == 2 * run ? kChunkColumns : fetched_columns) == 0;
}

class Epilogue {
 public:
  Epilogue(const Group& matmul, const Schedule& schedule) : schedule_(&schedule), members_{matmul} {}

  bool precedes(const Group& group) const {
    return std::ranges::any_of(members_, [&](const Group& member) { return must_follow(group, member); });
  }

  bool must_follow(const Group& later, const Group& earlier) const {
    return reads_result(later, earlier) || overwrites(later, earlier);
  }

  bool try_to_take(Group group) {
    if (sums_bands(group)) {
      return try_to_take_bands(group);
    }
    const auto is_in_the_way = [&](const Group& member) {
      return overwrites(group, member) || (reads_result(group, member) && !can_be_recomputed(member));
    };
    const bool is_loop_or_sum = !group.rows || group.rows == Rows{group.value.rank(), kSummedColumns};
    if (group.anchor || !is_loop_or_sum || members_.size() >= kMostMembers ||
        std::ranges::any_of(members_, is_in_the_way)) {
      return false;
    }
    const std::optional<std::vector<Shape>> reads = product_reads(members_, group, *schedule_);
    if (!reads) {
      return false;
    }
    const bool combines_columns = group.rows || reads->size() > 1;
    if ((combines_columns && ir::has_scaled_operands(product())) || !find_place(group, *reads)) {
      return false;
    }
    members_.push_back(std::move(group));
    return true;
  }

  /// The one step. It stores what the schedule or the groups `after` it need.
  Group step(const std::vector<const Group*>& after) const {
    std::vector<Group> stored;
    std::ranges::copy_if(members_, std::back_inserter(stored), [&](const Group& member) {
      const auto sums_it = [&](const Group& other) {
        return sums_bands(other) && reads_result(other, member);
      };
      return schedule_->buffer_of(member.destination) || std::ranges::any_of(members_, sums_it) ||
             std::ranges::any_of(after, [&](const Group* later) { return reads_result(*later, member); });
    });
    Group step = stored.front();
    step.siblings.assign(stored.begin() + 1, stored.end());
    step.anchor = product();
    step.pairs_columns = run_ != 0;
    step.paired_run = run_;
    step.reads.clear();
    step.origins.clear();
    for (const Group& member : members_) {
      std::ranges::copy_if(member.reads, std::back_inserter(step.reads), [&](const Value& read) {
        return std::ranges::find(members_, read, &Group::destination) == members_.end();
      });
      step.origins.insert(step.origins.begin(), member.origins.begin(), member.origins.end());
    }
    step.reads_elsewhere = step.reads;
    return step;
  }

 private:
  const Value& product() const { return members_.front().anchor; }

  bool overwrites(const Group& later, const Group& earlier) const {
    const auto is_overwritten = [&](const Value& read) {
      const std::optional<Buffer> buffer = schedule_->buffer_of(read);
      return read == later.base || (buffer && std::ranges::any_of(stored_by(later), [&](const Value& value) {
                                      return schedule_->buffer_of(value) == buffer;
                                    }));
    };
    return std::ranges::any_of(earlier.reads, is_overwritten);
  }

  // One that is written in place destroys what it was computed from.
  bool can_be_recomputed(const Group& member) const {
    const std::optional<Buffer> buffer = schedule_->buffer_of(member.destination);
    return member.value == member.destination && !sums(member) && (!buffer || buffer->space == Space::Output);
  }

  // Members must store all that is summed, each with the matmul's own rows and columns.
  bool try_to_take_bands(const Group& group) {
    const Value& summed = ir::input_named(group.anchor, "x");
    std::vector<Group> writers;
    std::ranges::copy_if(members_, std::back_inserter(writers),
                         [&](const Group& member) { return member.destination == ir::storage_for(summed); });
    const auto is_in_order = [](const Group& member) {
      const Shape& shape = member.value.shape();
      return !member.rows && member.anchor_position == rejoin(flatten(coordinates_of(shape), shape));
    };
    const Shape& shape = product().shape();
    if (product().as<ir::GroupedMatmul>()->axis != ir::GroupedMatmul::Axis::Rows || run_ != 0 ||
        ir::input_named(group.anchor, "ends") != product().input(2) ||
        !provably_divisible(shape[2], kChunkColumns) || writers.size() > kMostSummedStores ||
        summed.shape() != Shape{shape[1], shape[2] * std::ssize(writers)} ||
        !std::ranges::all_of(writers, is_in_order) || std::ranges::any_of(members_, sums_bands)) {
      return false;
    }
    members_.push_back(group);
    return true;
  }

  bool find_place(Group& group, const std::vector<Shape>& indices) {
    if (indices.empty()) {
      const Shape& shape = group.value.shape();
      return !group.rows && place(group, flatten(coordinates_of(shape), shape), product().shape());
    }
    return indices.size() == 1 ? place_single(group, indices[0])
                               : indices.size() == 2 && place_pair(group, indices[0], indices[1]);
  }

  static bool place(Group& group, const Expr& position, const Shape& shape) {
    const Shape domain = domain_of(group);
    group.anchor_position = rejoin(position);
    return element_count(domain) == element_count(shape) &&
           ir::invert_position(group.anchor_position, domain, 0);
  }

  bool place_single(Group& group, const Shape& index) const {
    return place(group, flatten(index, product().shape()), product().shape()) &&
           (!group.rows || (run_ == 0 && provably_divisible(product().size(2), kSummedColumns) &&
                            coefficient_of(group.anchor_position, group.value.rank()) == 1));
  }

  bool place_pair(Group& group, Shape first, Shape second) {
    if (provably_less(second[2], first[2])) {
      std::swap(first, second);
    }
    const int64_t run = (second[2] - first[2]).constant().value_or(0);
    if (!can_pair_runs(product(), run) || (run_ != 0 && run_ != run) || sums(group) ||
        std::ranges::any_of(members_, sums) || first[0] != second[0] || first[1] != second[1]) {
      return false;
    }
    // Interleaved columns are only recognised where the group takes their pairs in order.
    const Shape pairs = halve_columns(product().shape());
    const Shape& shape = group.value.shape();
    const Expr pair = pairs[2] == run ? first[2] : mod(flatten(coordinates_of(shape), shape), pairs[2]);
    if (rejoin(column_of_pair(pair, 0, run) - first[2]) != 0 ||
        !place(group, flatten(Shape{first[0], first[1], pair}, pairs), pairs)) {
      return false;
    }
    run_ = run;
    return true;
  }

  const Schedule* schedule_;
  std::vector<Group> members_;  ///< The first stores the matmul itself.
  int64_t run_ = 0;
};

// `groups` starts with the matmul. Steps between the members move before them all, unless they have to wait.
std::vector<Group> with_epilogue(std::span<const Group> groups, const Schedule& schedule) {
  Epilogue epilogue(groups.front(), schedule);
  std::vector<const Group*> free;
  std::vector<const Group*> waiting;
  const auto last_reader_of = [&](const Group& member) {
    const auto reader = std::ranges::find_if(std::views::reverse(groups), [&](const Group& later) {
      return !later.anchor && reads_result(later, member);
    });
    return reader != groups.rend() ? &*reader : &member;
  };
  const Group* last_member = groups.data();
  const Group* last_reader = last_reader_of(groups.front());
  for (const Group& group : groups.subspan(1)) {
    const auto is_awaited = [&](const Group* other) { return epilogue.must_follow(group, *other); };
    const bool waits = std::ranges::any_of(std::views::reverse(waiting), is_awaited);
    const bool follows = epilogue.precedes(group);
    // A loop on the way to a member probably feeds it, as the slope of an activation does.
    const bool is_wanted = follows || &group < last_reader;
    if (!waits && is_wanted && epilogue.try_to_take(group)) {
      last_member = &group;
      last_reader = std::max(last_reader, last_reader_of(group));
    } else {
      (waits || follows ? waiting : free).push_back(&group);
    }
  }

  std::vector<Group> ordered;
  for (const Group* group : free) {
    if (group < last_member) {
      ordered.push_back(*group);
    } else {
      waiting.push_back(group);
    }
  }
  std::ranges::sort(waiting);
  ordered.push_back(epilogue.step(waiting));
  for (const Group* group : waiting) {
    ordered.push_back(*group);
  }
  return ordered;
}

}  // namespace

Expr column_of_pair(const Expr& pair, int part, int64_t run) {
  return floor_div(pair, run) * (2 * run) + mod(pair, run) + part * run;
}

bool sums_bands(const Group& member) {
  return member.anchor && ir::sums_bands(member.anchor);
}

Shape domain_of(const Group& member) {
  Shape domain = member.value.shape();
  if (member.rows) {
    domain.push_back(member.rows->length);
  }
  return domain;
}

void merge_grouped_epilogues(Schedule& schedule) {
  if (!enabled("grouped-epilogues")) {
    return;
  }
  std::vector<Group>& groups = schedule.groups;
  std::set<Value> merged;
  for (size_t position = 0; position < groups.size();) {
    const Value anchor = groups[position].anchor;
    const auto* matmul = anchor ? anchor.as<ir::GroupedMatmul>() : nullptr;
    if (matmul == nullptr || !matmul->fused || !merged.insert(anchor).second) {
      ++position;
      continue;
    }
    std::vector<Group> rest = with_epilogue(std::span(groups).subspan(position), schedule);
    groups.resize(position);
    std::ranges::move(rest, std::back_inserter(groups));
  }
}

}  // namespace castiron
