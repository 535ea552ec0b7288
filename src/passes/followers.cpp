#include "passes/followers.h"

#include <algorithm>

namespace castiron {

std::vector<ir::Value> elementwise_followers(const ir::Value& value, const ir::Users& users) {
  constexpr size_t kMostNodesSearched = 32;
  std::vector<ir::Value> reached{value};
  for (size_t next = 0; next < std::min(reached.size(), kMostNodesSearched); ++next) {
    std::ranges::copy_if(
        users.at(reached[next].node()), std::back_inserter(reached), [](const ir::Value& user) {
          return user && (user.as<ir::Elementwise>() != nullptr || user.as<ir::Reindex>() != nullptr);
        });
  }
  return reached;
}

bool feeds_reduction(const ir::Value& value, const ir::Users& users) {
  const auto is_reduction = [](const ir::Value& user) { return user && user.as<ir::Reduce>() != nullptr; };
  return std::ranges::any_of(elementwise_followers(value, users), [&](const ir::Value& follower) {
    return std::ranges::any_of(users.at(follower.node()), is_reduction);
  });
}

}  // namespace castiron
