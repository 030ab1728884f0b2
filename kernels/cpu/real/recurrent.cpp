#include <algorithm>

#include "kernels/core/strips.hpp"
#include "kernels/cpu/real/math.hpp"
#include "kernels/cpu/real/real.hpp"

// LSTM and GRU. A time step is one matrix product for all rows that have not ended, and one pass of
// the cell over each of those rows, which does all the elementwise work in registers.
namespace troupe::kernels::real {
namespace {

/// A gate needs a small absolute error and not a small relative one, so it can use the cheaper
/// tanh.
Vec gate(Vec x) { return multiply_add(tanh(x * Real{0.5}), splat(0.5), splat(0.5)); }
/// The gradient of a gate's argument, from the gradient and the value of the gate.
Vec through_gate(Vec gradient, Vec value) { return gradient * value * (1 - value); }

/// Element `index * width` of an array that may be null.
template <class Void>
auto* part_of(Void* data, Index index, Index width) {
  return data != nullptr ? reals(data) + (index * width) : nullptr;
}

void clear(Real* data, Index count) {
  if (data != nullptr) std::fill_n(data, count, Real{0});
}

/// One vector of units in a row that has several blocks of `units` elements, such as the gates.
struct Units {
  Vec read(const Real* row, Index block = 0) const {
    return load(row + (block * units) + at, count);
  }
  void write(Real* row, Index block, Vec value) const {
    store(row + (block * units) + at, value, count);
  }

  Index units;
  Index at;
  Index count;
};

template <class Body>
[[gnu::always_inline]] inline void for_each_units(Index units, Body body) {
  for_each_vector(units, [&](Index at, Index count)
                             __attribute__((always_inline)) { body(Units{units, at, count}); });
}

/// The vectors of one position in the forward pass.
struct ForwardRow {
  const Real* projected;
  const Real* product;
  const Real* bias;
  Real* hidden;
  Real* cell_state;
  Real* output;
  Real* saved;
};

void lstm_cell(const ForwardRow row, Index units) {
  for_each_units(units, [=](Units u) __attribute__((always_inline)) {
    const auto sum = [=](Index i) { return u.read(row.projected, i) + u.read(row.product, i); };
    const Vec input = gate(sum(0));
    const Vec forget = gate(sum(1));
    const Vec candidate = tanh(sum(2));
    const Vec output = gate(sum(3));
    const Vec before = u.read(row.cell_state);
    const Vec after = multiply_add(input, candidate, forget * before);
    const Vec hidden = output * tanh(after);
    u.write(row.cell_state, 0, after);
    u.write(row.hidden, 0, hidden);
    if (row.output != nullptr) u.write(row.output, 0, hidden);
    if (row.saved == nullptr) return;
    u.write(row.saved, 0, input);
    u.write(row.saved, 1, forget);
    u.write(row.saved, 2, candidate);
    u.write(row.saved, 3, output);
    u.write(row.saved, 4, before);
  });
}

void gru_cell(const ForwardRow row, Index units) {
  for_each_units(units, [=](Units u) __attribute__((always_inline)) {
    const auto recurrent = [=](Index i) { return u.read(row.product, i) + u.read(row.bias, i); };
    const Vec reset = gate(u.read(row.projected, 0) + recurrent(0));
    const Vec update = gate(u.read(row.projected, 1) + recurrent(1));
    const Vec term = recurrent(2);
    const Vec candidate = tanh(multiply_add(reset, term, u.read(row.projected, 2)));
    const Vec hidden = multiply_add(update, u.read(row.hidden) - candidate, candidate);
    u.write(row.hidden, 0, hidden);
    if (row.output != nullptr) u.write(row.output, 0, hidden);
    if (row.saved == nullptr) return;
    u.write(row.saved, 0, reset);
    u.write(row.saved, 1, update);
    u.write(row.saved, 2, candidate);
    u.write(row.saved, 3, term);
  });
}

/// The vectors of one position in the backward pass. All but `saved` and `previous` are gradients.
struct BackwardRow {
  /// Writes the gradients of the two terms of one gate.
  void write_gate(Units u, Index block, Vec of_projected, Vec of_product) const {
    u.write(product, block, of_product);
    if (projected != nullptr) u.write(projected, block, of_projected);
  }
  void write_gate(Units u, Index block, Vec of_both) const {
    write_gate(u, block, of_both, of_both);
  }

