#include "import/recorder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/index_analysis.h"

namespace castiron::aten {

Recorder::Recorder(int input_count, size_t output_count) : output_count_(output_count) {
  script_.variable_count = input_count;
  open_.push_back({.block = &script_.block});
}

script::Variable Recorder::new_variable(DType dtype, Shape shape) {
  return {script_.variable_count++, dtype, std::move(shape)};
}

ir::Value Recorder::contents(const script::Variable& variable) {
  return ir::source({Space::Input, variable.id}, variable.dtype, variable.shape);
}

int Recorder::store(const ir::Value& value, bool will_be_written) {
  const int variable = script_.variable_count++;
  request(value, variable, will_be_written);
  return variable;
}

void Recorder::compute_now(const ir::Value& value) {
  // Asking for a view of a weight would be a second use of it, which stops it from being packed in place.
  ir::Value work = value;
  while (ir::is_free(work) && !work->inputs.empty()) {
    work = ir::Value(work.input(0));
  }
  if (!ir::is_free(work)) {
    request(work, std::nullopt, false);
  }
}

void Recorder::request(const ir::Value& value, std::optional<int> variable, bool will_be_written) {
  const script::Block& block = *open_.back().block;
  if (block.empty() || !std::holds_alternative<script::Compute>(block.back().action)) {
    add(script::Compute{static_cast<int>(script_.requests.size())});
    script_.requests.emplace_back();
  }
  ir::set_origin(value, label_);
  script_.requests[std::get<script::Compute>(block.back().action).stage].push_back(
      {output_count_ + requested_.size(), variable, will_be_written});
  requested_.push_back(value);
}

void Recorder::add(script::Action action) {
  open_.back().block->push_back({.label = label_, .action = std::move(action)});
}

void Recorder::check(const Guard& guard) {
  const auto has_checked = [&](const OpenBlock& open) {
    return std::ranges::count(open.checked, guard.holds) > 0;
  };
  if (std::ranges::none_of(open_, has_checked)) {
    open_.back().checked.push_back(guard.holds);
    add(guard);
  }
}

ir::Value Recorder::random_key() {
  ir::Value& seed = open_.back().seed;
  if (!seed) {
    const script::Variable variable = new_variable(DType::Int64, {});
    add(script::DrawSeed{variable.id});
    seed = contents(variable);
  }
  return seed + ir::constant(random_keys_++, DType::Int64);
}

void Recorder::record_into(script::Block& block, const std::function<void()>& lower) {
  const std::string label = label_;
  open_.push_back({.block = &block});
  const auto close = [&] {
    open_.pop_back();
    label_ = label;
  };
  try {
    lower();
  } catch (const Error&) {
    close();  // The node may yet be run on the host.
    throw;
  }
  close();
}

RecordedScript Recorder::finish(ir::Graph& graph) && {
  CASTIRON_ASSERT(graph.outputs.size() == output_count_);
  graph.outputs.insert(graph.outputs.end(), requested_.begin(), requested_.end());
  return std::move(script_);
}

}  // namespace castiron::aten
