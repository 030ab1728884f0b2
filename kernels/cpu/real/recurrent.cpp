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
    u.write(row.output, 0, hidden);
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
    u.write(row.output, 0, hidden);
    if (row.saved == nullptr) return;
    u.write(row.saved, 0, reset);
    u.write(row.saved, 1, update);
    u.write(row.saved, 2, candidate);
    u.write(row.saved, 3, term);
  });
}

/// The vectors of one position in the backward pass. All but `saved` and `previous` are gradients.
/// A cell leaves in `hidden` the part of the earlier state's gradient that bypasses the weights.
struct BackwardRow {
  Vec incoming(Units u) const {
    return output != nullptr ? u.read(hidden) + u.read(output) : u.read(hidden);
  }

  const Real* output;
  const Real* saved;
  const Real* previous;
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
    const Vec d_hidden = row.incoming(u);
    const Vec d_after = u.read(row.cell_state) + tanh_gate(d_hidden * output, squashed);
    u.write(row.projected, 0, through_gate(d_after * candidate, input));
    u.write(row.projected, 1, through_gate(d_after * before, forget));
    u.write(row.projected, 2, tanh_gate(d_after * input, candidate));
    u.write(row.projected, 3, through_gate(d_hidden * squashed, output));
    u.write(row.cell_state, 0, d_after * forget);
    u.write(row.hidden, 0, Vec{});
  });
}

void gru_cell_gradient(const BackwardRow row, Index units) {
  for_each_units(units, [=](Units u) __attribute__((always_inline)) {
    const Vec reset = u.read(row.saved, 0);
    const Vec update = u.read(row.saved, 1);
    const Vec candidate = u.read(row.saved, 2);
    const Vec d_hidden = row.incoming(u);
    const Vec d_candidate = tanh_gate(d_hidden * (1 - update), candidate);
    const Vec d_reset = through_gate(d_candidate * u.read(row.saved, 3), reset);
    const Vec d_update = through_gate(d_hidden * (u.read(row.previous) - candidate), update);
    u.write(row.projected, 0, d_reset);
    u.write(row.projected, 1, d_update);
    u.write(row.projected, 2, d_candidate);
    u.write(row.product, 0, d_reset);
    u.write(row.product, 1, d_update);
    u.write(row.product, 2, d_candidate * reset);
    u.write(row.hidden, 0, d_hidden * update);
  });
}

/// One time step of a pass: the rows that take part in it, and their product with the weights.
class TimeStep {
 public:
  TimeStep(const Recurrence& pass, Index step)
      : pass_(pass),
        step_(step),
        time_(pass.is_reversed ? pass.time - 1 - step : step),
        // The indices come first in the scratch memory, since they need the wider alignment.
        rows_(static_cast<Index*>(pass.scratch)),
        offsets_(rows_ + pass.rows.size()),
        products_(reals(static_cast<void*>(offsets_ + pass.rows.size()))) {}

  Index position(Index row) const { return (row * pass_.row_stride) + (time_ * pass_.time_stride); }
  bool has_ended(Index row) const {
    return pass_.lengths != nullptr && time_ >= pass_.lengths[row];
  }

  /// Adds `row` to the product. Its left factor is at `offset` in the array that `multiply` gets.
  void add(Index row, Index offset) {
    rows_[count_] = row;
    offsets_[count_++] = offset;
  }

  /// Multiplies the rows by the weights, and calls `use(row, product)` for each. `product` has the
  /// weights' sizes and strides.
  template <class Use>
  void multiply(const void* factors, Product product, Use use) const {
    const Strips strips{product.columns};
    product.rows = count_;
    product.a = factors;
    product.a_rows = {.table = offsets_};
    product.a_depth = {.stride = 1};
    product.c_row_stride = strips.columns;
    product.b_is_packed = pass_.weights_are_packed;
    const Index column_stride = product.b_is_packed ? product.depth : product.b_column_stride;
    // Weights that are a little larger than a cache would evict themselves if every step read them
    // in the same order. So a step starts with the strips that the last step ended with.
    for (Index i = 0; i < strips.count(); ++i) {
      const Index strip = step_ % 2 == 0 ? i : strips.count() - 1 - i;
      const Range columns = strips.span({strip, strip + 1});
      product.columns = columns.size();
      product.b = reals(pass_.weights) + (columns.begin * column_stride);
      product.c = products_ + columns.begin;
      real::multiply(product);
    }
    for (Index i = 0; i < count_; ++i) use(rows_[i], products_ + (i * strips.columns));
  }

