#include <troupe/shape.hpp>

#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe {

using detail::fail;

static_assert(Shape::max_rank == kernels::max_walk_rank);

Shape::Shape(std::span<const std::int64_t> dims) : rank_(static_cast<int>(dims.size())) {
  if (dims.size() > max_rank) {
    fail(Errc::invalid_argument, "a shape has at most {} dimensions, not {}", max_rank,
         dims.size());
  }
  std::ranges::copy(dims, dims_.begin());
  // Zeros are left out of `bound`, so that the product of any subset of the dimensions is below the
  // limit too.
  constexpr std::int64_t limit = std::int64_t{1} << 56;
  std::int64_t bound = 1;
  for (const std::int64_t dim : dims) {
    if (dim < any_dim) fail(Errc::invalid_argument, "a dimension cannot be {}", dim);
    if (dim > 0 && (__builtin_mul_overflow(bound, dim, &bound) || bound > limit)) {
      fail(Errc::invalid_argument, "the shape {} has more than 2^56 elements", *this);
    }
    size_ = dim == any_dim || size_ == any_dim ? any_dim : size_ * dim;
  }
}

std::int64_t Shape::operator[](int axis) const { return dims_[detail::resolve_axis(axis, rank_)]; }

bool Shape::is_compatible(const Shape& other) const noexcept {
  return std::ranges::equal(dims(), other.dims(), detail::dims_agree);
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::int64_t dim : shape.dims()) {
    if (!text.empty()) text += ", ";
    text += dim == any_dim ? "?" : std::to_string(dim);
  }
  return fmt::format("[{}]", text);
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", type.dtype, type.shape);
}

namespace detail {

void Lengths::insert(int at, Index length) {
  if (size_ == Shape::max_rank) {
    fail(Errc::invalid_argument, "a shape has at most {} dimensions, not {}", Shape::max_rank,
         size_ + 1);
  }
  ++size_;
  std::shift_right(begin() + at, end(), 1);
  lengths_[at] = length;
}

int resolve_axis(int axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(Errc::shape_mismatch, "there is no axis {} among {} dimensions", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

Shape sub_shape(const Shape& shape, int begin, int end) {
  return Shape(shape.dims().subspan(begin, end - begin));
}

Shape with_rows(Index rows, const Shape& shape) {
  std::array<Index, Shape::max_rank + 1> dims{rows};
  std::ranges::copy(shape.dims(), dims.begin() + 1);
  return Shape(std::span(dims).first(shape.rank() + 1));
}

Shape with_dim(const Shape& shape, int axis, Index length) {
  Lengths dims(shape);
  dims[resolve_axis(axis, shape.rank())] = length;
  return Shape(dims);
}

Shape broadcast(const Shape& a, const Shape& b) {
  if (a == b) return a;
  const int rank = std::max(a.rank(), b.rank());
  Lengths dims(a.rank() == rank ? a : b);
  for (int back = 1; back <= rank; ++back) {
    const Index x = back <= a.rank() ? a[-back] : 1;
    const Index y = back <= b.rank() ? b[-back] : 1;
    if (x != 1 && y != 1 && !dims_agree(x, y)) {
      fail(Errc::shape_mismatch,
           "{} and {} do not broadcast: axis {} is {} in one and {} in the other", a, b, -back, x,
           y);
    }
    dims[rank - back] = x == 1 || (x == any_dim && y != 1) ? y : x;
  }
  return Shape(dims);
}

kernels::Around around(const Shape& shape, int begin, int end) {
  return {sub_shape(shape, 0, begin).size(), sub_shape(shape, begin, end).size(),
          sub_shape(shape, end, shape.rank()).size()};
}

kernels::Strides broadcast_strides(const Shape& shape, int rank) {
  kernels::Strides result{};
  Index stride = 1;
  for (int back = 1; back <= shape.rank(); ++back) {
    result[rank - back] = shape[-back] == 1 ? 0 : stride;
    stride *= shape[-back];
  }
  return result;
}

}  // namespace detail
}  // namespace troupe
