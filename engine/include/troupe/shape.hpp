#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include <troupe/dtype.hpp>

namespace troupe {

/// A dimension that is left open until run time. It prints as `?`.
inline constexpr std::int64_t any_dim = -1;

/// The dimensions of a tensor, outermost first. The empty shape is a scalar's.
class Shape {
 public:
  static constexpr int max_rank = 8;

  Shape() = default;
  /// Throws for more than `max_rank` dimensions, a negative one other than `any_dim`, or more
  /// than 2^56 elements.
  explicit Shape(std::span<const std::int64_t> dims);
  Shape(std::initializer_list<std::int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}

  /// The number of dimensions.
  int rank() const noexcept { return rank_; }
  std::span<const std::int64_t> dims() const noexcept {
    return {dims_.data(), static_cast<std::size_t>(rank_)};
  }
  /// A negative `axis` counts from the end. Throws if there is no such axis.
  std::int64_t operator[](int axis) const;
  /// The number of elements, or `any_dim` if a dimension is open.
  std::int64_t size() const noexcept { return size_; }
  /// Whether no dimension is open.
  bool is_known() const noexcept { return size_ != any_dim; }
  /// Whether some tensor could have both shapes.
  bool is_compatible(const Shape& other) const noexcept;

  friend bool operator==(const Shape& a, const Shape& b) noexcept {
    // A run compares several shapes, and a call of `memcmp` would take longer than this loop.
    for (int axis = 0; axis < a.rank_; ++axis) {
      if (a.dims_[axis] != b.dims_[axis]) return false;
    }
    return a.rank_ == b.rank_;
  }

 private:
  std::array<std::int64_t, max_rank> dims_{};
  std::int64_t size_ = 1;
  int rank_ = 0;
};

/// An element type and a shape, as in `{f32, {any_dim, 3}}`.
struct TensorType {
  DType dtype = f32;
  Shape shape{};

  /// The size of all the elements. The shape must be known.
  std::int64_t bytes() const noexcept { return shape.size() * size_of(dtype); }
  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// As `[?, 3]`.
std::string to_string(const Shape& shape);
/// As `f32[?, 3]`.
std::string to_string(const TensorType& type);

}  // namespace troupe
