// The means to put work between a plan's steps, on any back end.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runtime/backend.h"

namespace castiron {

/// A back end's code with a `bind` of its own, which a subclass gives.
class WrappedCode : public LoadedCode {
 public:
  explicit WrappedCode(std::unique_ptr<LoadedCode> code) : code_(std::move(code)) {}

  void copy(const StridedCopy& copy, Stream stream) const final { code_->copy(copy, stream); }
  void fill_with_zeros(std::byte* memory, size_t bytes, Stream stream) const final {
    code_->fill_with_zeros(memory, bytes, stream);
  }
  void transfer(void* to, const void* from, size_t bytes, Stream stream) const final {
    code_->transfer(to, from, bytes, stream);
  }
  bool is_capturing(Stream stream) const final { return code_->is_capturing(stream); }

 protected:
  const LoadedCode& inner() const { return *code_; }

 private:
  std::unique_ptr<LoadedCode> code_;
};

/// Runs of a plan's steps, each bound as a plan of its own. A subclass runs them.
class SplitPlan : public BoundPlan {
 public:
  size_t workspace_bytes() const override;
  bool is_stale() const final;

 protected:
  void add_part(const LoadedCode& code, std::span<const Step> steps, std::span<const int64_t> sizes);
  void add_part(std::unique_ptr<BoundPlan> part) { parts_.push_back(std::move(part)); }
  BoundPlan& part(size_t index) { return *parts_[index]; }

 private:
  std::deque<Plan> plans_;
  std::vector<std::unique_ptr<BoundPlan>> parts_;
};

}  // namespace castiron
