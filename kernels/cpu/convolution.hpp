#pragma once

#include <memory_resource>
#include <vector>

#include "kernels/core/arithmetic.hpp"

namespace troupe::kernels {

/// A convolution of channels-last images with a filter `[height, width, channels / groups,
/// filters]`.
struct ConvolutionShape {
  Slide height;
  Slide width;
  Index channels = 0;
  Index filters = 0;
  Index groups = 1;
  // The gradient of a convolution's input is a convolution too. Its input is the output's gradient,
  // dilated by the original stride (with zeros between the pixels), and its filter is mirrored.
  Index input_dilation_height = 1;
  Index input_dilation_width = 1;
  bool mirrored = false;
  bool filter_is_packed = false;  ///< Whether `Arithmetic::pack` has packed it, as one matrix.

  /// The same convolution of the same memory. If the images and the filter are a single row, as in
  /// sound, they are seen as a single column, which can be divided into bands.
  ConvolutionShape upright() const {
    if (height.input != 1 || height.output != 1 || height.size != 1 || height.padding != 0)
      return *this;
    ConvolutionShape turned = *this;
    turned.height = width;
    turned.input_dilation_height = input_dilation_width;
    turned.width = {.input = 1, .output = 1};
    turned.input_dilation_width = 1;
    return turned;
  }

  /// Whether each of several channels has one filter to itself.
  bool is_depthwise() const { return groups > 1 && groups == channels && groups == filters; }
};

/// Direct convolution, as matrix products whose rows are the patches of a padded image. The patches
/// are read in place through offset tables, with no im2col copy. It works on one band of output
/// rows at a time, so that the padded input stays in cache.
class Convolution {
 public:
  /// Its tables are allocated from `memory`.
  Convolution(const Arithmetic& arithmetic, Index element_bytes, const ConvolutionShape& shape,
              Index band_rows, std::pmr::memory_resource* memory);

  Index bands() const { return ceil_div(shape_.height.output, band_rows_); }
  /// The length of a patch, and so the rows of the filter seen as a matrix.
  Index patch_size() const { return static_cast<Index>(taps_.size()); }
  Index scratch_bytes() const;

  /// Computes the output channels `filters` of one band of one image. For a grouped convolution,
  /// `filters` must be all of them. For a packed filter, it must be whole strips.
  void convolve(const void* input, const void* filter, void* output, const Epilogue& epilogue,
                Index image, Index band, Range filters, void* scratch) const;

  /// Writes rows `taps` of the filter's gradient, summed over `images`.
  void filter_gradient(const void* input, const void* output_gradient, void* result, Range images,
                       Range taps, void* scratch) const;

 private:
  Range rows_of(Index band) const;
  Index output_offset_bytes(Index image, Range rows) const;
  const void* padded(const void* input, Index image, Range rows, void* scratch) const;
  bool skips_zeros() const;
  void multiply_without_zeros(const Product& whole, Range rows) const;

  const Arithmetic* arithmetic_;
  Index element_bytes_;
  ConvolutionShape shape_;
  Index band_rows_;
  bool
      pads_rows_;  // Whether windows reach past the ends of a row. If not, most bands need no copy.
  Index padded_width_;
  std::pmr::vector<Index> pixels_;  // Where each patch of a band starts.
  std::pmr::vector<Index> taps_;    // Where each element lies within a patch.
};

}  // namespace troupe::kernels
