#include "kernels/cpu/fourier.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

namespace troupe::kernels {
namespace {

// A pass takes time in proportion to its radix. Above this one, Bluestein's algorithm is faster.
constexpr Index largest_radix = 61;

/// `std::complex` checks each product for infinities, which keeps loops from being vectorised.
struct Complex {
  double real;
  double imaginary;

  Complex conjugate() const { return {real, -imaginary}; }
  Complex times_minus_i() const { return {imaginary, -real}; }

  friend Complex operator+(Complex a, Complex b) {
    return {a.real + b.real, a.imaginary + b.imaginary};
  }
  friend Complex operator-(Complex a, Complex b) {
    return {a.real - b.real, a.imaginary - b.imaginary};
  }
  friend Complex operator*(Complex a, double b) { return {a.real * b, a.imaginary * b}; }
  friend Complex operator*(Complex a, Complex b) {
    return {(a.real * b.real) - (a.imaginary * b.imaginary),
            (a.real * b.imaginary) + (a.imaginary * b.real)};
  }
};

/// `exp(-2 pi i * k / n)`.
Complex root_of_unity(Index k, Index n) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n);
  return {std::cos(angle), std::sin(angle)};
}

/// The radix of the next pass, or 0 if every factor of `length` is too large.
Index radix_for(Index length) {
  if (length % 4 == 0) return 4;
  for (Index radix = 2; radix <= largest_radix; ++radix) {
    if (length % radix == 0) return radix;
  }
  return 0;
}

bool has_only_small_factors(Index length) {
  while (length > 1 && radix_for(length) > 0) length /= radix_for(length);
  return length == 1;
}

/// One of Stockham's passes. It splits each of `stride` interleaved signals into `radix` signals
/// of length `rest`.
struct Pass {
  Index radix;
  Index rest;
  Index stride;
  const Complex* roots;  ///< All those of the whole length, `radix * rest * stride`.

  /// `Radix` is `radix`, or 0 for an odd radix that is not known when this is compiled.
  template <Index Radix>
  void run(const Complex* __restrict x, Complex* __restrict y) const {
    const Index count = Radix > 0 ? Radix : radix;
    const Index gap = rest * stride;
    using Values = std::array<Complex, (Radix > 0 ? Radix : largest_radix)>;
    Values own_roots;
    Values twiddles;
    for (Index j = 0; j < count; ++j) own_roots[j] = roots[j * gap];
    for (Index place = 0; place < rest; ++place) {
      for (Index j = 0; j < count; ++j) twiddles[j] = roots[j * place * stride];
      for (Index signal = 0; signal < stride; ++signal) {
        const Complex* in = x + (place * stride) + signal;
        Complex* out = y + (place * count * stride) + signal;
        const auto put = [&](Index j, Complex value) { out[j * stride] = value * twiddles[j]; };
        if constexpr (Radix == 2) {
          *out = in[0] + in[gap];
          put(1, in[0] - in[gap]);
        } else if constexpr (Radix == 4) {
          const Complex even = in[0] + in[2 * gap];
          const Complex odd = in[gap] + in[3 * gap];
          const Complex along = in[0] - in[2 * gap];
          const Complex across = (in[gap] - in[3 * gap]).times_minus_i();
          *out = even + odd;
          put(1, along + across);
          put(2, even - odd);
          put(3, along - across);
        } else {
          // Results `j` and `count - j` have the same cosines, and opposite sines.
          *out = in[0];
          for (Index k = 1; k < count; ++k) *out = *out + in[k * gap];
          for (Index j = 1; 2 * j < count; ++j) {
            Complex cosines = in[0];
            Complex sines{};
            for (Index k = 1, turn = j; 2 * k < count; ++k) {
              const Complex mirrored = in[(count - k) * gap];
              cosines = cosines + ((in[k * gap] + mirrored) * own_roots[turn].real);
              sines = sines + ((in[k * gap] - mirrored) * own_roots[turn].imaginary);
              turn += turn + j < count ? j : j - count;
            }
            put(j, cosines - sines.times_minus_i());
            put(count - j, cosines + sines.times_minus_i());
          }
        }
      }
    }
  }
};

/// Two arrays that the passes write in turn. `now` is the one that was written last.
struct Buffers {
  Buffers(void* scratch, Index length) : now(static_cast<Complex*>(scratch)), other(now + length) {}

  Complex* now;
  Complex* other;
};

