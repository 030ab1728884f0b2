#include "actors/jobs/rl/drawings.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <vector>

namespace troupe::detail {
namespace {

/// A white picture, drawn on in a task's own units, with the origin in the middle and y upwards.
class Canvas {
 public:
  using Point = std::complex<double>;
  using Color = std::array<std::uint8_t, 3>;
  static constexpr Color dark{50, 55, 65}, grey{170, 175, 180}, blue{50, 120, 200},
      orange{235, 140, 50};

  Canvas(int height, int width, double pixels_per_unit)
      : height_(height),
        width_(width),
        scale_(pixels_per_unit),
        pixels_(std::size_t{3} * height * width, 255) {}

  /// Paints all that is within `radius` of the line between two points, with a smooth edge.
  void line(Point from, Point to, double radius, Color color) {
    const Point a = to_pixels(from);
    const Point b = to_pixels(to);
    const double reach = (radius * scale_) + 0.5;
    const auto [top, bottom] = covered(a.imag(), b.imag(), reach, height_);
    const auto [left, right] = covered(a.real(), b.real(), reach, width_);
    for (int y = top; y < bottom; ++y) {
      for (int x = left; x < right; ++x) {
        const Point offset = Point(x + 0.5, y + 0.5) - a;
        const double along = a == b ? 0 : std::clamp((offset / (b - a)).real(), 0.0, 1.0);
        const double share = std::clamp(reach - std::abs(offset - (along * (b - a))), 0.0, 1.0);
        for (int channel = 0; channel < 3; ++channel) {
          std::uint8_t& level = pixels_[(((y * width_) + x) * 3) + channel];
          level = static_cast<std::uint8_t>(std::lround(std::lerp(level, color[channel], share)));
        }
      }
    }
  }

  /// Draws a rod on a pivot, at `angle` anticlockwise from straight up, and gives its far end.
  Point rod(Point pivot, double angle, double radius, Color color) {
    const Point end = pivot + Point(-std::sin(angle), std::cos(angle));
    line(pivot, end, radius, color);
    line(pivot, pivot, radius / 2, dark);
    return end;
  }

  Tensor picture() const { return tensor(pixels_, {height_, width_, 3}); }

 private:
  Point to_pixels(Point point) const {
    return (std::conj(point) * scale_) + (Point(width_, height_) / 2.0);
  }

  static std::pair<int, int> covered(double a, double b, double reach, int size) {
    return {static_cast<int>(std::clamp<double>(std::min(a, b) - reach, 0, size)),
            static_cast<int>(std::clamp<double>(std::max(a, b) + reach + 1, 0, size))};
  }

  int height_;
  int width_;
  double scale_;
  std::vector<std::uint8_t> pixels_;
};

}  // namespace

Tensor draw(const CartPole& task) {
  Canvas canvas(240, 600, 110);
  const Canvas::Point cart(task.state[0], -0.5);
  canvas.line({-2.4, cart.imag()}, {2.4, cart.imag()}, 0.01, Canvas::grey);
  canvas.line(cart - 0.15, cart + 0.15, 0.12, Canvas::blue);
  canvas.rod(cart, -task.state[2], 0.04, Canvas::orange);
  return canvas.picture();
}

Tensor draw(const Pendulum& task) {
  Canvas canvas(320, 320, 130);
  canvas.rod({}, task.state[0], 0.08, Canvas::orange);
  return canvas.picture();
}

Tensor draw(const Acrobot& task) {
  Canvas canvas(400, 400, 90);
  canvas.line({-2.2, 1}, {2.2, 1}, 0.01, Canvas::grey);  // The height that the tip must reach.
  const double shoulder = task.state[0] + std::numbers::pi;
  const Canvas::Point elbow = canvas.rod({}, shoulder, 0.09, Canvas::blue);
  canvas.rod(elbow, shoulder + task.state[1], 0.09, Canvas::orange);
  return canvas.picture();
}

}  // namespace troupe::detail
