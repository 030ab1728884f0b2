#pragma once

#include "kernels/core/strips.hpp"
#include "kernels/cpu/convolution.hpp"

namespace troupe::kernels {

/// A 3x3 convolution with up to a quarter of the multiplications. The images are cut into square
/// tiles. Transformed, a block of tiles and the filter give one matrix product for each plane.
/// An output's bits depend on the side of the tiles, and not on the blocks.
///
/// A pixel must not spoil results that do not depend on it, so the tiles in which one stands out
/// are computed by plain sums: see `TileStats`.
class Winograd {
 public:
  /// The side that suits one image of that shape best, or 0 if the plain method does.
  static Index best_side(const ConvolutionShape& shape);
  /// The elements of a transformed filter, which is laid out by strip, and then by plane. For a
  /// side of 4, each strip ends with its plain weights.
  static Index filter_size(Index side, Index channels, Index filters);
  /// Transforms the part of a filter that has one strip's columns and `whole.rows` of its channels.
  static void transform_filter(const Arithmetic& arithmetic, Index element_bytes,
                               const FilterBlock& whole, Index strip, const void* filter,
                               void* transformed);

  Winograd(const Arithmetic& arithmetic, Index element_bytes, const ConvolutionShape& shape,
           Index side);

  Index tiles_per_image() const;
  /// The most tiles in a block whose planes stay in a core's second-level cache.
  Index block_tiles() const { return block_tiles_; }
  /// For one tile.
  Index multiply_adds() const;

  Index convolve_scratch_bytes() const;
  /// Writes some strips of the output for one block of `tiles`.
  void convolve(const void* input, const void* transformed, void* output, const Epilogue& epilogue,
                Range tiles, Range strips, void* scratch) const;

  Index gradient_scratch_bytes() const;
  /// The filter's gradient is made in parts, of one strip and some channels each.
  Index gradient_parts() const;
  /// Writes one of them, summed over `images`.
  void filter_gradient(const void* input, const void* output_gradient, void* result, Range images,
                       Index part, void* scratch) const;

 private:
  Index planes() const { return (side_ + 2) * (side_ + 2); }
  Index widest_strip() const;
  TileBlock block_of(Range tiles, Index pixel_stride, Index channels, TileStats* stats) const;

  /// The output pixels of one tile.
  struct Outputs {
    Index image;
    Range rows;
    Range columns;
  };
  Outputs outputs_of(Index tile) const;
  /// Of the first of them in row `y`, in elements.
  Index output_offset(const Outputs& outputs, Index y) const;
  /// Writes a row for each output, with `channels` of each of the nine pixels in its window.
  void copy_patches(const void* input, const Outputs& outputs, Range channels, void* patches) const;
  void convolve_plainly(const void* input, const void* transformed, void* output,
                        const Epilogue& epilogue, Index tile, Range strips, void* scratch) const;
  void add_plain_gradient(const void* input, const void* output_gradient, void* result, Index tile,
                          Range channels, Range columns, void* scratch) const;

  const Arithmetic* arithmetic_;
  Index element_bytes_;
  ConvolutionShape shape_;
  Index side_;
  Strips filters_;
  Index block_tiles_;
};

}  // namespace troupe::kernels
