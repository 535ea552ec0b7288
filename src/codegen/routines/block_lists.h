// What all kernels of block-sparse attention know about its operands.
//
// A call has kBlockSize, kScale and kTokensFirst, which says that q, k, v and what is shaped like them are
// [batch, tokens, heads, width] rather than [batch, heads, tokens, width]. Its key_ends[batch, heads, query
// blocks, slots] holds the token after the last of each listed block, or 0 for an empty slot.
#pragma once

#include "codegen/routines/team.h"

struct Token {
  Int64 batch;
  Int64 head;
  Int64 position;
};

template <class Call>
struct BlockLists {
  static constexpr int kTokenAxis = Call::kTokensFirst != 0 ? 1 : 2;
  static constexpr int kHeadAxis = 3 - kTokenAxis;

  const Call& call;

  Int64 queries() const { return call.q.sizes[kTokenAxis]; }
  Int64 keys() const { return call.k.sizes[kTokenAxis]; }
  Int64 heads() const { return call.q.sizes[kHeadAxis]; }
  Int64 key_heads() const { return call.k.sizes[kHeadAxis]; }
  Int64 key_head_of(Int64 head) const { return head / (heads() / key_heads()); }

  template <class T>
  static auto* address(const T& tensor, Token token) {
    return kTokenAxis == 1 ? tensor.address(token.batch, token.position, token.head)
                           : tensor.address(token.batch, token.head, token.position);
  }

  static constexpr Int64 block_start(Int64 key_end) {
    return (key_end - 1) / Call::kBlockSize * Call::kBlockSize;
  }

  /// The position, among `starts`, of the list of the slots that hold a key's block.
  Int64 list_of(Token key) const {
    const Int64 blocks = divide_rounding_up(keys(), Call::kBlockSize);
    return (key.batch * key_heads() + key.head) * blocks + key.position / Call::kBlockSize;
  }

  /// The first query of the block that a position in `key_ends` belongs to.
  Token first_query_of(Int64 slot) const {
    const Int64 block = slot / call.key_ends.sizes[3];
    const Int64 head = block / call.key_ends.sizes[2];
    return {head / heads(), head % heads(), block % call.key_ends.sizes[2] * Call::kBlockSize};
  }
};
