// What the families of neural-network ops share.
#pragma once

#include <string_view>

#include "import/aten/formulas.h"

namespace castiron::aten {

// The families that `define_layers` adds.
void define_contractions(Operators& ops);
void define_convolutions(Operators& ops);
void define_distances(Operators& ops);
void define_embeddings(Operators& ops);
void define_grouped_matmuls(Operators& ops);
void define_losses(Operators& ops);
void define_padding(Operators& ops);
void define_pooling(Operators& ops);
void define_quantization(Operators& ops);
void define_recurrent(Operators& ops);
void define_resizing(Operators& ops);
void define_sampling(Operators& ops);
void define_transformers(Operators& ops);

/// The argument `name`, with an entry for each of `count` spatial axes. A single entry serves for all of
/// them, and `fallback` for an argument that is absent or empty.
Shape per_axis(const Call& call, std::string_view name, int count, const Shape& fallback = {});

/// Fails unless `x` is a real floating-point tensor.
void require_float(std::string_view name, const Value& x);

/// `results`, followed by stand-ins for the op's remaining ones, which it keeps for its backward and which
/// differ between PyTorch's own kernels. Fails if the program reads one of those. Stops at `count` results,
/// if that is given.
Results with_private_results(const Call& call, Results results, std::optional<size_t> count = {});

/// Whether the program uses the op's result at `position`.
bool reads_result(const Call& call, size_t position);

/// Integers as float32. PyTorch's composite ops do this late, so their integer steps wrap around.
Value as_float(const Value& x);

/// Removes an axis of size 1.
Value without_axis(const Value& x, int axis);
/// Sums over `axis`, and removes it.
Value sum_along(const Value& x, int axis);

/// [batch, channels, positions...] to [batch, positions..., channels].
Value channels_last(const Value& x);

struct Normalized {
  Value value;
  Value mean;
  Value inverse_deviation;
};

/// To a mean of 0 and a variance of 1 over `axes`.
Normalized standardize(const Value& x, const std::vector<int>& axes, double epsilon);

/// The `order`-norm along the last axis, which is removed.
Value row_norms(const Value& x, double order);

/// A bool mask, which is true where a key may be seen, as 0 and -inf. Any other mask is returned as it is.
Value additive_mask(const Value& mask);

Value gelu(const Value& x);
Value log_sigmoid(const Value& x);
Value log_softmax(const Value& x, int axis);

}  // namespace castiron::aten
