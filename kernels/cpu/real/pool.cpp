#include <algorithm>

#include "kernels/cpu/real/real.hpp"

namespace troupe::kernels::real {
namespace {

/// The part of one window that lies inside the image. A `Side` other than 0 says that the part is
/// `Side` by `Side` pixels, which lets the compiler unroll the loops.
template <int Side>
struct Window {
  Index first = 0;  // The offset of its top left pixel.
  Index rows = 0;
  Index columns = 0;
  Index row_stride = 0;
  Index column_stride = 0;
  Index divisor = 0;

  template <class Visit>
  [[gnu::always_inline]] void for_each_pixel(Visit visit) const {
    for (Index i = 0; i < (Side > 0 ? Side : rows); ++i) {
      for (Index j = 0; j < (Side > 0 ? Side : columns); ++j)
        visit(first + (i * row_stride) + (j * column_stride));
    }
  }
};

/// Calls `visit(window, output offset, count)` for each vector of channels of each output pixel.
template <class Visit>
void for_each_window(const Pooling pooling, Visit visit) {
  const Index channels = pooling.channels;
  const Index row_stride = pooling.width.input * channels;
  Index output = 0;
  for (Index y = 0; y < pooling.height.output; ++y) {
    const Range rows = pooling.height.covered(y);
    for (Index x = 0; x < pooling.width.output; ++x, output += channels) {
      const Range columns = pooling.width.covered(x);
      const Index divisor = pooling.divisor(y, x);
      const Index first = (rows.begin * row_stride) + (columns.begin * channels);
      const auto visit_all = [&]<int Side>() {
        for_each_vector(channels, [&](Index at, Index count) {
          visit(
              Window<Side>{first + at, rows.size(), columns.size(), row_stride, channels, divisor},
              output + at, count);
        });
      };
      // The common small windows are unrolled, since loops over so few pixels would cost more than
      // their bodies.
      if (rows.size() == 2 && columns.size() == 2) {
        visit_all.template operator()<2>();
      } else if (rows.size() == 3 && columns.size() == 3) {
        visit_all.template operator()<3>();
      } else {
        visit_all.template operator()<0>();
      }
    }
  }
}

void clear_image(const Pooling& pooling, void* image) {
  std::fill_n(reals(image), pooling.height.input * pooling.width.input * pooling.channels, Real{0});
}

}  // namespace

[[gnu::flatten]] void max_pool(const Pooling& pooling, const void* x, void* y) {
  for_each_window(pooling, [=](const auto& window, Index output, Index count) {
    Vec top = splat(-infinity);
    window.for_each_pixel([&](Index at) { top = maximum(load(reals(x) + at, count), top); });
    store(reals(y) + output, top, count);
  });
}

[[gnu::flatten]] void max_pool_choices(const Pooling& pooling, const void* x, void* choices) {
  for_each_window(pooling, [=](const auto& window, Index output, Index count) {
    Vec top = splat(-infinity);
    Mask choice{};
    Mask place{};
    window.for_each_pixel([&](Index at) {
      const Vec value = load(reals(x) + at, count);
      // This uses only selections, and no logic on masks, so that each instruction set can keep the
      // comparisons in its native kind of mask.
      choice = is_nan(top) ? choice : (value <= top ? choice : place);
      top = maximum(top, value);
      place += 1;
    });
    store(reals(choices) + output, reinterpret_cast<Vec>(choice), count);
  });
}

[[gnu::flatten]] void max_pool_gradient(const Pooling& pooling, const void* choices, const void* dy,
                                        const void* gate, void* dx) {
  const auto spread = [&](auto merge) {
    for_each_window(pooling, [=](const auto& window, Index output, Index count) {
      const auto choice = reinterpret_cast<Mask>(load(reals(choices) + output, count));
      Vec gradient = load(reals(dy) + output, count);
      if (gate != nullptr) gradient = relu_gate(gradient, load(reals(gate) + output, count));
      Mask place{};
      window.for_each_pixel([&](Index at) {
        store(reals(dx) + at, merge(reals(dx) + at, count, choice == place ? gradient : Vec{}),
              count);
        place += 1;
      });
    });
  };
  const auto overlaps = [](const Slide& slide) { return slide.size > slide.stride; };
  const auto covers = [](const Slide& slide) {
    return slide.size == slide.stride && (slide.output * slide.size) - slide.padding >= slide.input;
  };
  if (!covers(pooling.height) || !covers(pooling.width)) clear_image(pooling, dx);
  if (overlaps(pooling.height) || overlaps(pooling.width)) {
    spread([](const Real* sum, Index count, Vec part) { return load(sum, count) + part; });
  } else {
    spread([](const Real* /*sum*/, Index /*count*/, Vec part) { return part; });
  }
}

void average_pool(const Pooling& pooling, const void* x, void* y) {
  for_each_window(pooling, [=](const auto& window, Index output, Index count) {
    Vec total{};
    window.for_each_pixel([&](Index at) { total += load(reals(x) + at, count); });
    store(reals(y) + output, total / static_cast<Real>(window.divisor), count);
  });
}

void average_pool_gradient(const Pooling& pooling, const void* dy, void* dx) {
  clear_image(pooling, dx);
  for_each_window(pooling, [=](const auto& window, Index output, Index count) {
    const Vec part = load(reals(dy) + output, count) / static_cast<Real>(window.divisor);
    window.for_each_pixel(
        [&](Index at) { store(reals(dx) + at, load(reals(dx) + at, count) + part, count); });
  });
}

}  // namespace troupe::kernels::real
