#include <numeric>

#include "kernels/cpu/quantized/band.hpp"
#include "kernels/cpu/real/apply_epilogue.hpp"

// The integer product. The tiles multiply levels as they are, and the zero points are accounted for
// apart from them, since with `za` and `zb` for those,
//
//     sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b - zb) - zb * sum(a).
//
// The second term is where each sum starts. The third is usually 0.
namespace troupe::kernels::quantized {
namespace {

using Header = IntegerPanels::Header;

Index widened_bytes(const IntegerShape& shape) {
  return has_exact_bytes ? 0 : 2 * shape.layout().panel_bytes() * tile_panels;
}

Method method_for(const IntegerProduct& product) {
  if (product.shape.is_depthwise()) return Method::depthwise;
  if (has_exact_bytes) return Method::bytes;
  if (!has_fast_bytes) return Method::words;
  const IntegerPanels layout = product.shape.layout();
  for (Index matrix = 0; matrix < product.shape.matrices(); ++matrix) {
    for (Index at = product.columns.begin; at < product.columns.end; at += panel_columns) {
      const Index panel = (matrix * layout.panels()) + (at / panel_columns);
      const std::byte* start = product.weights + (panel * layout.panel_bytes());
      if (!reinterpret_cast<const Header*>(start)->has_headroom) return Method::words;
    }
  }
  return Method::bytes;
}

class Multiplier {
 public:
  Multiplier(const IntegerProduct& product, void* scratch)
      : product_(product),
        shape_(product.shape),
        layout_(shape_.layout()),
        method_(method_for(product)),
        band_(product, method_, scratch),
        widened_(static_cast<std::byte*>(scratch) +
                 Band::scratch_bytes(shape_, product.rows.size())),
        pixel_sums_(reinterpret_cast<std::uint32_t*>(widened_ + widened_bytes(shape_))),
        regions_(regions_of(shape_, product.rows, band_.zero == 0)),
        height_(tile_height(method_)),
        line_steps_(method_ == Method::words ? 2 : 1) {
    for (const Region& region : regions_) tiles_ += ceil_div(region.pixels(), height_);
  }

  void run() {
    for (Index matrix = 0; matrix < shape_.matrices(); ++matrix) {
      has_pixel_sums_ = false;
      for (Index at = product_.columns.begin; at < product_.columns.end; at += tile_columns) {
        begin_columns(matrix, {at, std::min(at + tile_columns, product_.columns.end)});
        for (const Region& region : regions_) {
          if (region.pixels() > 0) multiply_region(region);
        }
      }
    }
  }

 private:
  void begin_columns(Index matrix, Range columns) {
    const Index panel_bytes = layout_.panel_bytes();
    const std::byte* const first = product_.weights + (matrix * layout_.bytes()) +
                                   (columns.begin / panel_columns * panel_bytes);
    filter_ = (matrix * layout_.columns) + columns.begin;
    width_ = columns.size();
    panels_ = ceil_div(width_, panel_columns);
    const Index channel = method_ == Method::depthwise ? filter_ : matrix * layout_.run;
    pixels_ = band_.data + (channel * band_.element_bytes);
    lines_ = method_ == Method::words ? widened_ : first + sizeof(Header);
    tile_.panel_bytes = line_steps_ * panel_bytes;
    has_zeros_ = false;
    for (Index panel = 0; panel < panels_; ++panel) {
      const std::byte* start = first + (panel * panel_bytes);
      const Header& header = *reinterpret_cast<const Header*>(start);
      has_zeros_ |= header.has_zeros && method_ != Method::depthwise;
      for (Index i = 0; i < panel_columns; ++i) {
        tile_.zeros[(panel * panel_columns) + i] = header.zeros[i];
        tile_.initial[(panel * panel_columns) + i] =
            -static_cast<std::uint32_t>(band_.zero) * header.sums[i];
      }
      if (method_ == Method::words) {
        widen_lines(start + sizeof(Header), layout_.lines(),
                    widened_ + (panel * tile_.panel_bytes));
      }
    }
    if (product_.bias != nullptr) {
      std::transform(product_.bias + filter_, product_.bias + filter_ + width_,
                     tile_.initial.begin(), tile_.initial.begin(), std::plus<>());
    }
    if (product_.offsets != nullptr)
      std::copy_n(product_.offsets + filter_, width_, offsets_.begin());
    if (const float* scales = real::reals(product_.scales.data); product_.scales.repeats) {
      scales_.fill(*scales);
    } else if (scales != nullptr) {
      std::copy_n(scales + filter_, width_, scales_.begin());
    }
    if (has_zeros_ && !std::exchange(has_pixel_sums_, true)) sum_pixels();
    // The tiles share the prefetching of the next columns, each of them a line at most at a step.
    tile_.ahead = reinterpret_cast<std::uintptr_t>(first) + (panels_ * panel_bytes);
    tile_.ahead_step = std::min(
        weight_line_bytes, ceil_div(5 * panels_ * weight_line_bytes, 4 * tiles_ * line_steps_));
  }

