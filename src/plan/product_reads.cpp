#include "plan/product_reads.h"

#include <set>
#include <utility>

#include "ir/index_analysis.h"
#include "plan/access.h"
#include "plan/grouped_epilogues.h"

namespace castiron {
namespace {

using ir::Value;

// The kernel unrolls its epilogue over all of a thread's sums.
constexpr int kMostCostOfMember = 150;

class ProductReads {
 public:
  ProductReads(const std::vector<Group>& members, const Group& group, const Schedule& schedule)
      : product_(members.front().anchor), schedule_(&schedule), loaded_(group.reads) {
    for (const Group& member : members) {
      loaded_.insert(loaded_.end(), member.reads.begin(), member.reads.end());
      computed_.push_back(member.destination);
    }
    if (group.rows) {
      summed_column_ = coordinates_of(domain_of(group)).back();
    }
    follow(group.value, coordinates_of(group.value.shape()));
  }

  bool fits_epilogue() const { return is_possible_ && cost_ <= kMostCostOfMember; }
  std::vector<Shape> indices() const { return {indices_.begin(), indices_.end()}; }

 private:
  void follow(const Value& node, Shape index) {
    if ((has(loaded_, node) && !has(computed_, node)) || !seen_.emplace(node.node(), index).second) {
      return;
    }
    if (node == product_) {
      indices_.insert(index);
    } else if (const auto* reduce = node.as<ir::Reduce>()) {
      is_possible_ = is_possible_ && summed_column_ && reduce->op == ir::ReduceOp::Sum &&
                     node.dtype() == DType::Float32 && !schedule_->unrolled.contains(node.node());
      index.push_back(std::exchange(summed_column_, std::nullopt).value_or(0));
      follow(node.input(0), index);
    } else if (node.as<ir::Gather>() != nullptr) {
      is_possible_ = is_possible_ && !has(computed_, ir::base_of(node.input(0)));
      for (const Value& positions : std::span(node->inputs).subspan(1)) {
        follow(positions, index);
      }
    } else {
      const auto* elementwise = node.as<ir::Elementwise>();
      cost_ += elementwise != nullptr ? ir::facts_of(elementwise->op).cost : 0;
      const std::vector<Access> accesses = accesses_of(node, index);
      for (size_t input = 0; input < accesses.size(); ++input) {
        follow(node->inputs[input], accesses[input].index);
      }
    }
  }

  Value product_;
  const Schedule* schedule_;
  std::vector<Value> loaded_;
  std::vector<Value> computed_;
  std::optional<Expr> summed_column_;  ///< Until the one sum that may use it is found.
  std::set<std::pair<const ir::Node*, Shape>> seen_;
  std::set<Shape> indices_;
  int cost_ = 0;
  bool is_possible_ = true;
};

}  // namespace

std::optional<std::vector<Shape>> product_reads(const std::vector<Group>& members, const Group& group,
                                                const Schedule& schedule) {
  const ProductReads reads(members, group, schedule);
  return reads.fits_epilogue() ? std::optional(reads.indices()) : std::nullopt;
}

}  // namespace castiron
