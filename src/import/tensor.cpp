#include "import/tensor.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace castiron::aten {
namespace {

/// One choice between view and copy. Its result, and whatever descends from that, is "inside".
struct AliasChoice {
  std::function<void()> on_observed;
  bool written_inside = false;
  bool written_outside = false;
  bool observed = false;
};

/// The choices made among the tensors that descend from one tensor, in order.
using Choices = std::vector<AliasChoice>;

}  // namespace

struct Tensor::State {
  std::shared_ptr<State> base;  ///< Null for the tensor that is the storage.
  View view;
  std::shared_ptr<int> storage_version;  ///< Counts writes.
  Shape shape;

  ir::Value value;  ///< As of `version`, so that a long chain of views is not applied again at each read.
  int version = 0;

  std::shared_ptr<Choices> choices;
  std::vector<size_t> inside;  ///< Ascending positions in `choices`.

  bool is_inside(size_t choice) const { return std::ranges::binary_search(inside, choice); }

  const ir::Value& present_value() {
    std::vector<State*> stale;
    for (State* state = this; state->version != *storage_version; state = state->base.get()) {
      stale.push_back(state);
    }
    std::ranges::reverse(stale);
    for (State* state : stale) {
      state->value = state->view.read(state->base->value);
      state->version = *storage_version;
    }
    return value;
  }
};

Tensor::Tensor(const ir::Value& contents) : state_(std::make_shared<State>()) {
  state_->storage_version = std::make_shared<int>(0);
  state_->shape = contents.shape();
  state_->value = contents;
  state_->choices = std::make_shared<Choices>();
}

DType Tensor::dtype() const {
  return state_->value.dtype();
}

const Shape& Tensor::shape() const {
  return state_->shape;
}

ir::Value Tensor::read() const {
  for (size_t i = 0; i < state_->choices->size(); ++i) {
    AliasChoice& choice = (*state_->choices)[i];
    if (!choice.observed && (state_->is_inside(i) ? choice.written_outside : choice.written_inside)) {
      choice.on_observed();  // First, so that a refusal is repeated if the node is lowered again.
      choice.observed = true;
    }
  }
  return state_->present_value();
}

void Tensor::write(const ir::Value& contents) const {
  CASTIRON_ASSERT(contents.dtype() == dtype() && contents.shape() == shape());
  for (size_t i = 0; i < state_->choices->size(); ++i) {
    AliasChoice& choice = (*state_->choices)[i];
    (state_->is_inside(i) ? choice.written_inside : choice.written_outside) = true;
  }

  state_->present_value();  // Brings every base up to date.
  const int version = ++*state_->storage_version;
  ir::Value update = contents;
  for (State* state = state_.get(); state != nullptr; state = state->base.get()) {
    state->value = update;
    state->version = version;
    if (state->base) {
      update = state->view.write_back(state->base->value, update);
    }
  }
}

bool Tensor::storage_was_written() const {
  return *state_->storage_version > 0;
}

void Tensor::set_origin(const std::string& origin) const {
  ir::set_origin(state_->present_value(), origin);
  // A write also made nodes between this view and its storage.
  if (storage_was_written()) {
    ir::set_origin(storage().state_->value, origin);
  }
}

Tensor Tensor::view(View view) const {
  const ir::Value value = view.read(state_->present_value());
  auto state = std::make_shared<State>(*state_);
  state->base = state_;
  state->view = std::move(view);
  state->shape = value.shape();
  state->value = value;
  return Tensor(std::move(state));
}

Tensor Tensor::storage() const {
  std::shared_ptr<State> state = state_;
  while (state->base) {
    state = state->base;
  }
  return Tensor(std::move(state));
}

Tensor Tensor::view_or_copy(View view, bool aliases, std::function<void()> on_observed) const {
  Tensor result = aliases ? this->view(std::move(view)) : Tensor(view.read(read()));
  result.state_->choices = state_->choices;
  result.state_->inside = state_->inside;
  result.state_->inside.push_back(state_->choices->size());
  state_->choices->push_back({.on_observed = std::move(on_observed)});
  return result;
}

bool Tensor::depends_on_strides() const {
  return std::ranges::any_of(*state_->choices, &AliasChoice::observed);
}

void Tensor::observe_strides() const {
  state_->choices->push_back({.on_observed = nullptr, .observed = true});
}

}  // namespace castiron::aten
