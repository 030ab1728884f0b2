#pragma once

#include "kernels/device/elements/functions.hpp"

// Convolution and pooling, computed straight from their definitions, for the cases that cuDNN does
// not take.
namespace troupe::kernels::device {

/// An element of `[item, y, x, channel]`.
struct Pixel {
  Index item;
  Index y;
  Index x;
  Index channel;
};

struct Grid {
  Index height;
  Index width;
  Index channels;

  constexpr Pixel pixel(Index i) const {
    return {i / channels / width / height, i / channels / width % height, i / channels % width,
            i % channels};
  }
  constexpr Index offset(const Pixel& at) const {
    return (((((at.item * height) + at.y) * width) + at.x) * channels) + at.channel;
  }
};

/// The input position that tap number `tap` of the window at `place` reads, or -1 if that is
/// padding.
constexpr Index input_under(const Slide& slide, Index place, Index tap) {
  const Index at = (place * slide.stride) + (tap * slide.dilation) - slide.padding;
  return at >= 0 && at < slide.input ? at : -1;
}

/// The window whose tap number `tap` reads input position `at`, or -1 if there is none.
constexpr Index window_over(const Slide& slide, Index at, Index tap) {
  const Index start = at + slide.padding - (tap * slide.dilation);
  return start >= 0 && start % slide.stride == 0 && start / slide.stride < slide.output
             ? start / slide.stride
             : -1;
}

template <std::floating_point T>
struct Convolver {
  const Convolve& shape;
  const T* first;
  const T* second;
  Grid x{shape.height.input, shape.width.input, shape.channels};
  Grid y{shape.height.output, shape.width.output, shape.filters};
  Grid w{shape.height.size, shape.width.size, shape.channels / shape.groups};
  Index group_filters = shape.filters / shape.groups;

  constexpr T forward(Index i) const {
    const Pixel to = y.pixel(i);
    T total = 0;
    for (Index tap = 0; tap < w.height * w.width; ++tap) {
      const Pixel from{to.item, input_under(shape.height, to.y, tap / w.width),
                       input_under(shape.width, to.x, tap % w.width),
                       to.channel / group_filters * w.channels};
      if (from.y < 0 || from.x < 0) continue;
      const T* image = first + x.offset(from);
      const T* filter = second + w.offset({to.channel, tap / w.width, tap % w.width, 0});
      for (Index c = 0; c < w.channels; ++c) total += image[c] * filter[c];
    }
    return total;
  }

  constexpr T input_gradient(Index i) const {
    const Pixel to = x.pixel(i);
    T total = 0;
    for (Index tap = 0; tap < w.height * w.width; ++tap) {
      const Pixel from{to.item, window_over(shape.height, to.y, tap / w.width),
                       window_over(shape.width, to.x, tap % w.width),
                       to.channel / w.channels * group_filters};
      if (from.y < 0 || from.x < 0) continue;
      const T* gradient = first + y.offset(from);
      const T* filter =
          second + w.offset({from.channel, tap / w.width, tap % w.width, to.channel % w.channels});
      for (Index k = 0; k < group_filters; ++k)
        total += gradient[k] * filter[k * w.height * w.width * w.channels];
    }
    return total;
  }

  constexpr T filter_gradient(Index i) const {
    const Pixel to = w.pixel(i);
    const Index channel = (to.item / group_filters * w.channels) + to.channel;
    T total = 0;
    for (Index image = 0; image < shape.images; ++image) {
      T part = 0;  // Summing each image apart keeps the rounding error down.
      for (Index row = 0; row < y.height; ++row) {
        for (Index column = 0; column < y.width; ++column) {
          const Pixel from{image, input_under(shape.height, row, to.y),
                           input_under(shape.width, column, to.x), channel};
          if (from.y >= 0 && from.x >= 0)
            part += first[x.offset(from)] * second[y.offset({image, row, column, to.item})];
        }
      }
      total += part;
    }
    return total;
  }
};

template <std::floating_point T>
TROUPE_HOST_DEVICE void compute(const Convolve& shape, const Arguments& arguments, Index i) {
  const Convolver<T> convolver{shape, input<T>(arguments, 0), input<T>(arguments, 1)};
  T& result = output<T>(arguments)[i];
  switch (shape.pass) {
    case Convolve::Pass::forward: result = convolver.forward(i); break;
    case Convolve::Pass::input_gradient: result = convolver.input_gradient(i); break;
    case Convolve::Pass::filter_gradient: result = convolver.filter_gradient(i); break;
  }
}

template <std::floating_point T>
struct Pooler {
  const Pooling& shape;
  Grid x{shape.height.input, shape.width.input, shape.channels};
  Grid y{shape.height.output, shape.width.output, shape.channels};

  /// Calls `visit(offset)` for each input of one window, row by row.
  template <class Visit>
  constexpr void for_each_input(const Pixel& window, Visit visit) const {
    const Range rows = shape.height.covered(window.y);
    const Range columns = shape.width.covered(window.x);
    for (Index row = rows.begin; row < rows.end; ++row) {
      for (Index column = columns.begin; column < columns.end; ++column)
        visit(x.offset({window.item, row, column, window.channel}));
    }
  }

  constexpr Index choice(const T* images, const Pixel& window) const {
    Index best = -1;
    for_each_input(window, [&](Index at) {
      if (best < 0 || beats(images[at], images[best])) best = at;
    });
    return best;
  }

  constexpr T average(const T* images, const Pixel& window) const {
    T total = 0;
    for_each_input(window, [&](Index at) { total += images[at]; });
    return total / static_cast<T>(shape.divisor(window.y, window.x));
  }

  /// `images` is null for an average.
  constexpr T gradient(const T* dy, const T* images, Index i) const {
    const Pixel to = x.pixel(i);
    T total = 0;
    for (Index tap = shape.height.size * shape.width.size; tap-- > 0;) {
      const Pixel window{to.item, window_over(shape.height, to.y, tap / shape.width.size),
                         window_over(shape.width, to.x, tap % shape.width.size), to.channel};
      if (window.y < 0 || window.x < 0) continue;
      if (images == nullptr) {
        total += dy[y.offset(window)] / static_cast<T>(shape.divisor(window.y, window.x));
      } else if (choice(images, window) == i) {
        total += dy[y.offset(window)];
      }
    }
    return total;
  }
};

template <std::floating_point T>
TROUPE_HOST_DEVICE void compute(const Pool& pool, const Arguments& arguments, Index i) {
  const Pooler<T> pooler{pool.shape};
  const T* first = input<T>(arguments, 0);
  T& result = output<T>(arguments)[i];
  if (pool.is_gradient) {
    result = pooler.gradient(first, pool.is_average ? nullptr : input<T>(arguments, 2), i);
  } else {
    const Pixel window = pooler.y.pixel(i);
    result = pool.is_average ? pooler.average(first, window) : first[pooler.choice(first, window)];
  }
}

}  // namespace troupe::kernels::device
