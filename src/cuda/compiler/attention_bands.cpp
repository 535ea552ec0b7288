#include "cuda/compiler/attention_bands.h"

#include <algorithm>
#include <array>

namespace castiron::cuda {
namespace {

// Short sequences would leave most of a large tile empty.
constexpr std::array<int64_t, 3> kShortSequences{16, 32, 64};
// Against a cache: decoding, and a few tokens at once.
constexpr std::array<int64_t, 2> kFewQueries{1, 16};
// When decoding, these leave multiprocessors over, to share out the keys among.
constexpr std::array<int64_t, 3> kSmallBatches{2, 4, 8};

// The last band's tiles lose little on shorter sequences or caches, but not the other way round.
constexpr int64_t kLongQueries = 128;
constexpr int64_t kLongCache = 2048;

class BandFinder {
 public:
  BandFinder(const ir::Value& attention, const Schedule& schedule)
      : attention_(attention),
        schedule_(schedule),
        batch_(attention.size(0)),
        queries_(attention.size(1)),
        keys_(attention.input(1).size(1)),
        tokens_(typical(batch_ * queries_)) {}

  AttentionBands by_queries() const {
    AttentionBands bands{queries_, {}};
    // A plan for few tokens never sees long sequences, nor one for many tokens only short ones.
    const bool is_sampled = !schedule_.sample_sizes.empty();
    const int64_t most_queries = std::min(range_of(queries_).upper, is_sampled ? tokens_ : Range::kHighest);
    const int64_t fewest_tokens =
        is_sampled ? evaluate(batch_ * queries_, schedule_.sample_sizes.front()) / 2 : 0;
    const int64_t fewest_queries =
        std::max(range_of(queries_).lower, fewest_tokens / std::max<int64_t>(range_of(batch_).upper, 1));

    for (const int64_t most : has_cache() ? std::span<const int64_t>(kFewQueries) : kShortSequences) {
      if (most >= fewest_queries && most < most_queries) {
        bands.problems.emplace_back(most, with_queries(most, most));
      }
    }
    const int64_t queries = std::max(typical(queries_), std::min(kLongQueries, most_queries));
    bands.problems.emplace_back(most_queries, with_queries(queries, Range::kHighest));
    return bands;
  }

  AttentionBands by_batch() const {
    AttentionBands bands{batch_, {}};
    AttentionProblem problem = with_queries(1, 1);
    const int64_t most_batch = range_of(batch_).upper;
    for (const int64_t most : kSmallBatches) {
      if (most >= range_of(batch_).lower && most < most_batch) {
        problem.batch = most;
        bands.problems.emplace_back(most, problem);
      }
    }
    problem.batch = std::max(tokens_, std::min(2 * kSmallBatches.back(), most_batch));
    bands.problems.emplace_back(most_batch, problem);
    return bands;
  }

 private:
  bool has_cache() const { return keys_ != queries_; }
  int64_t typical(const Expr& size) const {
    return std::max<int64_t>(evaluate(size, schedule_.typical_sizes), 1);
  }

  // The kernel relies on never getting more than `most_queries`.
  AttentionProblem with_queries(int64_t queries, int64_t most_queries) const {
    const ir::Value& k = attention_.input(1);
    const int64_t most_keys = std::min(range_of(keys_).upper, has_cache() ? Range::kHighest : most_queries);
    const Range batches = range_of(batch_);
    return {.batch = std::max<int64_t>(std::clamp(tokens_ / queries, batches.lower, batches.upper), 1),
            .queries = queries,
            .keys = has_cache() ? std::max(typical(keys_), std::min(kLongCache, most_keys)) : queries,
            .heads = typical(attention_.size(2)),
            .key_heads = typical(k.size(2)),
            .most_keys = most_keys,
            .is_static = is_static(attention_.shape()) && is_static(k.shape()),
            .key_width = static_cast<int>(k.size(3).offset()),
            .value_width = static_cast<int>(attention_.size(3).offset()),
            .element_bytes = size_of(attention_.dtype())};
  }

  const ir::Value& attention_;
  const Schedule& schedule_;
  Expr batch_;
  Expr queries_;
  Expr keys_;
  int64_t tokens_;
};

}  // namespace

AttentionBands attention_bands(const ir::Value& attention, const Schedule& schedule) {
  const BandFinder finder(attention, schedule);
  return attention.size(1) == 1 ? finder.by_batch() : finder.by_queries();
}

}  // namespace castiron::cuda
