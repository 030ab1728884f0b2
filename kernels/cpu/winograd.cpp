#include "kernels/cpu/winograd.hpp"

#include <cstring>
#include <functional>
#include <span>
#include <vector>

#include "kernels/core/bytes.hpp"

namespace troupe::kernels {
namespace {

// A transformed filter of up to this many elements stays in cache, together with a block's planes.
constexpr Index cached_filter = 160 * Index{1024};
constexpr Index gradient_tiles = 32;
constexpr Index most_block_tiles = 96;

/// Whether an output's rounding error can come from pixels outside its window. With a side of 2,
/// each output is computed from its own window alone.
bool mixes_windows(Index side) { return side > 2; }

/// The distance between planes. It has one spare cache line, since otherwise a tile's rows in all
/// the planes would map to the same cache set.
Index plane_stride(Index rows, Index columns) { return (rows * Strips{columns}.padded()) + 16; }

Index tiles_of(const ConvolutionShape& shape, Index side) {
  return ceil_div(shape.height.output, side) * ceil_div(shape.width.output, side);
}

/// Finds the tiles whose part of a filter's gradient must be computed by direct convolution. Every
/// tile adds its rounding error to every tap of the gradient. So besides the uneven tiles, this
/// picks the few tiles whose products are far larger than the others'.
class GradientOutliers {
 public:
  /// Takes the statistics of the next block of tiles, and marks the outliers as uneven in `inputs`.
  void mark(std::span<TileStats> inputs, std::span<const TileStats> gradients) {
    const auto product = [&](std::size_t i) { return inputs[i].largest * gradients[i].largest; };
    std::array<float, gradient_tiles> products{};
    float largest = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i].is_uneven |= gradients[i].is_uneven;
      if (!inputs[i].is_uneven) products[i] = product(i);
      largest = std::max(largest, products[i]);
    }
    if (largest <= limit_) return;
    // Input tiles overlap, so one pixel is in up to this many.
    constexpr int tiles_of_a_pixel = 4;
    std::ranges::nth_element(products, products.begin() + tiles_of_a_pixel, std::greater());
    limit_ = std::max(limit_, products[tiles_of_a_pixel] * TileStats::widest_ratio);
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].is_uneven |= product(i) > limit_;
  }

 private:
  float limit_ = 0;
};

void clear_tile(const TileBlock& block, Index tile, Index element_bytes, void* planes) {
  for (Index plane = 0; plane < (block.side + 2) * (block.side + 2); ++plane) {
    const Index row = (plane * block.plane_stride) + (tile * block.row_stride);
    std::memset(advance(planes, row * element_bytes), 0, block.row_stride * element_bytes);
  }
}

/// The elements in the planes of a transformed filter. The original weights that follow the planes
/// are not counted, since they are seldom read.
Index planes_size(Index side, Index channels, Index filters) {
  return (side + 2) * (side + 2) * channels * Strips{filters}.padded();
}

}  // namespace

Index Winograd::best_side(const ConvolutionShape& shape) {
  const auto is_plain = [](const Slide& slide) {
    return slide.size == 3 && slide.stride == 1 && slide.dilation == 1;
  };
  if (!is_plain(shape.height) || !is_plain(shape.width) || shape.groups != 1 ||
      shape.input_dilation_height != 1 || shape.input_dilation_width != 1 ||
      std::min(shape.channels, shape.filters) < Strips::grain) {
    return 0;
  }
  // Costs are in multiply-adds for each pair of a channel and a filter. Transforming an element
  // costs about 15. Reading a weight costs about 36, or 8 if the whole filter stays in cache.
  const Index pairs = shape.channels * shape.filters;
  const double transforms =
      15 * static_cast<double>(shape.channels + shape.filters) / static_cast<double>(pairs);
  const auto cost = [&](Index weights, Index uses, double each) {
    const bool is_cached = weights * pairs <= cached_filter;
    return static_cast<double>(weights) *
           std::max(static_cast<double>(uses) * each, is_cached ? 8.0 : 36.0);
  };
  Index best = 0;
  double least = 0.9 * cost(9, shape.height.output * shape.width.output, 1);
  for (const Index side : {2, 4}) {
    const double own = cost((side + 2) * (side + 2), tiles_of(shape, side), 1 + transforms);
    if (own >= least) continue;
    best = side;
    least = own;
  }
  return best;
}

