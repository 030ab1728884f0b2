#pragma once

#include "kernels/core/strips.hpp"
#include "kernels/cpu/convolution.hpp"

namespace troupe::kernels {

/// Winograd's 3x3 convolution, which needs as little as a quarter of the multiplications of the
/// direct method. The images are divided into square tiles. A block of tiles and the filter are
/// transformed into planes (see `TileBlock`), each pair of planes is one matrix product, and the
/// products are transformed back. An output's bits depend on the side of the tiles, and not on how
/// the tiles are divided into blocks.
///
/// A huge or non-finite pixel must not spoil outputs that do not depend on it. So a tile that holds
/// such a pixel is computed by direct convolution: see `TileStats`.
class Winograd {
 public:
  /// The tile side that is fastest for one image of that shape, or 0 if direct convolution is
  /// faster.
  static Index best_side(const ConvolutionShape& shape);
  /// The number of elements in a transformed filter, which is laid out by strip, and within a strip
  /// by plane. For a side of 4, each strip ends with its original weights.
  static Index filter_size(Index side, Index channels, Index filters);
  /// Transforms part of a filter: the output channels of one strip, and the input channels
  /// `whole.rows`.
  static void transform_filter(const Arithmetic& arithmetic, Index element_bytes,
                               const FilterBlock& whole, Index strip, const void* filter,
                               void* transformed);

  Winograd(const Arithmetic& arithmetic, Index element_bytes, const ConvolutionShape& shape,
           Index side);

  Index tiles_per_image() const;
  /// The most tiles in a block whose planes stay in a core's second-level cache.
  Index block_tiles() const { return block_tiles_; }
  /// The approximate cost of one tile, its transforms included.
  Index multiply_adds() const;

  Index convolve_scratch_bytes() const;
  /// Writes some strips of the output for one block of `tiles`.
  void convolve(const void* input, const void* transformed, void* output, const Epilogue& epilogue,
                Range tiles, Range strips, void* scratch) const;

  Index gradient_scratch_bytes() const;
  /// The number of independent parts of the filter's gradient. A part is one strip of the filters
  /// by one strip of the channels.
  Index gradient_parts() const;
  /// Writes one part of the filter's gradient, summed over `images`.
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
  /// The offset, in elements, of the tile's first output pixel in row `y`.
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