 private:
  const Recurrence& pass_;
  Index step_;
  Index time_;
  Index* rows_;
  Index* offsets_;
  Real* products_;
  Index count_ = 0;
};

}  // namespace

void recur(const Recurrence& pass, const ForwardSequences& sequences) {
  const Index units = pass.units;
  const Index width = gate_count(pass.cell) * units;
  const Index saved_width = saved_count(pass.cell) * units;
  const Product product{.columns = width, .depth = units, .b_depth_stride = width};
  for (Index i = pass.steps.begin; i < pass.steps.end; ++i) {
    TimeStep step(pass, i);
    for (Index row = pass.rows.begin; row < pass.rows.end; ++row) {
      const Index at = step.position(row);
      Real* const previous = part_of(sequences.previous, at, units);
      if (step.has_ended(row)) {
        clear(part_of(sequences.output, at, units), units);
        clear(part_of(sequences.saved, at, saved_width), saved_width);
        clear(previous, units);
        continue;
      }
      step.add(row, row * units);
      if (previous != nullptr) std::copy_n(part_of(pass.hidden, row, units), units, previous);
    }
    step.multiply(pass.hidden, product, [&](Index row, const Real* sums) {
      const Index at = step.position(row);
      const ForwardRow vectors{.projected = part_of(sequences.projected, at, width),
                               .product = sums,
                               .bias = reals(sequences.bias),
                               .hidden = part_of(pass.hidden, row, units),
                               .cell_state = part_of(pass.cell_state, row, units),
                               .output = part_of(sequences.output, at, units),
                               .saved = part_of(sequences.saved, at, saved_width)};
      pass.cell == Cell::lstm ? lstm_cell(vectors, units) : gru_cell(vectors, units);
    });
  }
}

void recur_gradient(const Recurrence& pass, const BackwardSequences& sequences) {
  const Index units = pass.units;
  const Index width = gate_count(pass.cell) * units;
  const bool is_lstm = pass.cell == Cell::lstm;
  const Product product{
      .columns = units, .depth = width, .b_depth_stride = 1, .b_column_stride = width};
  for (Index i = pass.steps.begin; i < pass.steps.end; ++i) {
    TimeStep step(pass, i);
    for (Index row = pass.rows.begin; row < pass.rows.end; ++row) {
      const Index at = step.position(row);
      const BackwardRow vectors{
          .output = part_of(sequences.output_gradient, at, units),
          .saved = part_of(sequences.saved, at, saved_count(pass.cell) * units),
          .previous = part_of(sequences.previous, at, units),
          .hidden = part_of(pass.hidden, row, units),
          .cell_state = part_of(pass.cell_state, row, units),
          .projected = part_of(sequences.projected_gradient, at, width),
          .product = part_of(sequences.product_gradient, at, width)};
      if (step.has_ended(row)) {
        clear(vectors.projected, width);
        clear(vectors.product, width);
        continue;
      }
      step.add(row, at * width);
      is_lstm ? lstm_cell_gradient(vectors, units) : gru_cell_gradient(vectors, units);
    }
    step.multiply(is_lstm ? sequences.projected_gradient : sequences.product_gradient, product,
                  [&](Index row, const Real* sums) {
                    Real* const hidden = part_of(pass.hidden, row, units);
                    for_each_units(
                        units, [=](Units u) { u.write(hidden, 0, u.read(hidden) + u.read(sums)); });
                  });
  }
}

}  // namespace troupe::kernels::real
