#include "kernels/cpu/real/attention_blocks.hpp"

// The gradients of attention. For one block of rows at a time, the kernel computes the weights of
// all keys again, so the forward pass need keep nothing. With `p` for the weights of a row:
//
//   dp = dy * transpose(v)          dv += transpose(p) * dy
//   ds = p * (dp - sum(p * dp))     dk += transpose(ds) * q * scale      dq = ds * k * scale
namespace troupe::kernels::real::attention {
namespace {

/// Turns the scores in one column of vectors into `p`, and `dp` beside them into `ds`.
void softmax_and_gradient(Real* scores, Real* dp, Index keys, Index width) {
  const Vec top = largest(splat(lowest), scores, keys, width);
  Vec total{};
  Vec weighted{};
  to_weights(scores, keys, width, top, [&](Index at, Vec weight) {
    total += weight;
    weighted = multiply_add(weight, load(dp + at), weighted);
  });
  const Vec normaliser = total == 0 ? Vec{} : 1 / total;
  const Vec expected = weighted * normaliser;
  for (Index at = 0; at < keys * width; at += width) {
    const Vec p = load(scores + at) * normaliser;
    store(scores + at, p);
    store(dp + at, p * (load(dp + at) - expected));
  }
}

/// For each of `keys`, adds the block's `rows` to that key's row of `sums`, with that key's
/// `weights`. The rows of both have `width` elements.
void add_to_keys(const RowBlock& block, Range keys, const Real* weights, const Real* rows,
                 Index width, Real* sums) {
  multiply({.rows = keys.size(),
            .columns = width,
            .depth = block.count,
            .a = weights,
            .a_row_stride = block.width,
            .a_depth_stride = 1,
            .b = rows,
            .b_stride = width,
            .c = sums + (keys.begin * width),
            .accumulates = true});
}

void write_keys(const Real* from, Index keys, Index size, const Heads<void>& to) {
  if (to.data == nullptr) return;
  for (Index key = 0; key < keys; ++key, from += round_up(size, lanes)) {
    Real* row = reals(to.data) + (key * to.time_stride);
    for_each_vector(size, [=](Index at, Index count) { store(row + at, load(from + at), count); });
  }
}

}  // namespace

void gradient(const Attention& task, const AttentionGradients& gradients, void* memory) {
  const auto scale = static_cast<Real>(task.scale);
  const Index key_width = round_up(task.key_size, lanes);
  const Index value_width = round_up(task.value_size, lanes);
  Scratch scratch(memory);
  Real* const dk = scratch.take(task.keys * key_width);
  Real* const dv = scratch.take(task.keys * value_width);
  Real* const p = scratch.take(task.keys * block_rows);
  Real* const ds = scratch.take(task.keys * block_rows);
  Real* const q = scratch.take(block_rows * key_width);
  Real* const dq = scratch.take(block_rows * key_width);
  Real* const dy = scratch.take(block_rows * value_width);
  std::fill_n(dk, task.keys * key_width, 0);
  std::fill_n(dv, task.keys * value_width, 0);

  for_each_block(task, {0, task.rows()}, [&](const RowBlock& block) {
    const Index width = block.width;
    read_as_columns(block, task.q, task.key_size, scale, q);
    dot_products(task.k, block.keys, task.key_size, q, width, p);
    mask_columns(task, block, block.keys, p);
    read_as_columns(block, gradients.dy, task.value_size, 1, dy);
    dot_products(task.v, block.keys, task.value_size, dy, width, ds);
    for (Index row = 0; row < width; row += lanes)
      softmax_and_gradient(p + row, ds + row, block.keys.size(), width);

    read_as_rows(block, task.q, task.key_size, scale, q);
    read_as_rows(block, gradients.dy, task.value_size, 1, dy);
    std::fill_n(dq, task.key_size * width, 0);
    for_each_key_block(block.keys, [&](Range keys) {
      const Index at = (keys.begin - block.keys.begin) * width;
      add_to_keys(block, keys, p + at, dy, value_width, dv);
      add_to_keys(block, keys, ds + at, q, key_width, dk);
      add_weighted(task.k, keys, task.key_size, ds + at, width, dq);
    });
    for (Index at = 0; at < task.key_size * width; at += lanes)
      store(dq + at, load(dq + at) * scale);
    if (gradients.dq.data != nullptr) write_columns(block, dq, task.key_size, gradients.dq);
  });
  write_keys(dk, task.keys, task.key_size, gradients.dk);
  write_keys(dv, task.keys, task.value_size, gradients.dv);
}

Index gradient_scratch_bytes(const Attention& task) {
  const Index sizes = round_up(task.key_size, lanes) + round_up(task.value_size, lanes);
  return ((task.keys * (sizes + (2 * block_rows))) + (2 * block_rows * sizes)) *
         Index{sizeof(Real)};
}

}  // namespace troupe::kernels::real::attention
