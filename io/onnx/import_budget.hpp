#pragma once

#include <stop_token>
#include <string>

#include "engine/tensor/shapes.hpp"

namespace troupe::detail {
struct BoundBlock;
}

namespace troupe::detail::onnx {

/// Limits the work of importing a model. A few bytes of a model can ask for any amount of time and
/// memory, and no memory scope limits an import. So the importer charges each cost to this budget
/// before incurring it. A charge that exceeds a limit throws `Errc::unsupported`.
class ImportBudget {
 public:
  /// An op counts once for itself, and once for each of its operands and results. `bytes` limits
  /// the total that is written, and not the amount that is held at one time.
  struct Limits {
    Index ops = 20'000'000;
    Index bytes = Index{16} << 30;
    double nanoseconds = 600e9;  ///< By the kernels' own estimates.
  };

  /// Once `stop` is requested, the next charge for ops throws `Errc::cancelled`.
  explicit ImportBudget(const Limits& limits, std::stop_token stop = {})
      : limits_(limits), stop_(std::move(stop)) {}

  void spend_ops(Index ops);
  void spend_bytes(Index bytes);
  void spend_time(double nanoseconds);

  /// Charges what a bound block is about to compute.
  void spend_on(const BoundBlock& block);

  /// Whether a charge has exceeded a limit.
  bool is_spent() const { return is_spent_; }

 private:
  [[noreturn]] void refuse(const std::string& limit);

  Limits limits_;
  std::stop_token stop_;
  Limits spent_{0, 0, 0};
  bool is_spent_ = false;
};

}  // namespace troupe::detail::onnx
