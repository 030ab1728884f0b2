#include "kernels/cpu/convolution.hpp"

#include <cstring>

#include "kernels/core/bytes.hpp"

namespace troupe::kernels {
namespace {

/// The inputs that fall in `[0, length)`, when input `i` is placed at `i * input_dilation + shift`.
Range landing(Index inputs, Index input_dilation, Index shift, Index length) {
  return {std::max<Index>(0, ceil_div(-shift, input_dilation)),
          std::min(inputs, ceil_div(length - shift, input_dilation))};
}

/// How far into its window tap number `tap` reads.
Index tap_offset(const ConvolutionShape& shape, const Slide& slide, Index tap) {
  return (shape.mirrored ? slide.size - 1 - tap : tap) * slide.dilation;
}

}  // namespace

Convolution::Convolution(const Arithmetic& arithmetic, Index element_bytes,
                         const ConvolutionShape& shape, Index band_rows,
                         std::pmr::memory_resource* memory)
    : arithmetic_(&arithmetic),
      element_bytes_(element_bytes),
      shape_(shape),
      band_rows_(band_rows),
      pads_rows_(!shape.width.stays_inside() || shape.input_dilation_width > 1),
      padded_width_(pads_rows_ ? shape.width.reach(shape.width.output) : shape.width.input),
      pixels_(memory),
      taps_(memory) {
  pixels_.reserve(band_rows * shape.width.output);
  taps_.reserve(shape.height.size * shape.width.size * (shape.channels / shape.groups));
  const auto offset = [&](Index y, Index x) { return ((y * padded_width_) + x) * shape.channels; };
  for (Index y = 0; y < band_rows; ++y) {
    for (Index x = 0; x < shape.width.output; ++x) {
      pixels_.push_back(offset(y * shape.height.stride, x * shape.width.stride));
    }
  }
  for (Index y = 0; y < shape.height.size; ++y) {
    for (Index x = 0; x < shape.width.size; ++x) {
      for (Index channel = 0; channel < shape.channels / shape.groups; ++channel) {
        taps_.push_back(
            offset(tap_offset(shape, shape.height, y), tap_offset(shape, shape.width, x)) +
            channel);
      }
    }
  }
}

Index Convolution::scratch_bytes() const {
  if (!pads_rows_ && shape_.height.stays_inside() && shape_.input_dilation_height == 1) return 0;
  return shape_.height.reach(band_rows_) * padded_width_ * shape_.channels * element_bytes_;
}

Range Convolution::rows_of(Index band) const {
  return {band * band_rows_, std::min((band + 1) * band_rows_, shape_.height.output)};
}

Index Convolution::output_offset_bytes(Index image, Range rows) const {
  return ((image * shape_.height.output) + rows.begin) * shape_.width.output * shape_.filters *
         element_bytes_;
}

const void* Convolution::padded(const void* input, Index image, Range rows, void* scratch) const {
  const Slide& height = shape_.height;
  const Slide& width = shape_.width;
  const Index pixel = shape_.channels * element_bytes_;
  const auto input_at = [&](Index y, Index x) {
    return advance(input, ((((image * height.input) + y) * width.input) + x) * pixel);
  };
  const Index padded_height = height.reach(rows.size());
  const Index shift = height.padding - (rows.begin * height.stride);
  if (!pads_rows_ && shape_.input_dilation_height == 1 && shift <= 0 &&
      padded_height - shift <= height.input)
    return input_at(-shift, 0);

  std::memset(scratch, 0, padded_height * padded_width_ * pixel);
  const Range ys = landing(height.input, shape_.input_dilation_height, shift, padded_height);
  const Range xs = landing(width.input, shape_.input_dilation_width, width.padding, padded_width_);
  const Index together = shape_.input_dilation_width == 1 ? xs.size() : 1;
  for (Index y = ys.begin; y < ys.end; ++y) {
    const Index row =
        (((y * shape_.input_dilation_height) + shift) * padded_width_) + width.padding;
    for (Index x = xs.begin; x < xs.end; x += together) {
      std::memcpy(advance(scratch, (row + (x * shape_.input_dilation_width)) * pixel),
                  input_at(y, x), together * pixel);
    }
  }
  return scratch;
}

// With few channels or narrow images, the products would be too small to pay.
bool Convolution::skips_zeros() const {
  return (shape_.input_dilation_height > 1 || shape_.input_dilation_width > 1) &&
         !shape_.filter_is_packed && shape_.channels / shape_.groups >= 16 &&
         shape_.width.output >= 3 * shape_.input_dilation_width;
}

// Most of a dilated input is zeros. In one row of the output, the pixels that are a dilation apart
// find those zeros at the same taps, so they get one product for each of the other taps. The order
// of the sums is that of `whole`.
void Convolution::multiply_without_zeros(const Product& whole, Range rows) const {
  const Slide& height = shape_.height;
  const Slide& width = shape_.width;
  const Index spacing = shape_.input_dilation_width;
  const Index channels = whole.a_depth.run;
  const auto meets_input = [&](const Slide& slide, Index dilation, Index position, Index tap) {
    return ((position * slide.stride) + tap_offset(shape_, slide, tap) - slide.padding) %
               dilation ==
           0;
  };
  for (Index y = rows.begin; y < rows.end; ++y) {
    for (Index x = 0; x < spacing; ++x) {
      const Index pixel = ((y - rows.begin) * width.output) + x;
      const Index first = pixel * whole.c_row_stride * element_bytes_;
      Product part{.rows = ceil_div(width.output - x, spacing),
                   .columns = whole.columns,
                   .a = advance(whole.a, pixels_[pixel] * element_bytes_),
                   .a_rows = {.stride = spacing * width.stride * shape_.channels},
                   .a_depth = whole.a_depth,
                   .b = whole.b,
                   .b_depth_stride = whole.b_depth_stride,
                   .c = advance(whole.c, first),
                   .c_row_stride = spacing * whole.c_row_stride};
      // A tap is multiplied when the next is found, since the last one applies the epilogue.
      for (Index i = 0; i < height.size; ++i) {
        if (!meets_input(height, shape_.input_dilation_height, y, i)) continue;
        for (Index j = 0; j < width.size; ++j) {
          if (!meets_input(width, spacing, x, j)) continue;
          if (part.depth > 0) {
            arithmetic_->multiply(part);
            part.accumulate = true;
          }
          const Index tap = ((i * width.size) + j) * channels;
          part.depth = channels;
          part.a_depth.table = taps_.data() + tap;
          part.b = advance(whole.b, tap * whole.b_depth_stride * element_bytes_);
        }
      }
      part.epilogue = whole.epilogue.from(0, first);
      arithmetic_->multiply(part);
    }
  }
}

void Convolution::convolve(const void* input, const void* filter, void* output,
                           const Epilogue& epilogue, Index image, Index band, Range filters,
                           void* scratch) const {
  const Range rows = rows_of(band);
  const void* patches = padded(input, image, rows, scratch);
  const Index first_output = output_offset_bytes(image, rows);
  // A depthwise convolution as one product for each group would use only one lane of each vector.
  // Its own kernel puts a group in each lane.
  const bool is_depthwise = shape_.is_depthwise();
  const auto multiply = is_depthwise ? arithmetic_->multiply_depthwise : arithmetic_->multiply;
  const Index products = is_depthwise ? 1 : shape_.groups;
  const Index columns = filters.size() / products;
  for (Index group = 0; group < products; ++group) {
    const Index column = (filters.begin + (group * columns)) * element_bytes_;
    const Product product{
        .rows = rows.size() * shape_.width.output,
        .columns = columns,
        .depth = patch_size(),
        .a = advance(patches, group * (shape_.channels / shape_.groups) * element_bytes_),
        .a_rows = {.table = pixels_.data()},
        .a_depth = {.table = taps_.data(), .run = shape_.channels / shape_.groups},
        .b = advance(filter, shape_.filter_is_packed ? column * patch_size() : column),
        .b_depth_stride = shape_.filters,
        .c = advance(output, first_output + column),
        .c_row_stride = shape_.filters,
        .b_is_packed = shape_.filter_is_packed,
        .epilogue = epilogue.from(column, first_output + column)};
    skips_zeros() ? multiply_without_zeros(product, rows) : multiply(product);
  }
}

void Convolution::filter_gradient(const void* input, const void* output_gradient, void* result,
                                  Range images, Range taps, void* scratch) const {
  const Index row_bytes = shape_.filters * element_bytes_;
  void* const first_row = advance(result, taps.begin * row_bytes);
  std::memset(first_row, 0, taps.size() * row_bytes);
  const Index filters = shape_.filters / shape_.groups;
  for (Index image = images.begin; image < images.end; ++image) {
    for (Index band = 0; band < bands(); ++band) {
      const Range rows = rows_of(band);
      const void* patches = padded(input, image, rows, scratch);
      for (Index group = 0; group < shape_.groups; ++group) {
        const Index column = group * filters * element_bytes_;
        arithmetic_->multiply(
            {.rows = taps.size(),
             .columns = filters,
             .depth = rows.size() * shape_.width.output,
             .a = advance(patches, group * (shape_.channels / shape_.groups) * element_bytes_),
             .a_rows = {.table = taps_.data() + taps.begin},
             .a_depth = {.table = pixels_.data()},
             .b = advance(output_gradient, output_offset_bytes(image, rows) + column),
             .b_depth_stride = shape_.filters,
             .c = advance(first_row, column),
             .c_row_stride = shape_.filters,
             .accumulate = true});
      }
    }
  }
}

}  // namespace troupe::kernels