void run_passes(Index length, const Complex* roots, Buffers& data) {
  for (Index stride = 1; stride < length; std::swap(data.now, data.other)) {
    const Index radix = radix_for(length / stride);
    const Pass pass{radix, length / stride / radix, stride, roots};
    switch (radix) {
      case 2: pass.run<2>(data.now, data.other); break;
      case 3: pass.run<3>(data.now, data.other); break;
      case 4: pass.run<4>(data.now, data.other); break;
      case 5: pass.run<5>(data.now, data.other); break;
      default: pass.run<0>(data.now, data.other);
    }
    stride *= radix;
  }
}

/// Bluestein's tables are the roots of `inner_length`, then the spectrum of the filter, which is
/// as long, and then the chirp.
void convolve_with_chirp(Index length, Index inner_length, const Complex* roots, Buffers& data) {
  const Complex* spectrum = roots + inner_length;
  const Complex* chirp = spectrum + inner_length;
  for (Index i = 0; i < length; ++i) data.now[i] = data.now[i] * chirp[i];
  std::fill(data.now + length, data.now + inner_length, Complex{});
  run_passes(inner_length, roots, data);
  // An inverse transform is a forward one between two conjugations.
  for (Index i = 0; i < inner_length; ++i) data.now[i] = (data.now[i] * spectrum[i]).conjugate();
  run_passes(inner_length, roots, data);
  for (Index i = 0; i < length; ++i) data.now[i] = data.now[i].conjugate() * chirp[i];
}

}  // namespace

Fourier::Fourier(Index length)
    : length_(length),
      inner_length_(has_only_small_factors(length)
                        ? length
                        : static_cast<Index>(std::bit_ceil<std::uint64_t>((2 * length) - 1))) {}

Index Fourier::table_size() const {
  return 2 * (inner_length_ == length_ ? length_ : (2 * inner_length_) + length_);
}

Index Fourier::scratch_bytes() const { return 2 * inner_length_ * Index{sizeof(Complex)}; }

double Fourier::cost() const {
  const auto length = static_cast<double>(inner_length_);
  return 20 + ((inner_length_ == length_ ? 1 : 2) * length * (1 + std::log2(length)));
}

void Fourier::fill_tables(double* tables, void* scratch) const {
  auto* const roots = reinterpret_cast<Complex*>(tables);
  for (Index k = 0; k < inner_length_; ++k) roots[k] = root_of_unity(k, inner_length_);
  if (inner_length_ == length_) return;
  Complex* const chirp = roots + (2 * inner_length_);
  Buffers filter(scratch, inner_length_);
  std::fill_n(filter.now, inner_length_, Complex{});
  for (Index k = 0, square = 0; k < length_; ++k) {
    chirp[k] = root_of_unity(square, 2 * length_);
    filter.now[k] = chirp[k].conjugate() * (1 / static_cast<double>(inner_length_));
    filter.now[(inner_length_ - k) % inner_length_] = filter.now[k];
    square = (square + (2 * k) + 1) % (2 * length_);
  }
  run_passes(inner_length_, roots, filter);
  std::copy_n(filter.now, inner_length_, roots + inner_length_);
}

void Fourier::transform(const Signals& signals, const double* tables, const void* x, void* y,
                        Range which, void* scratch) const {
  const auto* const roots = reinterpret_cast<const Complex*>(tables);
  const double sign = signals.is_inverse ? -1 : 1;
  const auto transform_one = [&]<class T>(const T* in, T* out) {
    Buffers data(scratch, inner_length_);
    for (Index i = 0; i < length_; ++i)
      data.now[i] =
          signals.parts == 1 ? Complex{in[i], 0} : Complex{in[2 * i], sign * in[(2 * i) + 1]};
    if (inner_length_ == length_) {
      run_passes(length_, roots, data);
    } else {
      convolve_with_chirp(length_, inner_length_, roots, data);
    }
    for (Index i = 0; i < signals.bins; ++i) {
      out[2 * i] = static_cast<T>(data.now[i].real);
      out[(2 * i) + 1] = static_cast<T>(sign * data.now[i].imaginary);
    }
  };
  for (Index signal = which.begin; signal < which.end; ++signal) {
    const Index from = signal * length_ * signals.parts;
    const Index to = signal * signals.bins * 2;
    if (signals.dtype == f32) {
      transform_one(static_cast<const float*>(x) + from, static_cast<float*>(y) + to);
    } else {
      transform_one(static_cast<const double*>(x) + from, static_cast<double*>(y) + to);
    }
  }
}

}  // namespace troupe::kernels
