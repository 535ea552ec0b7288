#include "runtime/inputs.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "runtime/sizes.h"
#include "runtime/tensors.h"

namespace castiron {
namespace {

std::string list_inputs(const Signature& signature) {
  std::vector<std::string> names;
  names.reserve(signature.inputs.size());
  for (const InputSpec& spec : signature.inputs) {
    names.push_back(fmt::format("'{}'", spec.name));
  }
  return names.empty() ? "no inputs" : fmt::format("{}", fmt::join(names, ", "));
}

/// An axis of size `scale * symbol + offset`.
struct LinearAxis {
  int symbol;
  int64_t scale;
  int64_t offset;
};

std::optional<LinearAxis> as_linear(const Expr& size) {
  if (size.terms().size() != 1) {
    return std::nullopt;
  }
  const Term& term = size.terms().front();
  if (term.factors.size() != 1 || term.factors.front().kind != Atom::Kind::Size) {
    return std::nullopt;
  }
  return LinearAxis{term.factors.front().id, term.coefficient, size.offset()};
}

/// Reads the symbols from the first axis that shows each, and remembers which that was.
class SizeReader {
 public:
  explicit SizeReader(const Signature& signature)
      : signature_(signature), origins_(signature.symbols.size()) {
    for (const SizeSymbol& symbol : signature.symbols) {
      sizes_.push_back(symbol.example);
    }
  }

  const std::vector<int64_t>& sizes() const { return sizes_; }

  void read(const InputSpec& spec, int axis, int64_t size) {
    const std::optional<LinearAxis> linear = as_linear(spec.shape[axis]);
    if (!linear || origins_.at(linear->symbol).input != nullptr) {
      return;
    }
    if ((size - linear->offset) % linear->scale != 0) {
      fail("input '{}' has size {} on axis {}, but this engine was compiled for sizes of the form {}.",
           spec.name, size, axis, to_string(spec.shape[axis], symbol_names(signature_)));
    }
    const int64_t value = (size - linear->offset) / linear->scale;
    const Range range = signature_.symbols[linear->symbol].range;
    if (value < range.lower || value > range.upper) {
      const Range compiled = range_of(spec.shape[axis]);
      fail(
          "input '{}' has size {} on axis {}, but this engine was compiled for {}. "
          "Compile again with a {} in dynamic_shapes.",
          spec.name, size, axis, describe(compiled), size < compiled.lower ? "smaller min" : "larger max");
    }
    sizes_[linear->symbol] = value;
    origins_[linear->symbol] = {&spec, axis};
  }

  void check(const InputSpec& spec, int axis, int64_t size) const {
    const Expr& expected = spec.shape[axis];
    if (evaluate(expected, sizes_) == size) {
      return;
    }
    if (const std::optional<int64_t> fixed = expected.constant()) {
      fail(
          "input '{}' has size {} on axis {}, but this engine was compiled for exactly {} (shape {}). "
          "Compile again with that axis in dynamic_shapes.",
          spec.name, size, axis, *fixed, to_string(spec.shape, symbol_names(signature_)));
    }
    fail("input '{}' has size {} on axis {}, but must have {} = {}, where {}.", spec.name, size, axis,
         to_string(expected, symbol_names(signature_)), evaluate(expected, sizes_), explain(expected));
  }

  void read_integer(const InputSpec& spec, int64_t value) {
    const Range range = range_of(*spec.integer);
    if (value < range.lower || value > range.upper) {
      fail("input '{}' is {}, but this engine was compiled for {}.", spec.name, value, describe(range));
    }
    const Atom* symbol = spec.integer->atom();
    if (symbol != nullptr && symbol->kind == Atom::Kind::Size && origins_.at(symbol->id).input == nullptr) {
      sizes_[symbol->id] = value;
    }
  }

  void check_integer(const InputSpec& spec, int64_t value) const {
    if (evaluate(*spec.integer, sizes_) != value) {
      fail("input '{}' is {}, but must be {}, where {}.", spec.name, value,
           to_string(*spec.integer, symbol_names(signature_)), explain(*spec.integer));
    }
  }

  void check(const Guard& guard) const {
    if (evaluate(guard.holds, sizes_) == 0) {
      fail(
          "the input shapes fail the export's guard {}, where {}. Export again with an example of this "
          "shape.",
          guard.text, explain(guard.holds));
    }
  }

 private:
  struct Origin {
    const InputSpec* input = nullptr;
    int axis = 0;
  };

  /// "length = 7 (from axis 1 of 'ids')".
  std::string explain(const Expr& expr) const {
    std::vector<std::string> parts;
    for (const int id : symbols_in(expr, Atom::Kind::Size)) {
      parts.push_back(fmt::format("{} = {}", signature_.symbols[id].name, sizes_[id]));
      if (const Origin& origin = origins_[id]; origin.input != nullptr) {
        parts.back() += fmt::format(" (from axis {} of '{}')", origin.axis, origin.input->name);
      }
    }
    return fmt::format("{}", fmt::join(parts, " and "));
  }

