#include "kernels/cpu/pack_weights.hpp"

#include <cstring>

namespace troupe::kernels {
namespace {

template <class T>
T element_of(const Matrix& matrix, Index k, Index column) {
  T value;
  const Index at = (k * matrix.depth_stride) + (column * matrix.column_stride);
  std::memcpy(&value, advance(matrix.data, at * Index{sizeof(T)}), sizeof value);
  return value;
}

template <class T>
void put(std::byte* line, Index at, T value) {
  std::memcpy(line + (at * Index{sizeof(T)}), &value, sizeof value);
}

/// Packs steps `depth` of one column, whose place in the panel is `lane`, into lines.
template <WeightFormat Format>
void pack_column(const Matrix levels, int offset, Range depth, Index column, Index lane,
                 std::byte* line) {
  constexpr Index per_line = steps_per_line(Format);
  const auto pack_line = [&](Index k, Index count) {
    std::uint32_t bits = 0;
    for (Index i = 0; i < count; ++i) {
      if constexpr (is_scaled(Format)) {
        const std::uint32_t level = element_of<std::uint8_t>(levels, k + i, column) + offset;
        bits |= (level & (Format == WeightFormat::bits4 ? 15 : 255))
                << ((8 * (i % 4)) + (i / 4 * 4));
      } else {
        put(line, (i * panel_columns) + lane, element_of<std::uint16_t>(levels, k + i, column));
      }
    }
    if constexpr (is_scaled(Format)) put(line, lane, bits);
    line += weight_line_bytes;
  };
  Index k = depth.begin;
  for (; k + per_line <= depth.end; k += per_line) pack_line(k, per_line);
  if (k < depth.end) pack_line(k, depth.end - k);
}

template <WeightFormat Format>
void pack_format(const WeightPanels& layout, Range columns, const WeightSource& source,
                 std::byte* to) {
  // Adding the same to levels and zeros makes them unsigned, and leaves their difference.
  const int offset = source.is_signed ? (Format == WeightFormat::bits4 ? 8 : 128) : 0;
  for (Index block = 0; block < layout.blocks(); ++block) {
    std::byte* const start = to + layout.block_offset(block);
    const Range depth{block * layout.block, std::min(layout.depth, (block + 1) * layout.block)};
    for (Index column = columns.begin, lane = 0; column < columns.end; ++column, ++lane) {
      if constexpr (is_scaled(Format)) {
        put(start, lane, element_of<float>(source.scales, block, column));
        put(to + layout.zeros_offset(block), lane,
            static_cast<std::uint8_t>(element_of<std::uint8_t>(source.zeros, block, column) +
                                      offset));
      }
      pack_column<Format>(source.levels, offset, depth, column, lane,
                          start + (is_scaled(Format) ? weight_line_bytes : 0));
    }
  }
}

/// `line` must be followed by another line.
Headroom headroom_of(const std::int8_t* line) {
  // The products of 255 with weights of one sign fit if those add up to at most 128. The sum of
  // magnitudes plus the magnitude of the sum is twice the greater sum of one sign.
  constexpr int limit = 2 * 128;
  int worst_two = 0;
  int worst_four = 0;
  for (Index i = 0; i < weight_line_bytes; i += 2) {
    const std::int8_t* const next = line + weight_line_bytes;
    const std::array sums{line[i] + line[i + 1], next[i] + next[i + 1]};
    const std::array sizes{std::abs(line[i]) + std::abs(line[i + 1]),
                           std::abs(next[i]) + std::abs(next[i + 1])};
    worst_two = std::max({worst_two, sizes[0] + std::abs(sums[0]), sizes[1] + std::abs(sums[1])});
    worst_four = std::max(worst_four, sizes[0] + sizes[1] + std::abs(sums[0] + sums[1]));
  }
  if (worst_four <= limit) return Headroom::four;
  return worst_two <= limit ? Headroom::two : Headroom::none;
}

Range columns_of(Index panel, Index columns) {
  return {panel * panel_columns, std::min(columns, (panel + 1) * panel_columns)};
}

}  // namespace

void pack_panel(const IntegerPanels& layout, Index panel, bool is_signed, const Matrix& levels,
                const Matrix& zeros, std::byte* packed) {
  constexpr Index per_line = IntegerPanels::per_line;
  std::byte* const to = packed + (panel * layout.panel_bytes());
  std::memset(to, 0, layout.panel_bytes());
  const Range columns = columns_of(panel, layout.columns);
  // Subtracting 128 from levels and zeros of u8 makes them i8, and leaves their difference.
  const auto as_signed = [flip = is_signed ? 0 : 128](const Matrix matrix, Index k, Index column) {
    return static_cast<std::int8_t>(element_of<std::uint8_t>(matrix, k, column) ^ flip);
  };
  std::array<std::uint32_t, panel_columns> sums{};
  const Matrix source = levels;
  for (Index segment = 0; segment < layout.segments; ++segment) {
    std::byte* const lines =
        to + sizeof(IntegerPanels::Header) + (segment * layout.segment_lines() * weight_line_bytes);
    for (Index k = 0; k < layout.run; ++k) {
      std::byte* const step = lines + (k / per_line * weight_line_bytes) + (k % per_line);
      for (Index lane = 0; lane < columns.size(); ++lane) {
        const std::int8_t level =
            as_signed(source, (segment * layout.run) + k, columns.begin + lane);
        put(step, lane * per_line, level);
        sums[lane] += level;
      }
    }
  }
  const auto* const packed_lines =
      reinterpret_cast<std::int8_t*>(to + sizeof(IntegerPanels::Header));
  Index tight = 0;
  for (Index line = 0; line + 1 < layout.lines(); ++line) {
    const Headroom headroom = headroom_of(packed_lines + (line * weight_line_bytes));
    put(to + layout.headroom_offset(), line, headroom);
    tight += headroom == Headroom::none ? 1 : 0;
  }
  auto& header = *reinterpret_cast<IntegerPanels::Header*>(to);
  header.has_headroom = 4 * tight <= layout.lines();
  for (Index lane = 0; lane < columns.size(); ++lane) {
    const std::int8_t zero = as_signed(zeros, 0, columns.begin + lane);
    header.zeros[lane] = std::int32_t{zero};
    header.sums[lane] =
        static_cast<std::int32_t>(sums[lane] - (zero * layout.segments * layout.run));
    header.has_zeros |= zero != 0;
  }
}

void pack_panel(const WeightPanels& layout, Index panel, const WeightSource& source,
                std::byte* packed) {
  std::byte* const to = packed + (panel * layout.panel_bytes());
  std::memset(to, 0, layout.panel_bytes());
  const Range columns = columns_of(panel, layout.columns);
  if (layout.format == WeightFormat::bits4) {
    pack_format<WeightFormat::bits4>(layout, columns, source, to);
  } else if (layout.format == WeightFormat::bits8) {
    pack_format<WeightFormat::bits8>(layout, columns, source, to);
  } else {
    pack_format<WeightFormat::f16>(layout, columns, source, to);
  }
}

}  // namespace troupe::kernels
