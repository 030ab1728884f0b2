#include <algorithm>

#include "kernels/cpu/real/real.hpp"

namespace troupe::kernels::real {
namespace {

/// The part of one window that lies inside the image.
struct Window {
  Index first = 0;  // The offset of its top left pixel.
  Index rows = 0;
  Index columns = 0;
  Index row_stride = 0;
  Index column_stride = 0;
  Index divisor = 0;

  template <class Visit>
  [[gnu::always_inline]] void for_each_pixel(Visit visit) const {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) visit(first + (i * row_stride) + (j * column_stride));
    }
  }
};

Range covered(const Slide& slide, Index output, Index margin) {
  const Index start = (output * slide.stride) - slide.padding;
  return {std::max(start, -margin), std::min(start + slide.size, slide.input + margin)};
}

/// Calls `visit(window, output offset, count)` for each vector of channels of each output pixel.
template <class Visit>
void for_each_window(const Pooling pooling, Visit visit) {
  const Index channels = pooling.channels;
  const Index row_stride = pooling.width.input * channels;
  Index output = 0;
  for (Index y = 0; y < pooling.height.output; ++y) {
    const Range rows = covered(pooling.height, y, 0);
    for (Index x = 0; x < pooling.width.output; ++x, output += channels) {
      const Range columns = covered(pooling.width, x, 0);
      const Index divisor = pooling.count_padding
                                ? covered(pooling.height, y, pooling.height.padding).size() *
                                      covered(pooling.width, x, pooling.width.padding).size()
                                : rows.size() * columns.size();
      const Index first = (rows.begin * row_stride) + (columns.begin * channels);
      for_each_vector(channels, [&](Index at, Index count) {
        visit(Window{first + at, rows.size(), columns.size(), row_stride, channels, divisor},
              output + at, count);
      });
    }
  }
}

void clear_image(const Pooling& pooling, void* image) {
  std::fill_n(reals(image), pooling.height.input * pooling.width.input * pooling.channels, Real{0});
}

}  // namespace

[[gnu::flatten]] void max_pool(const Pooling& pooling, const void* x, void* y) {
  for_each_window(pooling, [=](const Window& window, Index output, Index count) {
    Vec top = splat(-infinity);
    window.for_each_pixel([&](Index at) { top = maximum(load(reals(x) + at, count), top); });
    store(reals(y) + output, top, count);
  });
}

[[gnu::flatten]] void max_pool_gradient(const Pooling& pooling, const void* x, const void* y,
                                        const void* dy, void* dx) {
  clear_image(pooling, dx);
  const bool gated = pooling.relu_gate;
  for_each_window(pooling, [=](const Window& window, Index output, Index count) {
    const Vec top = load(reals(y) + output, count);
    Vec unclaimed = load(reals(dy) + output, count);  // The first of equal maxima takes it all.
    if (gated) unclaimed = relu_gate(unclaimed, top);
    window.for_each_pixel([&](Index at) {
      const Vec value = load(reals(x) + at, count);
      const Vec sum = load(reals(dx) + at, count);
      // `top` is NaN exactly when the window holds one, and then that pixel is the maximum.
      const Vec claimed = value == top ? unclaimed : (is_nan(value) ? unclaimed : Vec{});
      store(reals(dx) + at, sum + claimed, count);
      unclaimed = claimed == 0 ? unclaimed : Vec{};
    });
  });
}

void average_pool(const Pooling& pooling, const void* x, void* y) {
  for_each_window(pooling, [=](const Window& window, Index output, Index count) {
    Vec total{};
    window.for_each_pixel([&](Index at) { total += load(reals(x) + at, count); });
    store(reals(y) + output, total / static_cast<Real>(window.divisor), count);
  });
}

void average_pool_gradient(const Pooling& pooling, const void* dy, void* dx) {
  clear_image(pooling, dx);
  for_each_window(pooling, [=](const Window& window, Index output, Index count) {
    const Vec part = load(reals(dy) + output, count) / static_cast<Real>(window.divisor);
    window.for_each_pixel(
        [&](Index at) { store(reals(dx) + at, load(reals(dx) + at, count) + part, count); });
  });
}

}  // namespace troupe::kernels::real
