#pragma once

#include <troupe/dtype.hpp>

#include "kernels/core/index.hpp"

namespace troupe::kernels {

/// The discrete Fourier transform of one length, in time proportional to `length * log(length)`.
/// It computes in f64, whatever the type of the signals.
///
/// A length whose prime factors are small takes a pass of Stockham's algorithm for each factor. Any
/// other becomes a convolution whose length is a power of 2, by Bluestein's algorithm.
class Fourier {
 public:
  /// Signals that are each `[length, parts]`, and whose results are each `[bins, 2]`.
  struct Signals {
    DType dtype = f32;  ///< f32 or f64.
    Index parts = 2;    ///< 1 for real numbers, and 2 for complex ones.
    Index bins = 0;     ///< How many frequencies are kept, from 0 on.
    /// Turns the other way. The result is not divided by the length.
    bool is_inverse = false;
  };

  /// `length` is from 1 to 2^40.
  explicit Fourier(Index length);

  /// In f64 elements.
  Index table_size() const;
  Index scratch_bytes() const;
  /// Rough nanoseconds for one signal.
  double cost() const;

  void fill_tables(double* tables, void* scratch) const;
  void transform(const Signals& signals, const double* tables, const void* x, void* y, Range which,
                 void* scratch) const;

 private:
  Index length_;
  Index inner_length_;  // That of Stockham's passes.
};

}  // namespace troupe::kernels