  const Real* output;
  const Real* saved;
  const Real* previous;
  /// A cell leaves here the part of the earlier state's gradient that bypasses the weights.
  Real* hidden;
  Real* cell_state;
  Real* projected;
  Real* product;
};

void lstm_cell_gradient(const BackwardRow row, Index units) {
  for_each_units(units, [=](Units u) __attribute__((always_inline)) {
    const Vec input = u.read(row.saved, 0);
    const Vec forget = u.read(row.saved, 1);
    const Vec candidate = u.read(row.saved, 2);
    const Vec output = u.read(row.saved, 3);
    const Vec before = u.read(row.saved, 4);
    const Vec squashed = tanh(multiply_add(input, candidate, forget * before));
    const Vec d_hidden = u.read(row.hidden) + u.read(row.output);
    const Vec d_after = u.read(row.cell_state) + tanh_gate(d_hidden * output, squashed);
    row.write_gate(u, 0, through_gate(d_after * candidate, input));
    row.write_gate(u, 1, through_gate(d_after * before, forget));
    row.write_gate(u, 2, tanh_gate(d_after * input, candidate));
    row.write_gate(u, 3, through_gate(d_hidden * squashed, output));
    u.write(row.cell_state, 0, d_after * forget);
    u.write(row.hidden, 0, Vec{});
  });
}

void gru_cell_gradient(const BackwardRow row, Index units) {
  for_each_units(units, [=](Units u) __attribute__((always_inline)) {
    const Vec reset = u.read(row.saved, 0);
    const Vec update = u.read(row.saved, 1);
    const Vec candidate = u.read(row.saved, 2);
    const Vec d_hidden = u.read(row.hidden) + u.read(row.output);
    const Vec d_candidate = tanh_gate(d_hidden * (1 - update), candidate);
    row.write_gate(u, 0, through_gate(d_candidate * u.read(row.saved, 3), reset));
    row.write_gate(u, 1, through_gate(d_hidden * (u.read(row.previous) - candidate), update));
    row.write_gate(u, 2, d_candidate, d_candidate * reset);
    u.write(row.hidden, 0, d_hidden * update);
  });
}

/// One time step of a pass. Rows are numbered within the call.
class TimeStep {
 public:
  TimeStep(const Recurrence& pass, Index step)
      : pass_(pass), step_(step), time_(pass.is_reversed ? pass.time - 1 - step : step) {}

  bool has_ended(Index row) const {
    return pass_.lengths != nullptr && time_ >= pass_.lengths[pass_.batch_row(row)];
  }

  /// The vector that a sequence, which may be null, has for `row` at this time.
  template <class Void>
  auto* of(Void* sequence, Index row, Index width) const {
    return part_of(sequence,
                   (pass_.batch_row(row) * pass_.row_stride) + (time_ * pass_.time_stride), width);
  }

  /// Multiplies the rows of `product.a` that have not ended by the weights, into consecutive rows
  /// of `product.c`.
  void multiply(Product product) const {
    for (Index row = 0; row < pass_.rows; ++row) {
      if (!has_ended(row)) pass_.offsets[product.rows++] = row * product.depth;
    }
    const Strips strips{product.columns};
    Real* const c = reals(product.c);
    product.a_rows = {.table = pass_.offsets};
    product.a_depth = {.stride = 1};
    product.c_row_stride = strips.columns;
    product.b_is_packed = pass_.weights_are_packed;
    const Index column_stride = product.b_is_packed ? product.depth : product.b_column_stride;
    // Weights that are a little larger than a cache would evict themselves if every step read them
    // in the same order. So a step starts with the part that the last step ended with. A part has
    // two strips, which is the widest tile of a product with few rows.
    const Index parts = ceil_div(strips.count(), 2);
    for (Index i = 0; i < parts; ++i) {
      const Index first = 2 * (step_ % 2 == 0 ? i : parts - 1 - i);
      const Range columns = strips.span({first, std::min(first + 2, strips.count())});
      product.columns = columns.size();
      product.b = reals(pass_.weights) + (columns.begin * column_stride);
      product.c = c + columns.begin;
      real::multiply(product);
    }
  }

