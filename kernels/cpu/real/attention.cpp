#include <numeric>

#include "kernels/cpu/real/attention_blocks.hpp"
#include "kernels/cpu/real/transpose.hpp"

// Attention, a block of keys at a time, so that the matrix of scores is never held whole. Each row
// keeps the largest score so far, the total of its weights, and the weighted sum of the values.
// When a block raises the largest score, the total and the sum are scaled down to match.
namespace troupe::kernels::real::attention {
namespace {

/// What the weighted sum of a row is multiplied by, given the total of its weights.
Vec normaliser_of(Vec total, ZeroedRows zeroed) {
  const Vec inverse = 1 / total;
  if (zeroed == ZeroedRows::none) return inverse;
  return (zeroed == ZeroedRows::all ? total > 0 : total != 0) ? inverse : Vec{};
}

Vec normalised(Vec sum, Vec normaliser) { return normaliser == 0 ? Vec{} : sum * normaliser; }

/// Asks the cache for the block's rows of `y`, and for the queries of the block after it. The rows
/// of a head are too far apart for the hardware to foresee.
[[gnu::always_inline]] inline void prefetch_rows(const Attention& task, const RowBlock& block,
                                                 const Heads<void>& y, Index i) {
  constexpr Index line = 64 / sizeof(Real);
  for (Index at = 0; at < task.value_size; at += line)
    __builtin_prefetch(block.in(y, i) + at, 1, 2);
  const Index step = block.count / task.group;
  if (block.query[i] + step >= task.queries) return;
  for (Index at = 0; at < task.key_size; at += line)
    __builtin_prefetch(block.in(task.q, i) + (step * task.q.time_stride) + at, 0, 2);
}

/// The usual method, with one row in each lane.
void attend_by_columns(const Attention& task, const RowBlock& block, const Heads<void>& y,
                       Scratch scratch) {
  const Index width = block.width;
  Real* const queries = scratch.take(task.key_size * width);
  Real* const sums = scratch.take(task.value_size * width);
  Real* const scores = scratch.take(block_keys * width);
  alignas(vector_bytes) std::array<Real, block_rows> tops;
  alignas(vector_bytes) std::array<Real, block_rows> totals{};
  tops.fill(lowest);
  read_as_columns(block, task.q, task.key_size, static_cast<Real>(task.scale), queries);
  std::fill_n(sums, task.value_size * width, 0);
  Real* const sums_end = sums + (task.value_size * width);
  Index prefetched = 0;

  for_each_key_block(block.keys, [&](Range keys) {
    dot_products(task.k, keys, task.key_size, queries, width, scores);
    mask_columns(task, block, keys, scores);
    for (Index row = 0; row < width; row += lanes) {
      for (const Index end = std::min(block.count, prefetched + 4); prefetched < end; ++prefetched)
        prefetch_rows(task, block, y, prefetched);
      const Vec top = largest(load(&tops[row]), scores + row, keys.size(), width);
      const Vec decay = weight_of(load(&tops[row]) - top);
      Vec total{};
      to_weights(scores + row, keys.size(), width, top,
                 [&](Index, Vec weight) { total += weight; });
      store(&tops[row], top);
      store(&totals[row], (load(&totals[row]) * decay) + total);
      if (keys.begin == block.keys.begin) continue;
      for (Real* at = sums; at != sums_end; at += width) store(at + row, load(at + row) * decay);
    }
    add_weighted(task.v, keys, task.value_size, scores, width, sums);
  });

  for (Index row = 0; row < width; row += lanes) {
    const Vec normaliser = normaliser_of(load(&totals[row]), task.zeroed);
    for (Real* at = sums; at != sums_end; at += width)
      store(at + row, normalised(load(at + row), normaliser));
  }
  write_columns(block, sums, task.value_size, y);
}

/// The method for rows that would leave most lanes empty, as in decoding. It has one key in each
/// lane. It rounds exactly as `attend_by_columns` does.
void attend_by_rows(const Attention& task, const RowBlock& block, const Heads<void>& y,
                    Scratch scratch) {
  const Index key_width = round_up(task.key_size, lanes);
  const Index value_width = round_up(task.value_size, lanes);
  Real* const queries = scratch.take(block.count * key_width);
  Real* const sums = scratch.take(block.count * value_width);
  Real* const scores = scratch.take(block.count * block_keys);
  Real* const copied = scratch.take(block_keys * std::max(key_width, value_width));
  std::array<Real, lanes> tops;
  std::array<Real, lanes> totals{};
  tops.fill(lowest);
  read_as_rows(block, task.q, task.key_size, static_cast<Real>(task.scale), queries);
  std::fill_n(sums, block.count * value_width, 0);

  for_each_key_block(block.keys, [&](Range keys) {
    const Index width = round_up(keys.size(), lanes);
    const Real* const k = reals(task.k.data) + (keys.begin * task.k.time_stride);
    const Real* const v = reals(task.v.data) + (keys.begin * task.v.time_stride);
    transpose(
        keys.size(), task.key_size,
        [k, v, stride = task.k.time_stride](Index key, Index at, Index count) {
          __builtin_prefetch(v + (key * stride) + at);
          return load(k + (key * stride) + at, count);
        },
        [=](Index at, Index key, Index /*count*/, Vec part) {
          store(copied + (at * width) + key, part);
        });
    dot_products({.data = queries, .time_stride = key_width}, {0, block.count}, task.key_size,
                 copied, width, scores);
    for (Index i = 0; i < block.count; ++i) {
      Real* const row = scores + (i * width);
      mask_row(task, block, i, keys, row);
      const Vec top = across<larger>(largest(splat(tops[i]), row, width / lanes, lanes));
      const Vec decay = weight_of(tops[i] - top);
      to_weights(row, width / lanes, lanes, top, [](Index, Vec) {});
      tops[i] = top[0];
      totals[i] = (totals[i] * decay[0]) + std::accumulate(row, row + keys.size(), Real{0});
      for (Index at = i * value_width; at < (i + 1) * value_width; at += lanes)
        store(sums + at, load(sums + at) * decay);
    }
    const bool is_ragged = value_width != task.value_size;
    for (Index key = 0; is_ragged && key < keys.size(); ++key) {
      for_each_vector(task.value_size, [&](Index at, Index count) {
        store(copied + (key * value_width) + at, load(v + (key * task.v.time_stride) + at, count));
      });
    }
    multiply({.rows = block.count,
              .columns = value_width,
              .depth = keys.size(),
              .a = scores,
              .a_row_stride = width,
              .a_depth_stride = 1,
              .b = is_ragged ? copied : v,
              .b_stride = is_ragged ? value_width : task.v.time_stride,
              .c = sums,
              .accumulates = true});
  });

  for (Index i = 0; i < block.count; ++i) {
    const Vec normaliser = normaliser_of(splat(totals[i]), task.zeroed);
    for_each_vector(task.value_size, [&, to = block.in(y, i)](Index at, Index count) {
      store(to + at, normalised(load(sums + (i * value_width) + at), normaliser), count);
    });
  }
}

}  // namespace

void attend(const Attention& task, Range rows, const Heads<void>& y, void* scratch) {
  for_each_block(task, rows, [&](const RowBlock& block) {
    (block.count <= lanes / 2 ? attend_by_rows : attend_by_columns)(task, block, y,
                                                                    Scratch(scratch));
  });
}

Index scratch_bytes(const Attention& task) {
  const Index sizes = round_up(task.key_size, lanes) + round_up(task.value_size, lanes);
  return ((block_rows * (sizes + block_keys)) + (block_keys * sizes)) * Index{sizeof(Real)};
}

}  // namespace troupe::kernels::real::attention
