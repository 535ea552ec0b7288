#include "runtime/stores.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>

#include "base/error.h"
#include "runtime/device.h"
#include "runtime/sizes.h"
#include "runtime/weight_writer.h"
#include "runtime/weights.h"

namespace castiron {
namespace {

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

Matches match_weights(const EngineState& engine, const EngineState& lender) {
  if (!same_device(engine.device, lender.device)) {
    fail("an engine on {} cannot share the weights of one on {}.", describe(engine.device),
         describe(lender.device));
  }
  if (!lender.missing.empty()) {
    fail("the engine to share with was saved without weights. Refit it first.");
  }
  const Signature& theirs = lender.program.signature;
  Matches matches;
  for (const WeightSpec& spec : engine.program.signature.weights) {
    if (!is_lasting_name(spec.name) ||
        std::ranges::count(theirs.weights, spec.name, &WeightSpec::name) == 0) {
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
Loans find_loans(const EngineState& engine, const EngineState& lender, const Matches& matches) {
  const Program& program = engine.program;
  // A loan keeps the lender's whole allocation alive, which would defeat a budget.
  const bool lends_weights = engine.streamed.empty() && lender.streamed.empty();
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
    if (twin && (lends_weights || buffer.space == Space::State)) {
      loans.emplace(buffer, store_of(lender, *twin).owners.at(twin->index));
    }
  }
  return loans;
}

/// Gives the buffers of `store` that are `chosen` one allocation. It is zeroed, so that padding reads the
/// same after every load.
void allocate_buffers(Store& store, const EngineState& engine, Space space, const std::vector<int>& chosen,
                      bool on_host) {
  std::vector<int64_t> bytes;
  bytes.reserve(chosen.size());
  for (const int index : chosen) {
    bytes.push_back(bytes_in(engine.program, {space, index}));
  }
  const BufferLayout layout = lay_out(bytes);
  const std::shared_ptr<std::byte> memory =
      allocate(on_host ? pinned_allocator(engine.device) : engine.allocator, layout.bytes, kLoadStream);
  if (same_device(engine.device, kHost)) {
    prefer_huge_pages({memory.get(), layout.bytes});
  }
  if (on_host) {
    std::memset(memory.get(), 0, layout.bytes);
  } else {
    engine.code->fill_with_zeros(memory.get(), layout.bytes, kLoadStream);
  }
  for (size_t i = 0; i < chosen.size(); ++i) {
    store.owners[chosen[i]] = {memory, memory.get() + layout.offsets[i]};
  }
}

Store make_store(const EngineState& engine, Space space, size_t count, const Loans& loans) {
  Store store;
  store.owners.resize(count);
  std::vector<int> resident;
  std::vector<int> streamed;
  for (int i = 0; i < static_cast<int>(count); ++i) {
    if (const auto loan = loans.find({space, i}); loan != loans.end()) {
      store.owners[i] = loan->second;
    } else {
      (space == Space::Weight && engine.streamed.contains(i) ? streamed : resident).push_back(i);
    }
  }
  allocate_buffers(store, engine, space, resident, /*on_host=*/false);
  if (!streamed.empty()) {
    allocate_buffers(store, engine, space, streamed, /*on_host=*/true);
  }
  for (const std::shared_ptr<std::byte>& owner : store.owners) {
    store.buffers.push_back(owner.get());
  }
  return store;
}

}  // namespace

void load_stores(EngineState& engine, const WeightSource& source, const EngineState* lender) {
  const Program& program = engine.program;
  const std::vector<WeightSpec>& specs = program.signature.weights;
  const Matches matches = lender != nullptr ? match_weights(engine, *lender) : Matches(specs.size());
  const Loans loans = lender != nullptr ? find_loans(engine, *lender, matches) : Loans();
  engine.weights = make_store(engine, Space::Weight, program.weight_bytes.size(), loans);
  engine.state = make_store(engine, Space::State, program.state_bytes.size(), loans);

  WeightWriter writer(engine);
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].tied_to) {
      continue;
    }
    if (loans.contains(program.placements[i].buffer)) {
      if (lender->initial_state.contains(*matches[i])) {
        engine.initial_state.emplace(i, lender->initial_state.at(*matches[i]));
      }
    } else if (const std::optional<Tensor> value = matches[i] ? read_weight(*lender, *matches[i], kLoadStream)
                                                              : fetch_weight(source, specs[i])) {
      writer.write(i, *value);
      writer.remember_initial_state(i);
    } else {
      engine.missing.insert(i);
    }
  }
  if (engine.missing.empty()) {
    writer.prepare();
  }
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
  const DLTensor split = borrow(original.data(), engine.device, original.dtype(), placement.shape());
  engine.code->copy(strided_copy(split, placement), stream);
  return original;
}

}  // namespace castiron