 private:
  const Recurrence& pass_;
  Index step_;
  Index time_;
};

}  // namespace

void recur(const Recurrence& pass, const ForwardSequences& sequences) {
  const Index units = pass.units;
  const Index width = pass.width();
  const Index saved_width = saved_count(pass.cell) * units;
  for (Index i = pass.steps.begin; i < pass.steps.end; ++i) {
    const TimeStep step(pass, i);
    step.multiply({.columns = width,
                   .depth = units,
                   .a = pass.hidden,
                   .b_depth_stride = width,
                   .c = pass.gates});
    const Real* product = reals(pass.gates);
    for (Index row = 0; row < pass.rows; ++row) {
      const ForwardRow vectors{.projected = step.of(sequences.projected, row, width),
                               .product = product,
                               .bias = reals(sequences.bias),
                               .hidden = part_of(pass.hidden, row, units),
                               .cell_state = part_of(pass.cell_state, row, units),
                               .output = step.of(sequences.output, row, units),
                               .saved = step.of(sequences.saved, row, saved_width)};
      Real* const previous = step.of(sequences.previous, row, units);
      if (step.has_ended(row)) {
        clear(vectors.output, units);
        clear(vectors.saved, saved_width);
        clear(previous, units);
        continue;
      }
      if (previous != nullptr) std::copy_n(vectors.hidden, units, previous);
      pass.cell == Cell::lstm ? lstm_cell(vectors, units) : gru_cell(vectors, units);
      product += width;
    }
  }
}

void recur_gradient(const Recurrence& pass, const BackwardSequences& sequences) {
  const Index units = pass.units;
  const Index width = pass.width();
  for (Index i = pass.steps.begin; i < pass.steps.end; ++i) {
    const TimeStep step(pass, i);
    for (Index row = 0; row < pass.rows; ++row) {
      const BackwardRow vectors{
          .output = step.of(sequences.output_gradient, row, units),
          .saved = step.of(sequences.saved, row, saved_count(pass.cell) * units),
          .previous = step.of(sequences.previous, row, units),
          .hidden = part_of(pass.hidden, row, units),
          .cell_state = part_of(pass.cell_state, row, units),
          .projected = step.of(sequences.projected_gradient, row, width),
          .product = part_of(pass.gates, row, width)};
      Real* const product_gradient = step.of(sequences.product_gradient, row, width);
      if (step.has_ended(row)) {
        clear(vectors.projected, width);
        clear(product_gradient, width);
        continue;
      }
      pass.cell == Cell::lstm ? lstm_cell_gradient(vectors, units)
                              : gru_cell_gradient(vectors, units);
      if (product_gradient != nullptr) std::copy_n(vectors.product, width, product_gradient);
    }
    step.multiply({.columns = units,
                   .depth = width,
                   .a = pass.gates,
                   .b_depth_stride = 1,
                   .b_column_stride = width,
                   .c = pass.sums});
    const Real* sums = reals(pass.sums);
    for (Index row = 0; row < pass.rows; ++row) {
      if (step.has_ended(row)) continue;
      Real* const hidden = part_of(pass.hidden, row, units);
      for_each_units(units, [=](Units u) { u.write(hidden, 0, u.read(hidden) + u.read(sums)); });
      sums += units;
    }
  }
}

}  // namespace troupe::kernels::real
