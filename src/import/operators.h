// The table of lowerings. The files in aten/ fill it, a family each.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "import/call.h"

namespace castiron::aten {

/// What a lowering returns. A Value becomes a tensor with a storage of its own.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor): a lowering returns whichever of these it has
  Results() = default;
  Results(const Value& value) : objects{Tensor(value)} {}
  Results(const Tensor& tensor) : objects{tensor} {}
  Results(const std::vector<Value>& values);
  Results(const std::vector<Tensor>& tensors) : objects(tensors.begin(), tensors.end()) {}
  Results(std::vector<Object> objects) : objects(std::move(objects)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<Object> objects;
};

using Lowering = std::function<Results(const Call&)>;

/// An ATen op is named with its overload, unless that is "default": "add.Tensor", "relu". Any other target is
/// named in full. Other forms need no entry: `relu_` and `relu.out` are `relu` and a write, and `slice_copy`
/// is `slice` and a copy.
class Operators {
 public:
  using Names = std::initializer_list<std::string_view>;

  void define(Names names, const Lowering& lowering);
  /// An op whose result may alias its first argument. Its in-place form changes a shape, and writes nothing.
  void view(Names names, const Lowering& lowering);

  // Elementwise ops of `self`, or of `self` and `other`. A formula sees promoted operands.
  void unary(Names names, Promotion rule, const std::function<Value(const Value&)>& formula);
  void unary(Names names, Promotion rule, const std::function<Value(const Call&, const Value&)>& formula);
  void binary(Names names, Promotion rule, const std::function<Value(const Value&, const Value&)>& formula);
  void binary(Names names, Promotion rule,
              const std::function<Value(const Call&, const Value&, const Value&)>& formula);

  // An op refuses float8 and complex tensors, unless one of these has named it after its definition.
  void allow_float8(Names names);
  /// For ops that only move elements. Views need not be named.
  void allow_any_dtype(Names names);
  /// `lowering` serves the calls that have a complex operand or result.
  void define_for_complex(Names names, const Lowering& lowering);

  enum class Form : uint8_t { Functional, InPlace, Out, Copy };

  struct Match {
    const Lowering* lowering = nullptr;          ///< Null for an unknown op.
    const Lowering* complex_lowering = nullptr;  ///< Null if complex tensors are refused.
    Form form = Form::Functional;
    bool is_view = false;
    bool takes_float8 = false;

    Results lower(const Call& call) const;
  };
  Match find(std::string_view target) const;

 private:
  struct Entry {
    Lowering lowering;
    Lowering complex_lowering;
    bool is_view = false;
    bool takes_float8 = false;
  };

  Entry& entry_named(std::string_view name);
  Match match(std::string_view name, Form form) const;
  void insert(Names names, const Entry& entry);

  std::map<std::string, Entry, std::less<>> entries_;
};

const Operators& operators();

void define_activations(Operators& ops);
void define_arithmetic(Operators& ops);
void define_attention(Operators& ops);
void define_broadcasts(Operators& ops);
void define_comparisons(Operators& ops);
void define_complex(Operators& ops);
void define_copies(Operators& ops);
void define_diagonals(Operators& ops);
void define_differences(Operators& ops);
void define_control_flow(Operators& ops);
void define_data_dependent(Operators& ops);
void define_factories(Operators& ops);
void define_indexing(Operators& ops);
void define_layers(Operators& ops);
void define_joins(Operators& ops);
void define_matmuls(Operators& ops);
void define_normalizations(Operators& ops);
void define_norms(Operators& ops);
void define_prims(Operators& ops);
void define_python_numbers(Operators& ops);
void define_ranges(Operators& ops);
void define_random(Operators& ops);
void define_rearrangements(Operators& ops);
void define_reductions(Operators& ops);
void define_regions(Operators& ops);
void define_scans(Operators& ops);
void define_scatters(Operators& ops);
void define_searches(Operators& ops);
void define_slices(Operators& ops);
void define_sorting(Operators& ops);
void define_special_functions(Operators& ops);
void define_strided_views(Operators& ops);
void define_unary_math(Operators& ops);
void define_unique(Operators& ops);
void define_views(Operators& ops);

}  // namespace castiron::aten
