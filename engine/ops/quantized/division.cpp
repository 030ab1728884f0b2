#include "engine/ops/quantized/shared.hpp"

namespace troupe::detail {

Division::Division(const Work& work, Index wanted, int threads)
    : rows(work.rows), strips{work.columns} {
  const auto largest_share = [](Index count, Index parts) {
    return static_cast<double>(kernels::ceil_div(count, parts)) / static_cast<double>(count);
  };
  double least = std::numeric_limits<double>::infinity();
  for (Index across = 1; across <= std::min(wanted, strips.count()); ++across) {
    const Index down = std::min(rows, kernels::ceil_div(wanted, across));
    const double of_rows = largest_share(rows, down);
    const double of_columns = largest_share(strips.count(), across);
    const double piece = (work.cost * of_rows * of_columns) + (work.weight_cost * of_columns) +
                         (work.input_cost * of_rows);
    // Counting the pieces that are missing keeps each piece about as short as was wanted.
    const double time =
        piece * static_cast<double>(kernels::ceil_div(std::max(wanted, down * across), threads));
    if (time >= least) continue;
    least = time;
    row_parts = down;
    column_parts = across;
  }
}

Index product_piece_count(const KernelSetup& setup, double cost) {
  const Index limit = setup.out.shape.size();
  const Index to_yield = piece_count({setup.in, setup.out, 1, setup.context}, cost, limit);
  return std::min(piece_count(setup, cost, limit), kernels::round_up(to_yield, setup.threads));
}

}  // namespace troupe::detail
