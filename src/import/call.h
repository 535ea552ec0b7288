// One node of an exported graph, as its lowering sees it: arguments by their names in the op's schema.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "import/exported.h"
#include "import/promotion.h"
#include "import/sizes.h"
#include "import/tensor.h"

namespace castiron::aten {

using ir::Value;

/// A Python bool that may depend on the sizes.
struct Condition {
  Expr holds;
};

/// A Python float that may depend on the sizes, as a 0-d float64.
struct Real {
  Value value;
};

/// What a name in an exported graph stands for. An Expr is a Python int.
using Object = std::variant<Tensor, Expr, Condition, Real>;

/// `axis`, counted from the front. A 0-d tensor has the axes 0 and -1.
int axis_from(int64_t axis, int rank);

class HostOperators;

/// The names that one graph has defined so far.
struct Scope {
  const exported::Graph* graph = nullptr;
  std::unordered_map<std::string, Object> objects;
  const HostOperators* host_operators = nullptr;
  bool in_autocast = false;

  /// An empty scope for a graph inside this one.
  Scope nested(const exported::Graph& inner) const { return {&inner, {}, host_operators, in_autocast}; }

  /// A reference or a literal number.
  Object resolve(const exported::Argument& argument) const;
};

/// Export leaves out arguments that have their default value, so most accessors take that default. An
/// argument that is None counts as absent. One that is missing or of the wrong kind is an Error.
class Call {
 public:
  Call(const exported::Node& node, const Scope& scope, Sizes& sizes)
      : node_(&node), scope_(&scope), sizes_(&sizes) {}

  const exported::Node& node() const { return *node_; }
  const Scope& scope() const { return *scope_; }
  Sizes& sizes() const { return *sizes_; }

  bool has(std::string_view name) const { return find(name) != nullptr; }

  Tensor tensor(std::string_view name) const;
  /// A tensor's present contents.
  Value value(std::string_view name) const { return tensor(name).read(); }
  Value optional_value(std::string_view name) const { return has(name) ? value(name) : Value(); }
  std::vector<Tensor> tensors(std::string_view name) const;
  /// A list of tensors, with a null Value for each None.
  std::vector<Value> values(std::string_view name) const;
  /// A tensor or a number.
  Operand operand(std::string_view name) const;
  /// A list of those, or a lone one.
  std::vector<Operand> operands(std::string_view name) const;
  Promoted promote(const std::vector<std::string_view>& names, Promotion rule) const;
  /// A number, which may depend on the sizes, as a 0-d `dtype`.
  Value scalar(std::string_view name, DType dtype, std::optional<double> fallback = {}) const;

  /// An int or bool, which may depend on the sizes.
  Expr size(std::string_view name, std::optional<Expr> fallback = {}) const;
  Shape shape(std::string_view name) const;

  // These must not depend on the sizes.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  std::vector<int64_t> integers(std::string_view name) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::vector<double> reals(std::string_view name) const;
  /// Whether the argument is a number that does not depend on the sizes.
  bool is_constant(std::string_view name) const;
  std::string text(std::string_view name, std::string_view fallback) const;
  std::optional<DType> dtype(std::string_view name) const;
  std::optional<exported::MemoryFormat> memory_format() const;

  /// See axis_from.
  int axis(std::string_view name, int rank, std::optional<int64_t> fallback = {}) const;
  /// Distinct axes; none if the argument is absent.
  std::vector<int> axes(std::string_view name, int rank) const;

  /// What export recorded about an argument, or a result.
  const exported::TensorRecord& record_of(std::string_view name) const;
  const exported::TensorRecord& result_record(size_t position = 0) const;

 private:
  const exported::Argument* find(std::string_view name) const;
  const exported::Argument& argument(std::string_view name) const;

  const exported::Node* node_;
  const Scope* scope_;
  Sizes* sizes_;
};

}  // namespace castiron::aten
