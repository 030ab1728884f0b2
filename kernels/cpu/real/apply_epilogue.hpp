#pragma once

#include <utility>

#include "kernels/cpu/real/simd.hpp"

namespace troupe::kernels::real {

/// Applies the post-ops of `epilogue`, which may be null, to some vectors of results, and stores
/// the vectors in `c`. `for_each(visit)` must call `visit(vector, row offset, column, count)` for
/// each vector, where `count` is the number of lanes that are in use.
template <class ForEach>
[[gnu::always_inline]] inline void apply_epilogue(const Epilogue* epilogue, Real* c,
                                                  ForEach for_each) {
  using Kind = Epilogue::Kind;
  for (int i = 0; epilogue != nullptr && i < epilogue->count; ++i) {
    const Real* operand = reals(epilogue->post_ops[i].operand);
    const auto with_columns = [&](auto combine) __attribute__((always_inline)) {
      for_each([&](Vec& x, Index, Index at, Index n) { x = combine(x, load(operand + at, n)); });
    };
    const auto with_elements = [&](auto combine) __attribute__((always_inline)) {
      for_each([&](Vec& x, Index row, Index at, Index n) {
        x = combine(x, load(operand + row + at, n));
      });
    };
    switch (epilogue->post_ops[i].kind) {
      case Kind::relu: for_each([](Vec& x, Index, Index, Index) { x = relu(x); }); break;
      case Kind::add_columns: with_columns([](Vec x, Vec y) { return x + y; }); break;
      case Kind::subtract_columns: with_columns([](Vec x, Vec y) { return x - y; }); break;
      case Kind::multiply_columns: with_columns([](Vec x, Vec y) { return x * y; }); break;
      case Kind::add: with_elements([](Vec x, Vec y) { return x + y; }); break;
      case Kind::relu_gate: with_elements([](Vec x, Vec y) { return relu_gate(x, y); }); break;
      case Kind::tanh_gate: with_elements([](Vec x, Vec y) { return tanh_gate(x, y); }); break;
    }
  }
  for_each([&](Vec& x, Index row, Index at, Index n) { store(c + row + at, x, n); });
}

/// Applies `epilogue.map`, if it is set, to a block of results that are already stored.
inline void map_block(const Epilogue& epilogue, Real* c, Index rows, Index columns, Index stride) {
  if (epilogue.map == nullptr) return;
  if (columns == stride) columns *= std::exchange(rows, 1);
  for (Index row = 0; row < rows; ++row, c += stride) epilogue.map(c, c, columns);
}

}  // namespace troupe::kernels::real
