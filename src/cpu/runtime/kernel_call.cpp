#include "cpu/runtime/kernel_call.h"

#include <omp.h>

#include <algorithm>

#include "base/error.h"

namespace castiron::cpu {
namespace {

/// Below this many elements, waking a thread costs more than it saves.
constexpr int64_t kLeastElementsPerThread = 16384;

int64_t count_useful_threads(int64_t work_items, int64_t item_cost) {
  const int64_t items_per_thread = 1 + ((kLeastElementsPerThread - 1) / std::max<int64_t>(item_cost, 1));
  return std::max<int64_t>(work_items / items_per_thread, 1);
}

}  // namespace

KernelCall::KernelCall(CpuKernel* function, const KernelStep& step, std::string_view label,
                       std::span<const int64_t> sizes)
    : function_(function),
      label_(label),
      work_items_(evaluate(step.work_items, sizes)),
      useful_threads_(count_useful_threads(work_items_, evaluate(step.item_cost, sizes))) {
  for (const Argument& argument : step.arguments) {
    if (const auto* buffer = std::get_if<Buffer>(&argument)) {
      buffers_.push_back(*buffer);
    } else {
      CASTIRON_ASSERT(std::holds_alternative<Expr>(argument));
      sizes_.push_back(evaluate(std::get<Expr>(argument), sizes));
    }
  }
  pointers_.resize(buffers_.size());
}

void KernelCall::run(const Addresses& addresses) {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    pointers_[i] = addresses.of(buffers_[i]);
  }
  switch (run_on_threads()) {
    case KernelStatus::Ok: return;
    case KernelStatus::IndexOutOfRange:
      fail("index out of range in {}. Check the indices that this call passes to it.", label_);
    case KernelStatus::DivisionByZero: fail("integer division by zero in {}.", label_);
  }
}

KernelStatus KernelCall::run_on_threads() const {
  int status = 0;
  // The team is whole or absent, because libgomp destroys the threads that a smaller team leaves out.
#pragma omp parallel if (useful_threads_ > 1) reduction(max : status)
  {
    const int64_t shares = std::min<int64_t>(useful_threads_, omp_get_num_threads());
    const int64_t share = omp_get_thread_num();
    if (share < shares) {
      status = function_(pointers_.data(), sizes_.data(), work_items_ * share / shares,
                         work_items_ * (share + 1) / shares);
    }
  }
  return static_cast<KernelStatus>(status);
}

}  // namespace castiron::cpu
