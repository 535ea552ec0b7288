#include "runtime/stores.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"
#include "runtime/device.h"
#include "runtime/sizes.h"
#include "runtime/weights.h"

namespace castiron {
namespace {

/// Loading works on the default stream.
constexpr Stream kLoadStream = nullptr;

/// For each of an engine's weights, the lender's weight that it is, if any.
using Matches = std::vector<std::optional<size_t>>;
/// The lender's memory that stands for some of an engine's buffers.
using Loans = std::map<Buffer, std::shared_ptr<std::byte>>;

const Store& store_of(const EngineState& engine, Buffer buffer) {
  return buffer.space == Space::State ? engine.state : engine.weights;
}

int64_t bytes_in(const Program& program, Buffer buffer) {
  return (buffer.space == Space::State ? program.state_bytes : program.weight_bytes).at(buffer.index);
}

/// Export numbers the tensors that `forward` creates, so in two programs one such name means two things.
bool has_lasting_name(const WeightSpec& spec) {
  return spec.name.find("lifted_tensor_") == std::string::npos;
}

Matches match_weights(const EngineState& engine, const EngineState& lender) {
  if (!same_device(engine.device, lender.device)) {
    fail("an engine on {} cannot share the weights of one on {}.", describe(engine.device),
         describe(lender.device));
  }
  const Signature& theirs = lender.program.signature;
  Matches matches;
  for (const WeightSpec& spec : engine.program.signature.weights) {
    if (!has_lasting_name(spec) || std::ranges::count(theirs.weights, spec.name, &WeightSpec::name) == 0) {
      matches.emplace_back();
      continue;
    }
    const size_t index = weight_index(theirs, spec.name);
    const WeightSpec& other = theirs.weights[index];
    if (other.dtype != spec.dtype || other.shape != spec.shape) {
      fail("the engines cannot share '{}': it is {}{} in this one and {}{} in the other.", spec.name,
           name_of(spec.dtype), to_string(spec.shape), name_of(other.dtype), to_string(other.shape));
    }
    if (other.written != spec.written) {
      fail(
          "the engines cannot share '{}': one writes it, but {} was compiled with it as a constant. Compile "
          "that one again with the name in mutable_buffers.",
          spec.name, spec.written ? "the other" : "this one");
    }
    matches.emplace_back(index);
  }
  if (!matches.empty() && std::ranges::none_of(matches, &std::optional<size_t>::has_value)) {
    fail("the engines have nothing to share: no parameter or buffer has the same name in both.");
  }
  return matches;
}

bool lie_alike(const View& a, const View& b) {
  return a.offset == b.offset && a.shape == b.shape && a.strides == b.strides;
}

/// A buffer is lent if all the weights in it lie just so in one buffer of the lender's.
Loans find_loans(const Program& program, const EngineState& lender, const Matches& matches) {
  std::map<Buffer, std::optional<Buffer>> twins;
  for (size_t i = 0; i < matches.size(); ++i) {
    if (program.signature.weights[i].tied_to) {
      continue;
    }
    const View& ours = program.placements[i];
    const View* theirs = matches[i] ? &lender.program.placements[*matches[i]] : nullptr;
    const bool alike = theirs != nullptr && lie_alike(ours, *theirs) &&
                       bytes_in(program, ours.buffer) == bytes_in(lender.program, theirs->buffer);
    const std::optional<Buffer> twin = alike ? std::optional(theirs->buffer) : std::nullopt;
    std::optional<Buffer>& agreed = twins.try_emplace(ours.buffer, twin).first->second;
    agreed = agreed == twin ? twin : std::nullopt;
  }
  Loans loans;
  for (const auto& [buffer, twin] : twins) {
    if (twin) {
      loans.emplace(buffer, store_of(lender, *twin).owners.at(twin->index));
    }
  }
  return loans;
}

/// What is not lent is one allocation. It is zeroed, so that padding reads the same after every load.
Store make_store(const EngineState& engine, Space space, std::vector<int64_t> buffer_bytes,
                 const Loans& loans) {
  for (const auto& [buffer, memory] : loans) {
    if (buffer.space == space) {
      buffer_bytes.at(buffer.index) = 0;
    }
  }
  const BufferLayout layout = lay_out(buffer_bytes);
  const std::shared_ptr<std::byte> memory = allocate(engine.allocator, layout.bytes, kLoadStream);
  engine.code->fill_with_zeros(memory.get(), layout.bytes, kLoadStream);

  Store store;
  for (int i = 0; i < std::ssize(buffer_bytes); ++i) {
    const auto loan = loans.find({space, i});
    store.owners.push_back(loan != loans.end()
                               ? loan->second
                               : std::shared_ptr<std::byte>(memory, memory.get() + layout.offsets[i]));
    store.buffers.push_back(store.owners.back().get());
  }
  return store;
}

/// The dense tensor `original`, with its axes split as those of `placement` are.
DLTensor with_shape_of(const Tensor& placement, const Tensor& original) {
  CASTIRON_ASSERT(dense_bytes(placement) == dense_bytes(original));
  return borrow(original.data(), original.device(), original.dtype(), placement.shape());
}

void store_weight(const EngineState& engine, size_t index, const Tensor& original) {
  const Tensor placement = placement_of(engine, index);
  engine.code->copy(strided_copy(placement, with_shape_of(placement, original)), kLoadStream);
  synchronize(engine.device);  // The loan of `original` ends here.
}

/// A cache is large and starts as zeros, so those are not kept.
void remember_initial_state(EngineState& engine, size_t index) {
  const Tensor buffer = placement_of(engine, index);
  const Tensor copy = empty_tensor(kHost, engine.program.signature.weights[index].dtype, buffer.shape());
  const std::span<std::byte> bytes = footprint(copy);
  if (bytes.empty()) {
    return;
  }
  engine.code->transfer(bytes.data(), buffer.data(), bytes.size(), kLoadStream);
  if (std::ranges::any_of(bytes, [](std::byte byte) { return byte != std::byte{0}; })) {
    engine.initial_state.emplace(index, copy);
  }
}

}  // namespace

void load_stores(EngineState& engine, const WeightSource& source, const EngineState* lender) {
  const Program& program = engine.program;
  const std::vector<WeightSpec>& specs = program.signature.weights;
  const Matches matches = lender != nullptr ? match_weights(engine, *lender) : Matches(specs.size());
  const Loans loans = lender != nullptr ? find_loans(program, *lender, matches) : Loans();
  engine.weights = make_store(engine, Space::Weight, program.weight_bytes, loans);
  engine.state = make_store(engine, Space::State, program.state_bytes, loans);

  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].tied_to) {
      continue;
    }
    if (!loans.contains(program.placements[i].buffer)) {
      store_weight(engine, i,
                   matches[i] ? read_weight(*lender, *matches[i], kLoadStream)
                              : fetch_weight(source, specs[i], engine.device));
      if (specs[i].written) {
        remember_initial_state(engine, i);
      }
    } else if (lender->initial_state.contains(*matches[i])) {
      engine.initial_state.emplace(i, lender->initial_state.at(*matches[i]));
    }
  }

  Arena scratch;
  ReadyPlan prepare(engine, program.prepare, {});
  prepare.run({}, {}, scratch, kLoadStream);
  synchronize(engine.device);
}

Tensor placement_of(const EngineState& engine, size_t index) {
  const BoundView view = bind_view(engine.program.placements.at(index), {});
  const std::shared_ptr<std::byte>& memory = store_of(engine, view.buffer).owners.at(view.buffer.index);
  const std::byte* first = memory.get() + view.byte_offset;
  return {borrow(first, engine.device, to_dlpack(view.dtype), view.shape, view.strides), memory};
}

Tensor read_weight(const EngineState& engine, size_t index, Stream stream) {
  const WeightSpec& spec = engine.program.signature.weights.at(index);
  Tensor original =
      allocate_tensor(engine.allocator, engine.device, spec.dtype, evaluate_each(spec.shape, {}), stream);
  const Tensor placement = placement_of(engine, index);
  engine.code->copy(strided_copy(with_shape_of(placement, original), placement), stream);
  return original;
}

}  // namespace castiron
