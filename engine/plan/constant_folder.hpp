#pragma once

#include <vector>

#include "engine/plan/draft.hpp"

namespace troupe::detail {

/// Computes the large constants that a draft needs, such as packed weights, one piece of a kernel
/// at a time. It lets go of each constant as soon as all that are made from it exist, so a weight
/// that is transposed and then packed is kept only in its packed form.
class ConstantFolder {
 public:
  /// The draft's needs must have been marked.
  explicit ConstantFolder(Draft& draft);

  bool is_done() const { return next_ == pending_.size(); }
  /// Does a little of the work, and returns its cost in nanoseconds. If it throws, it can be called
  /// again.
  double step();

 private:
  bool gives_up_constants() const;
  void take_constants();
  void begin(const Draft::Item& item);
  void end(Draft::Item& item);
  void drop_if_unused(int value);

  Draft& draft_;
  FoldCache* cache_;
  std::vector<int> pending_;
  std::size_t next_ = 0;
  std::vector<int> readers_;  // For each value, how many pending constants read it.

  // The constant in progress.
  BindMemory memory_;
  Kernel kernel_;
  Tensor result_;
  Tensor scratch_;
  Index piece_ = 0;
};

}  // namespace troupe::detail
