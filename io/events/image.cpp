#include <png.h>

#include <array>
#include <protozero/pbf_writer.hpp>
#include <vector>

#include "engine/tensor/fail.hpp"
#include "io/events/event.hpp"
#include "io/events/format.hpp"
#include "kernels/cpu/convert.hpp"

namespace troupe::detail {
namespace {

constexpr std::int64_t longest_side = 65536;
constexpr std::int64_t most_pixels = std::int64_t{8192} * 8192;

std::vector<std::uint8_t> eight_bit(const Tensor& pixels) {
  std::vector<std::uint8_t> levels;
  levels.reserve(pixels.size());
  visit_dtype(pixels.dtype(), [&]<class T>(T) {
    constexpr double scale = is_integer(dtype_of<T>) ? 1 : 255;
    for (const T value : pixels.values<T>()) {
      levels.push_back(kernels::convert<std::uint8_t>((static_cast<double>(value) * scale) + 0.5));
    }
  });
  return levels;
}

}  // namespace

std::string encode_image(const Tensor& pixels) {
  const Shape& shape = pixels.shape();
  const std::int64_t channels = shape.rank() == 3 ? shape[2] : 1;
  if (shape.rank() < 2 || shape.rank() > 3 || shape.size() == 0 || channels > 4 ||
      std::max(shape[0], shape[1]) > longest_side || shape[0] * shape[1] > most_pixels) {
    fail(Errc::shape_mismatch,
         "an image is [height, width] or [height, width, 1 to 4 channels], with sides from 1 to "
         "{} and at most {} pixels, not {}",
         longest_side, most_pixels, shape);
  }
  constexpr std::array<png_uint_32, 4> formats{PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB,
                                               PNG_FORMAT_RGBA};
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(shape[1]),
                  .height = static_cast<png_uint_32>(shape[0]),
                  .format = formats[channels - 1]};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string png(size, '\0');
  if (png_image_write_to_memory(&image, png.data(), &size, 0, eight_bit(pixels).data(), 0,
                                nullptr) == 0) {
    fail(Errc::failed, "the image could not be encoded: {}",
         static_cast<const char*>(image.message));
  }

  constexpr int height = 1, width = 2, colorspace = 3;
  std::string message;
  protozero::pbf_writer writer(message);
  writer.add_int64(height, shape[0]);
  writer.add_int64(width, shape[1]);
  writer.add_int64(colorspace, channels);
  writer.add_bytes(event_format::image_bytes, png.data(), size);
  return message;
}

}  // namespace troupe::detail