Index Winograd::filter_size(Index side, Index channels, Index filters) {
  const Index plain = mixes_windows(side) ? 9 * channels * Strips{filters}.padded() : 0;
  return planes_size(side, channels, filters) + plain;
}

void Winograd::transform_filter(const Arithmetic& arithmetic, Index element_bytes,
                                const FilterBlock& whole, Index strip, const void* filter,
                                void* transformed) {
  const Range columns = Strips{whole.columns}.span({strip, strip + 1});
  FilterBlock block = whole;
  block.columns = columns.size();
  arithmetic.winograd.transform_filter(
      block, advance(filter, columns.begin * element_bytes),
      advance(transformed, filter_size(whole.side, whole.depth, columns.begin) * element_bytes));
}

Winograd::Winograd(const Arithmetic& arithmetic, Index element_bytes, const ConvolutionShape& shape,
                   Index side)
    : arithmetic_(&arithmetic),
      element_bytes_(element_bytes),
      shape_(shape),
      side_(side),
      filters_{shape.filters} {
  // A filter that does not stay in cache is read again for each block, so larger blocks pay, though
  // they take more of the cache.
  const bool is_cached = planes_size(side, shape.channels, shape.filters) <= cached_filter;
  const Index room = (is_cached ? 80 : 260) * Index{1024};
  block_tiles_ = std::clamp<Index>(room / (planes() * (shape.channels + widest_strip())), 12,
                                   most_block_tiles);
}

Index Winograd::tiles_per_image() const { return tiles_of(shape_, side_); }

Index Winograd::multiply_adds() const {
  return planes() * (shape_.channels + 12) * (filters_.padded() + 12);
}

Index Winograd::widest_strip() const {
  const Index last = filters_.span({filters_.count() - 1, filters_.count()}).size();
  return filters_.count() == 1 ? last : std::max(last, Strips::width);
}

TileBlock Winograd::block_of(Range tiles, Index pixel_stride, Index channels,
                             TileStats* stats) const {
  return {side_,
          shape_.height,
          shape_.width,
          tiles,
          pixel_stride,
          channels,
          Strips{channels}.padded(),
          plane_stride(tiles.size(), channels),
          stats};
}

Winograd::Outputs Winograd::outputs_of(Index tile) const {
  const Index across = ceil_div(shape_.width.output, side_);
  const Index top = tile % tiles_per_image() / across * side_;
  const Index left = tile % across * side_;
  return {tile / tiles_per_image(),
          {top, std::min(top + side_, shape_.height.output)},
          {left, std::min(left + side_, shape_.width.output)}};
}

Index Winograd::output_offset(const Outputs& outputs, Index y) const {
  const Index row = (outputs.image * shape_.height.output) + y;
  return ((row * shape_.width.output) + outputs.columns.begin) * shape_.filters;
}

void Winograd::copy_patches(const void* input, const Outputs& outputs, Range channels,
                            void* patches) const {
  const Slide& height = shape_.height;
  const Slide& width = shape_.width;
  const Index bytes = channels.size() * element_bytes_;
  for (Index y = outputs.rows.begin; y < outputs.rows.end; ++y) {
    for (Index x = outputs.columns.begin; x < outputs.columns.end; ++x) {
      for (Index tap = 0; tap < 9; ++tap, patches = advance(patches, bytes)) {
        const Index row = y + (tap / 3) - height.padding;
        const Index column = x + (tap % 3) - width.padding;
        if (row < 0 || row >= height.input || column < 0 || column >= width.input) {
          std::memset(patches, 0, bytes);
          continue;
        }
        const Index pixel = (((outputs.image * height.input) + row) * width.input) + column;
        const Index first = (pixel * shape_.channels) + channels.begin;
        std::memcpy(patches, advance(input, first * element_bytes_), bytes);
      }
    }
  }
}

