#include "engine/ops/convolution_kernels.hpp"

#include "engine/ops/packing.hpp"
#include "kernels/cpu/winograd.hpp"

namespace troupe::detail {
namespace {

using kernels::ceil_div;
using kernels::Convolution;
using kernels::ConvolutionShape;
using kernels::Winograd;

Index winograd_side(const ConvolutionShape& shape, const kernels::Arithmetic& table) {
  return table.winograd.transform_input != nullptr ? Winograd::best_side(shape) : 0;
}

std::optional<Winograd> with_side(const KernelSetup& setup, const ConvolutionShape& shape,
                                  Index side) {
  if (side == 0 || !setup.context->may_round_differently) return std::nullopt;
  return Winograd(arithmetic(setup), size_of(setup.out.dtype), shape, side);
}

/// The method was chosen when the plan was compiled, since the filter is packed for it.
std::optional<Winograd> winograd_for(const KernelSetup& setup, const ConvolutionShape& shape) {
  return with_side(setup, shape, winograd_side_of(setup.context->packer));
}

const Convolution* direct_convolution(const KernelSetup& setup, const ConvolutionShape& shape,
                                      Index band_rows) {
  BindMemory* memory = setup.context->memory;
  return &memory->make<Convolution>(arithmetic(setup), size_of(setup.out.dtype), shape, band_rows,
                                    memory);
}

/// `shape` with a typical length for each open axis of its images. Networks halve their images as
/// they double their channels, so that length is 56 for 64 channels, and 7 for 512.
ConvolutionShape with_typical_images(ConvolutionShape shape) {
  for (kernels::Slide* slide : {&shape.height, &shape.width}) {
    if (slide->output != any_dim && slide->input != any_dim) continue;
    slide->input = slide->output =
        std::clamp<Index>(Index{56} * 64 / std::max<Index>(1, shape.channels), 7, 56);
  }
  return shape;
}

double cost_of(const KernelSetup& setup, const Winograd& winograd, Index images) {
  return product_cost(setup, static_cast<double>(images * winograd.tiles_per_image()) *
                                 static_cast<double>(winograd.multiply_adds()));
}

double cost_of(const KernelSetup& setup, const ConvolutionShape& shape, Index images) {
  const Index pixels = images * shape.height.output * shape.width.output;
  const Index patch = shape.height.size * shape.width.size * shape.channels / shape.groups;
  const Index columns = shape.is_depthwise()
                            ? 4 * kernels::round_up(shape.filters, 16)
                            : shape.groups * kernels::round_up(shape.filters / shape.groups, 16);
  return product_cost(setup,
                      static_cast<double>(pixels) * static_cast<double>((patch + 4) * columns));
}

/// The most output rows whose padded input still fits in a core's second-level cache.
Index cached_rows(const ConvolutionShape& shape) {
  constexpr Index cached_elements = 32 * Index{1024};
  const Index row = std::max<Index>(1, shape.width.output * shape.width.stride * shape.channels);
  return std::clamp<Index>(cached_elements / row / shape.height.stride, 1, shape.height.output);
}

Kernel convolve_by_tiles(const KernelSetup& setup, const Winograd& winograd) {
  const Index images = setup.out.shape[0];
  const Index tiles = images * winograd.tiles_per_image();
  const Index strips = kernels::Strips{setup.out.shape[3]}.count();
  const double cost = cost_of(setup, winograd, images);
  const Index wanted = piece_count(setup, cost, tiles * strips);
  const Index busy = std::min<Index>(wanted, setup.threads);
  // The work is divided by blocks of tiles and by parts of the filter's strips. Each extra block
  // reads the filter again, and each extra part transforms the tiles again.
  Index blocks = ceil_div(tiles, winograd.block_tiles());
  if (tiles >= 12 * busy) blocks = kernels::round_up(blocks, busy);
  const Index parts = std::min(strips, std::max(ceil_div(busy, blocks), wanted / blocks / 4));
  const auto convolve = [=, epilogue_of = EpilogueMaker(setup)](const KernelCall& call,
                                                                Range range) {
    const kernels::Epilogue epilogue = epilogue_of(call);
    for (Index i = range.begin; i < range.end; ++i) {
      winograd.convolve(call.input_data(0), call.input_data(1), call.output_data(), epilogue,
                        share(tiles, blocks, i / parts), share(strips, parts, i % parts),
                        call.scratch());
    }
  };
  Kernel kernel = split(setup, blocks * parts, cost, convolve);
  kernel.scratch_bytes = winograd.convolve_scratch_bytes();
  return kernel;
}

Kernel convolve_by_patches(const KernelSetup& setup, const ConvolutionShape& shape) {
  const Index images = setup.out.shape[0];
  const Index height = shape.height.output;
  const double cost = cost_of(setup, shape, images);
  const kernels::Strips strips{shape.filters};
  const Index wanted = ceil_div(piece_count(setup, cost, images * height * strips.count()), images);
  // Each band of rows reads the whole filter. So when the filter is larger than an image, the work
  // is divided by filters first.
  const bool cuts_filters = shape.groups == 1 && setup.in[1].bytes() > setup.in[0].bytes() / images;
  const Index parts = cuts_filters ? std::min(wanted, strips.count()) : 1;
  Index least_bands = wanted;
  Index most_rows = cached_rows(shape);
  if (cuts_filters) {
    least_bands =
        std::max(ceil_div(std::min<Index>(wanted, setup.threads), parts), wanted / parts / 2);
    most_rows *= 4;
  }
  const Index band_rows = std::min(ceil_div(height, least_bands), most_rows);
  const Convolution* convolution =
      direct_convolution(setup, shape, ceil_div(height, ceil_div(height, band_rows)));
  const Index bands = convolution->bands();
  const auto convolve = [=, epilogue_of = EpilogueMaker(setup)](const KernelCall& call,
                                                                Range range) {
    const kernels::Epilogue epilogue = epilogue_of(call);
    for (Index i = range.begin; i < range.end; ++i) {
      convolution->convolve(call.input_data(0), call.input_data(1), call.output_data(), epilogue,
                            i / bands / parts, i % bands, strips.part(parts, i / bands % parts),
                            call.scratch());
    }
  };
  Kernel kernel = split(setup, images * parts * bands, cost, convolve);
  kernel.scratch_bytes = convolution->scratch_bytes();
  return kernel;
}

Kernel filter_gradients_by_tiles(const KernelSetup& setup, const Winograd& winograd) {
  const Index images = setup.in[0].shape[0];
  const Index sums = setup.out.shape[0];
  const Index parts = winograd.gradient_parts();
  const auto compute = [=, sum_bytes = setup.in[2].bytes()](const KernelCall& call) {
    const Index sum = call.piece() / parts;
    winograd.filter_gradient(call.input_data(0), call.input_data(1),
                             advance(call.output_data(), sum * sum_bytes), share(images, sums, sum),
                             call.piece() % parts, call.scratch());
  };
  return {.compute = keep(setup, compute),
          .pieces = sums * parts,
          .cost = cost_of(setup, winograd, images),
          .scratch_bytes = winograd.gradient_scratch_bytes()};
}

Kernel filter_gradients_by_patches(const KernelSetup& setup, const ConvolutionShape& shape) {
  const Convolution* convolution = direct_convolution(setup, shape, cached_rows(shape));
  const Index images = setup.in[0].shape[0];
  const Index parts = setup.out.shape[0];
  const Index taps = convolution->patch_size();
  const double cost = cost_of(setup, shape, images);
  constexpr Index tap_grain = 96;  // Enough rows to pay for padding each image again.
  const Index tap_parts =
      ceil_div(piece_count(setup, cost, parts * ceil_div(taps, tap_grain)), parts);
  const auto compute = [=, part_bytes = setup.in[2].bytes()](const KernelCall& call) {
    const Index part = call.piece() / tap_parts;
    convolution->filter_gradient(
        call.input_data(0), call.input_data(1), advance(call.output_data(), part * part_bytes),
        share(images, parts, part), share(taps, tap_parts, call.piece() % tap_parts, 6),
        call.scratch());
  };
  return {.compute = keep(setup, compute),
          .pieces = parts * tap_parts,
          .cost = cost,
          .scratch_bytes = convolution->scratch_bytes()};
}

}  // namespace

std::shared_ptr<const Builtin> filter_packer(const ConvolutionShape& shape,
                                             const kernels::Arithmetic& table, bool is_constant) {
  if (const Index side = winograd_side(with_typical_images(shape), table))
    return winograd_packer(side, shape.mirrored);
  return is_constant && shape.groups == 1 && shape.channels > 0 ? matrix_packer(false) : nullptr;
}

Index least_images(const KernelSetup& setup, const ConvolutionShape& shape) {
  const std::optional<Winograd> winograd = winograd_for(setup, shape);
  return winograd ? std::max<Index>(1, winograd->block_tiles() / winograd->tiles_per_image()) : 1;
}

Kernel convolve_kernel(const KernelSetup& setup, ConvolutionShape shape) {
  if (const std::optional<Winograd> winograd = winograd_for(setup, shape))
    return convolve_by_tiles(setup, *winograd);
  shape.filter_is_packed = setup.context->packer != nullptr;
  return convolve_by_patches(setup, shape.upright());
}

Kernel filter_gradients_kernel(const KernelSetup& setup, const ConvolutionShape& shape) {
  const std::optional<Winograd> winograd =
      with_side(setup, shape, winograd_side(shape, arithmetic(setup)));
  return winograd && setup.in[0].shape[0] > 0 ? filter_gradients_by_tiles(setup, *winograd)
                                              : filter_gradients_by_patches(setup, shape.upright());
}

}  // namespace troupe::detail
