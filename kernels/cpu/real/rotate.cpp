#include "kernels/cpu/real/real.hpp"

namespace troupe::kernels::real {

void rotate(const void* x, const void* cos, const void* sin, void* y, Index length) {
  const Index half = length / 2;
  for_each_vector(half, [=](Index at, Index count) {
    const auto first = [=](const void* row) { return load(reals(row) + at, count); };
    const auto second = [=](const void* row) { return load(reals(row) + half + at, count); };
    const Vec a = first(x);
    const Vec b = second(x);
    store(reals(y) + at, (a * first(cos)) - (b * first(sin)), count);
    store(reals(y) + half + at, (b * second(cos)) + (a * second(sin)), count);
  });
}

}  // namespace troupe::kernels::real