void Winograd::convolve_plainly(const void* input, const void* transformed, void* output,
                                const Epilogue& epilogue, Index tile, Range strips,
                                void* scratch) const {
  const Index bytes = element_bytes_;
  const Index patch = 9 * shape_.channels;
  const Outputs outputs = outputs_of(tile);
  copy_patches(input, outputs, {0, shape_.channels}, scratch);
  for (Index strip = strips.begin; strip < strips.end; ++strip) {
    const Range columns = filters_.span({strip, strip + 1});
    const Index weights = filter_size(side_, shape_.channels, columns.begin) +
                          planes_size(side_, shape_.channels, columns.size());
    for (Index i = 0; i < outputs.rows.size(); ++i) {
      const Index first = (output_offset(outputs, outputs.rows.begin + i) + columns.begin) * bytes;
      arithmetic_->multiply({.rows = outputs.columns.size(),
                             .columns = columns.size(),
                             .depth = patch,
                             .a = advance(scratch, i * outputs.columns.size() * patch * bytes),
                             .a_rows = {.stride = patch},
                             .a_depth = {.stride = 1},
                             .b = advance(transformed, weights * bytes),
                             .c = advance(output, first),
                             .c_row_stride = shape_.filters,
                             .b_is_packed = true,
                             .epilogue = epilogue.from(columns.begin * bytes, first)});
    }
  }
}

void Winograd::add_plain_gradient(const void* input, const void* output_gradient, void* result,
                                  Index tile, Range channels, Range columns, void* scratch) const {
  const Index bytes = element_bytes_;
  const Outputs outputs = outputs_of(tile);
  const Index pixels = outputs.rows.size() * outputs.columns.size();
  copy_patches(input, outputs, channels, scratch);
  void* const gradients = advance(scratch, pixels * 9 * channels.size() * bytes);
  void* to = gradients;
  for (Index y = outputs.rows.begin; y < outputs.rows.end; ++y) {
    for (Index x = 0; x < outputs.columns.size(); ++x, to = advance(to, columns.size() * bytes)) {
      const Index first = output_offset(outputs, y) + (x * shape_.filters) + columns.begin;
      std::memcpy(to, advance(output_gradient, first * bytes), columns.size() * bytes);
    }
  }
  for (Index tap = 0; tap < 9; ++tap) {
    const Index row = (tap * shape_.channels) + channels.begin;
    arithmetic_->multiply({.rows = channels.size(),
                           .columns = columns.size(),
                           .depth = pixels,
                           .a = advance(scratch, tap * channels.size() * bytes),
                           .a_rows = {.stride = 1},
                           .a_depth = {.stride = 9 * channels.size()},
                           .b = gradients,
                           .b_depth_stride = columns.size(),
                           .c = advance(result, ((row * shape_.filters) + columns.begin) * bytes),
                           .c_row_stride = shape_.filters,
                           .accumulate = true});
  }
}

Index Winograd::convolve_scratch_bytes() const {
  return planes() * element_bytes_ *
         (plane_stride(block_tiles_, shape_.channels) + plane_stride(block_tiles_, widest_strip()));
}

void Winograd::convolve(const void* input, const void* transformed, void* output,
                        const Epilogue& epilogue, Range tiles, Range strips, void* scratch) const {
  const Index bytes = element_bytes_;
  std::array<TileStats, most_block_tiles> all_stats;
  TileStats* const stats = mixes_windows(side_) ? all_stats.data() : nullptr;
  const TileBlock inputs = block_of(tiles, shape_.channels, shape_.channels, stats);
  arithmetic_->winograd.transform_input(inputs, input, scratch);
  void* const products = advance(scratch, planes() * inputs.plane_stride * bytes);
  for (Index strip = strips.begin; strip < strips.end; ++strip) {
    const Range columns = filters_.span({strip, strip + 1});
    const TileBlock outputs = block_of(tiles, shape_.filters, columns.size(), stats);
    Product product{
        .rows = tiles.size(),
        .columns = columns.size(),
        .depth = shape_.channels,
        .a = scratch,
        .a_rows = {.stride = inputs.row_stride},
        .a_depth = {.stride = 1},
        .b = advance(transformed, filter_size(side_, shape_.channels, columns.begin) * bytes),
        .c = products,
        .c_row_stride = outputs.row_stride,
        .b_is_packed = true};
    for (Index plane = 0; plane < planes(); ++plane) {
      arithmetic_->multiply(product);
      product.a = advance(product.a, inputs.plane_stride * bytes);
      product.b = advance(product.b, shape_.channels * outputs.row_stride * bytes);
      product.c = advance(product.c, outputs.plane_stride * bytes);
    }
    const Index first = columns.begin * bytes;
    arithmetic_->winograd.transform_output(outputs, products, advance(output, first),
                                           epilogue.from(first, first));
  }
  for (Index i = 0; i < tiles.size(); ++i) {
    if (all_stats[i].is_uneven)
      convolve_plainly(input, transformed, output, epilogue, tiles.begin + i, strips, scratch);
  }
}