  const Signature& signature_;
  std::vector<Origin> origins_;
  std::vector<int64_t> sizes_;
};

void check_strides(const InputSpec& spec, const DLTensor& input, std::span<const int64_t> required) {
  const std::vector<int64_t> strides = strides_of(input);
  for (int axis = 0; axis < input.ndim; ++axis) {
    if (input.shape[axis] > 1 && strides[axis] != required[axis]) {
      fail(
          "input '{}' has strides {}, but whether this program's writes reach it depends on the exported "
          "strides, {}. Pass it in that layout, or export again with this one.",
          spec.name, describe(strides), describe(required));
    }
  }
}

void check_not_expanded(const InputSpec& spec, const DLTensor& input) {
  for (int axis = 0; input.strides != nullptr && axis < input.ndim; ++axis) {
    if (input.shape[axis] > 1 && input.strides[axis] == 0) {
      fail("the program writes to input '{}', whose elements share memory along axis {}. Pass a copy.",
           spec.name, axis);
    }
  }
}

bool may_overlap(const DLTensor& a, const DLTensor& b) {
  const std::span<std::byte> first = footprint(a);
  const std::span<std::byte> second = footprint(b);
  return std::max(first.data(), second.data()) <
         std::min(first.data() + first.size(), second.data() + second.size());
}

}  // namespace

std::vector<DLTensor> order_inputs(const Signature& signature, std::span<const NamedInput> inputs) {
  for (const NamedInput& input : inputs) {
    if (std::ranges::find(signature.inputs, input.name, &InputSpec::name) == signature.inputs.end()) {
      fail("there is no input named '{}'. This engine takes {}.", input.name, list_inputs(signature));
    }
    if (std::ranges::count(inputs, input.name, &NamedInput::name) > 1) {
      fail("input '{}' was given more than once.", input.name);
    }
  }
  std::vector<DLTensor> ordered;
  for (const InputSpec& spec : signature.inputs) {
    const auto input = std::ranges::find(inputs, spec.name, &NamedInput::name);
    if (input == inputs.end()) {
      fail("input '{}' is missing. This engine takes {}.", spec.name, list_inputs(signature));
    }
    ordered.push_back(input->tensor);
  }
  return ordered;
}

void check_input_types(const Signature& signature, DLDevice device, std::span<const DLTensor> inputs) {
  if (inputs.size() != signature.inputs.size()) {
    fail("{} inputs were given, but this engine takes {}.", inputs.size(), list_inputs(signature));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const InputSpec& spec = signature.inputs[i];
    const DLTensor& input = inputs[i];
    if (spec.integer && !same_device(input.device, kHost)) {
      fail("input '{}' is an integer, so it must be a 0-d int64 tensor on the host.", spec.name);
    }
    if (!spec.integer && !same_device(input.device, device)) {
      fail("input '{}' is on device {}, but this engine runs on {}. Move it there.", spec.name,
           describe(input.device), describe(device));
    }
    if (from_dlpack(input.dtype) != spec.dtype) {
      fail("input '{}' has dtype {}, but this engine was compiled for {}. Convert it, or compile again.",
           spec.name, describe(input.dtype), name_of(spec.dtype));
    }
    if (std::cmp_not_equal(input.ndim, spec.shape.size())) {
      fail("input '{}' has shape {}, but this engine was compiled for {} axes: {}.", spec.name,
           describe(shape_of(input)), spec.shape.size(), to_string(spec.shape, symbol_names(signature)));
    }
    if (input.data == nullptr && dense_bytes(input) != 0) {
      fail("input '{}' has no memory: its data pointer is null.", spec.name);
    }
  }
}

int64_t integer_in(const DLTensor& input) {
  int64_t value = 0;
  std::memcpy(&value, first_element(input), sizeof(value));
  return value;
}

std::vector<int64_t> bind_sizes(const Signature& signature, std::span<const DLTensor> inputs) {
  SizeReader reader(signature);
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (int axis = 0; axis < inputs[i].ndim; ++axis) {
      reader.read(signature.inputs[i], axis, inputs[i].shape[axis]);
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature.inputs[i].integer) {
      reader.read_integer(signature.inputs[i], integer_in(inputs[i]));
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature.inputs[i].integer) {
      reader.check_integer(signature.inputs[i], integer_in(inputs[i]));
    }
    for (int axis = 0; axis < inputs[i].ndim; ++axis) {
      reader.check(signature.inputs[i], axis, inputs[i].shape[axis]);
    }
  }
  for (const Guard& guard : signature.guards) {
    reader.check(guard);
  }
  return reader.sizes();
}

void check_input_layouts(const Signature& signature, std::span<const DLTensor> inputs,
                         std::span<const int64_t> sizes) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const InputSpec& spec = signature.inputs[i];
    if (dense_bytes(inputs[i]) == 0) {
      continue;
    }
    if (spec.required_strides) {
      check_strides(spec, inputs[i], evaluate_each(*spec.required_strides, sizes));
    }
    if (!spec.written) {
      continue;
    }
    check_not_expanded(spec, inputs[i]);
    for (size_t other = 0; other < inputs.size(); ++other) {
      if (other != i && may_overlap(inputs[i], inputs[other])) {
        fail(
            "the program writes to input '{}', whose memory overlaps input '{}'. Pass a copy of one of them.",
            spec.name, signature.inputs[other].name);
      }
    }
  }
}

}  // namespace castiron
