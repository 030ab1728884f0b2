#include "kernels/cpu/winograd.hpp"

#include "kernels/core/bytes.hpp"

namespace troupe::kernels {
namespace {

// In elements. Transformed filters up to this size stay in cache beside a block's planes.
constexpr Index cached_filter = 160 * Index{1024};
constexpr Index gradient_tiles = 32;

/// Planes are one line further apart than they need be, or a tile's would share a cache set.
Index plane_stride(Index rows, Index columns) { return (rows * Strips{columns}.padded()) + 16; }

Index tiles_of(const ConvolutionShape& shape, Index side) {
  return ceil_div(shape.height.output, side) * ceil_div(shape.width.output, side);
}

}  // namespace

Index Winograd::best_side(const ConvolutionShape& shape) {
  const auto is_plain = [](const Slide& slide) {
    return slide.size == 3 && slide.stride == 1 && slide.dilation == 1;
  };
  if (!is_plain(shape.height) || !is_plain(shape.width) || shape.groups != 1 ||
      shape.spread_height != 1 || shape.spread_width != 1 ||
      std::min(shape.channels, shape.filters) < Strips::grain) {
    return 0;
  }
  // In multiply-adds for each pair of a channel and a filter. Transforming an element costs about
  // 15. Fetching a weight costs about 36, or 8 if the whole filter stays in cache.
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
  return (side + 2) * (side + 2) * channels * Strips{filters}.padded();
}

void Winograd::transform_filter(const Arithmetic& arithmetic, Index element_bytes,
                                const FilterBlock& whole, Index strip, const void* filter,
                                void* transformed) {
  const Range columns = Strips{whole.columns}.span({strip, strip + 1});
  FilterBlock block = whole;
  block.columns = columns.size();
  arithmetic.winograd.spread_filter(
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
  // A large filter is fetched again for each block, which is worth more of the cache.
  const bool is_cached = filter_size(side, shape.channels, shape.filters) <= cached_filter;
  const Index room = (is_cached ? 80 : 260) * Index{1024};
  block_tiles_ = std::clamp<Index>(room / (planes() * (shape.channels + widest_strip())), 12, 96);
}

Index Winograd::tiles_per_image() const { return tiles_of(shape_, side_); }

Index Winograd::multiply_adds() const {
  return planes() * (shape_.channels + 12) * (filters_.padded() + 12);
}

Index Winograd::widest_strip() const {
  const Index last = filters_.span({filters_.count() - 1, filters_.count()}).size();
  return filters_.count() == 1 ? last : std::max(last, Strips::width);
}

TileBlock Winograd::block_of(Range tiles, Index pixel_stride, Index channels) const {
  return {side_,
          shape_.height,
          shape_.width,
          tiles,
          pixel_stride,
          channels,
          Strips{channels}.padded(),
          plane_stride(tiles.size(), channels)};
}

Index Winograd::convolve_scratch_bytes() const {
  return planes() * element_bytes_ *
         (plane_stride(block_tiles_, shape_.channels) + plane_stride(block_tiles_, widest_strip()));
}

void Winograd::convolve(const void* input, const void* transformed, void* output,
                        const Epilogue& epilogue, Range tiles, Range strips, void* scratch) const {
  const Index bytes = element_bytes_;
  const TileBlock inputs = block_of(tiles, shape_.channels, shape_.channels);
  arithmetic_->winograd.spread_input(inputs, input, scratch);
  void* const products = advance(scratch, planes() * inputs.plane_stride * bytes);
  for (Index strip = strips.begin; strip < strips.end; ++strip) {
    const Range columns = filters_.span({strip, strip + 1});
    const TileBlock outputs = block_of(tiles, shape_.filters, columns.size());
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
    arithmetic_->winograd.gather_output(outputs, products, advance(output, first),
                                        epilogue.from(first, first));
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
  for (Index block = 0; block < blocks; ++block) {
    const Range own = share(count, blocks, block);
    const Range tiles{first + own.begin, first + own.end};
    const TileBlock inputs = block_of(tiles, shape_.channels, channels.size());
    const TileBlock outputs = block_of(tiles, shape_.filters, columns.size());
    void* const output_planes = advance(input_planes, planes() * inputs.plane_stride * bytes);
    arithmetic_->winograd.spread_input(inputs, advance(input, channels.begin * bytes),
                                       input_planes);
    arithmetic_->winograd.spread_gradient(outputs, advance(output_gradient, columns.begin * bytes),
                                          output_planes);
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
  arithmetic_->winograd.gather_filter(
      {side_, shape_.channels, channels, columns.size(), shape_.filters}, scratch, sums_stride,
      advance(result, columns.begin * bytes));
}

}  // namespace troupe::kernels