  const std::byte* window_at(Index y, Index x) const {
    return pixels_ + ((y - product_.rows.begin) * shape_.height.stride * band_.row_bytes) +
           (x * shape_.width.stride * band_.pixel_bytes);
  }

  /// Finds the sum of each output pixel's window.
  void sum_pixels() {
    const Index per_row = shape_.joins_taps() ? 1 : shape_.width.size;
    const auto sum_of = [&]<class T>(const T* run) {
      return std::accumulate(run, run + layout_.run, std::uint32_t{0});
    };
    std::uint32_t* sum = pixel_sums_;
    for (Index y = product_.rows.begin; y < product_.rows.end; ++y) {
      for (Index x = 0; x < shape_.width.output; ++x, ++sum) {
        *sum = 0;
        for (Index i = 0; i < shape_.height.size; ++i) {
          for (Index j = 0; j < per_row; ++j) {
            const void* run = window_at(y, x) + (i * shape_.height.dilation * band_.row_bytes) +
                              (j * shape_.width.dilation * band_.pixel_bytes);
            *sum += method_ == Method::bytes ? sum_of(static_cast<const Activation*>(run))
                                             : sum_of(static_cast<const std::int16_t*>(run));
          }
        }
      }
    }
  }

  /// Points the tile at the region's taps, and returns the offset of the first in a window.
  Index select_taps(const Region& region) {
    const Index segment_bytes = layout_.segment_lines() * line_steps_ * weight_line_bytes;
    Range segments = region.tap_xs;
    Range lines{0, layout_.segment_lines()};
    Index per_row = shape_.width.size;
    if (shape_.joins_taps()) {
      lines = {segments.begin * shape_.channels / IntegerPanels::per_line,
               ceil_div(segments.end * shape_.channels, IntegerPanels::per_line)};
      segments = {0, 1};
      per_row = 1;
    }
    tile_.outer = {region.tap_ys.size(), shape_.height.dilation * band_.row_bytes,
                   per_row * segment_bytes};
    tile_.inner = {segments.size(), shape_.width.dilation * band_.pixel_bytes, segment_bytes};
    tile_.steps = lines.size() * line_steps_;
    tile_.b = lines_ + (region.tap_ys.begin * tile_.outer.b_stride) +
              (segments.begin * segment_bytes) + (lines.begin * line_steps_ * weight_line_bytes);
    if (method_ == Method::bytes) {
      const std::byte* const first = lines_ + (layout_.lines() * weight_line_bytes);
      tile_.headroom =
          reinterpret_cast<const Headroom*>(first) + ((tile_.b - lines_) / weight_line_bytes);
    }
    return (region.tap_ys.begin * tile_.outer.a_stride) + (segments.begin * tile_.inner.a_stride) +
           (lines.begin * line_steps_ * 4);
  }

  void multiply_region(const Region& region) {
    const Index tiles = ceil_div(region.pixels(), height_);
    const Index height = region.pixels() / tiles;
    const Index taller = region.pixels() % tiles;
    // What takes the windows and the output from one pixel to the next, and to the next row.
    const Index width = region.xs.size();
    const Index window_step = shape_.width.stride * band_.pixel_bytes;
    const Index window_jump = (shape_.height.stride * band_.row_bytes) - (width * window_step);
    const Index output_jump = shape_.width.output - width;
    const std::byte* const first =
        window_at(region.ys.begin, region.xs.begin) + select_taps(region);
    Index window = 0;
    Index output = (region.ys.begin * shape_.width.output) + region.xs.begin;
    for (Index tile = 0, left = width; tile < tiles; ++tile) {
      const Index rows = height + (tile < taller ? 1 : 0);
      for (Index i = 0; i < rows; ++i) {
        tile_.a[i] = first + window;
        outputs_[i] = output++;
        window += window_step;
        if (--left > 0) continue;
        left = width;
        window += window_jump;
        output += output_jump;
      }
      compute_tile(tile_, method_, rows, panels_);
      if (has_zeros_) subtract_zeros(rows);
      width_ == tile_columns ? store<true>(rows) : store<false>(rows);
    }
  }