Index Winograd::gradient_scratch_bytes() const {
  const Index channels = std::min(shape_.channels, Strips::width + Strips::grain);
  return planes() * element_bytes_ *
         (plane_stride(channels, widest_strip()) + plane_stride(gradient_tiles, channels) +
          plane_stride(gradient_tiles, widest_strip()));
}

Index Winograd::gradient_parts() const {
  return Strips{shape_.channels}.count() * filters_.count();
}

void Winograd::filter_gradient(const void* input, const void* output_gradient, void* result,
                               Range images, Index part, void* scratch) const {
  const Index bytes = element_bytes_;
  const Index channel_strip = part / filters_.count();
  const Index strip = part % filters_.count();
  const Range channels = Strips{shape_.channels}.span({channel_strip, channel_strip + 1});
  const Range columns = filters_.span({strip, strip + 1});
  const Index sums_stride = plane_stride(channels.size(), columns.size());
  void* const input_planes = advance(scratch, planes() * sums_stride * bytes);

  const Index count = images.size() * tiles_per_image();
  const Index first = images.begin * tiles_per_image();
  const Index blocks = ceil_div(count, gradient_tiles);
  std::array<TileStats, gradient_tiles> input_stats;
  std::array<TileStats, gradient_tiles> output_stats;
  GradientOutliers outliers;
  std::vector<Index> plain_tiles;
  for (Index block = 0; block < blocks; ++block) {
    const Range own = share(count, blocks, block);
    const Range tiles{first + own.begin, first + own.end};
    const TileBlock inputs = block_of(tiles, shape_.channels, channels.size(), input_stats.data());
    const TileBlock outputs = block_of(tiles, shape_.filters, columns.size(), output_stats.data());
    void* const output_planes = advance(input_planes, planes() * inputs.plane_stride * bytes);
    arithmetic_->winograd.transform_input(inputs, advance(input, channels.begin * bytes),
                                          input_planes);
    arithmetic_->winograd.transform_output_gradient(
        outputs, advance(output_gradient, columns.begin * bytes), output_planes);
    outliers.mark(std::span(input_stats).first(tiles.size()), output_stats);
    for (Index i = 0; i < tiles.size(); ++i) {
      if (!input_stats[i].is_uneven) continue;
      plain_tiles.push_back(tiles.begin + i);
      clear_tile(inputs, i, bytes, input_planes);
      clear_tile(outputs, i, bytes, output_planes);
    }
    Product product{.rows = channels.size(),
                    .columns = outputs.row_stride,
                    .depth = tiles.size(),
                    .a = input_planes,
                    .a_rows = {.stride = 1},
                    .a_depth = {.stride = inputs.row_stride},
                    .b = output_planes,
                    .b_depth_stride = outputs.row_stride,
                    .c = scratch,
                    .c_row_stride = outputs.row_stride,
                    .accumulate = block > 0};
    for (Index plane = 0; plane < planes(); ++plane) {
      arithmetic_->multiply(product);
      product.a = advance(product.a, inputs.plane_stride * bytes);
      product.b = advance(product.b, outputs.plane_stride * bytes);
      product.c = advance(product.c, sums_stride * bytes);
    }
  }
  arithmetic_->winograd.transform_filter_gradient(
      {side_, shape_.channels, channels, columns.size(), shape_.filters}, scratch, sums_stride,
      advance(result, columns.begin * bytes));
  for (const Index tile : plain_tiles)
    add_plain_gradient(input, output_gradient, result, tile, channels, columns, scratch);
}

}  // namespace troupe::kernels