  void subtract_zeros(Index rows) {
    for (Index i = 0; i < rows; ++i) {
      const std::uint32_t sum =
          pixel_sums_[outputs_[i] - (product_.rows.begin * shape_.width.output)];
      for (Index j = 0; j < width_; ++j) tile_.sums[i][j] -= sum * tile_.zeros[j];
    }
  }

  template <bool IsWhole>
  void store(Index rows) {
    constexpr int vectors = tile_columns / lanes;
    const Index width = IsWhole ? tile_columns : width_;
    const Index filter = filter_;
    const Index stride = shape_.filters;
    void* const output = product_.output;
    const auto for_each_vector = [=](auto visit) __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int j = 0; j < vectors; ++j) {
        if (j * lanes < width) visit(j, filter + (j * lanes), width - (j * lanes));
      }
    };
    // These are copied because any store of a byte would make the compiler load them again.
    Vec scales[vectors];   // NOLINT(modernize-avoid-c-arrays)
    Vec offsets[vectors];  // NOLINT(modernize-avoid-c-arrays)
    std::memcpy(scales, scales_.data(), sizeof scales);
    std::memcpy(offsets, offsets_.data(), sizeof offsets);
    const auto sums = [&](Index i, int j) { return to_reals(load_as(&tile_.sums[i][j * lanes])); };
    if (product_.dtype == i32) {
      for (Index i = 0; i < rows; ++i) {
        std::copy_n(tile_.sums[i].begin(), width,
                    static_cast<std::uint32_t*>(output) + (outputs_[i] * stride) + filter);
      }
    } else if (product_.dtype == f32) {
      const Epilogue& epilogue = product_.epilogue;
      for (Index i = 0; i < rows; ++i) {
        const Index row = outputs_[i] * stride;
        Vec reals[vectors]{};  // NOLINT(modernize-avoid-c-arrays)
        for_each_vector([&](int j, Index, Index) { reals[j] = sums(i, j) * scales[j]; });
        real::apply_epilogue(&epilogue, real::reals(output), [&](auto visit) {
          for_each_vector([&](int j, Index at, Index n) { visit(reals[j], row, at, n); });
        });
        real::map_block(epilogue, real::reals(output) + row + filter, 1, width, width);
      }
    } else {
      const Rounder round(product_.levels);
      for (Index i = 0; i < rows; ++i) {
        void* const row = advance(output, outputs_[i] * stride);
        for_each_vector([&](int j, Index at, Index n) {
          store_bytes(advance(row, at), round((sums(i, j) * scales[j]) + offsets[j]), n);
        });
      }
    }
  }

  Tile tile_;
  alignas(weight_line_bytes) std::array<float, tile_columns> scales_{};
  alignas(weight_line_bytes) std::array<float, tile_columns> offsets_{};
  std::array<Index, tallest_tile> outputs_;  // The output pixel of each row of the tile.

  const IntegerProduct& product_;
  const IntegerShape& shape_;
  IntegerPanels layout_;
  Method method_;
  Band band_;
  std::byte* widened_;
  std::uint32_t* pixel_sums_;
  std::array<Region, 5> regions_;
  Index height_;      // Of the tallest tile.
  Index line_steps_;  // The steps that a tile takes for a packed line.
  Index tiles_ = 0;
  bool has_pixel_sums_ = false;

  // Of the columns in progress.
  Index filter_ = 0;
  Index width_ = 0;
  Index panels_ = 0;
  const std::byte* pixels_ = nullptr;
  const std::byte* lines_ = nullptr;
  bool has_zeros_ = false;
};

}  // namespace

void multiply(const IntegerProduct& product, void* scratch) {
  if (product.rows.size() > 0) Multiplier(product, scratch).run();
}

Index scratch_bytes(const IntegerShape& shape, Index rows) {
  return Band::scratch_bytes(shape, rows) + widened_bytes(shape) + (4 * rows * shape.width.output);
}

}  // namespace troupe::kernels::quantized
