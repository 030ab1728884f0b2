#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <map>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include <troupe/error.hpp>
#include <troupe/shape.hpp>

namespace troupe {
namespace detail {
struct TensorData;
void require_dtype(const TensorType& type, DType wanted);
void require_size(const Shape& shape, std::size_t count);
}  // namespace detail

/// An integer or a floating-point number, kept exactly until it gets an element type.
class Scalar {
 public:
  Scalar() = default;
  template <std::convertible_to<double> T>
    requires(!std::integral<T>)
  Scalar(const T& number) : number_(static_cast<double>(number)) {}
  template <std::integral T>
  Scalar(T number) : number_(static_cast<std::int64_t>(number)) {
    if constexpr (std::numeric_limits<T>::digits == 64) {
      if (number > 0 && std::get<std::int64_t>(number_) < 0) number_ = std::uint64_t{number};
    }
  }

  /// For `std::visit`. An integer is unsigned only if it is past the range of i64.
  const std::variant<std::int64_t, double, std::uint64_t>& number() const noexcept {
    return number_;
  }

 private:
  std::variant<std::int64_t, double, std::uint64_t> number_;
};

/// An immutable array in row-major order. Copies share the elements, and may be used from any
/// thread. A default-constructed tensor is null: it converts to `false`, and reading it throws.
class Tensor {
 public:
  Tensor() = default;
  Tensor(const Tensor& other) noexcept;
  Tensor(Tensor&& other) noexcept : data_(std::exchange(other.data_, nullptr)) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(data_, other.data_);
    return *this;
  }
  ~Tensor() {
    if (data_ != nullptr) release();
  }

  /// A tensor whose every element is `value`. For an integer type, `value` is rounded toward zero
  /// and clamped to the type's range.
  static Tensor full(const TensorType& type, Scalar value);

  /// Calls `fill(std::span<T>)`, which must write every element.
  template <Element T, class Fill>
  static Tensor generate(const Shape& shape, Fill fill) {
    Tensor result({dtype_of<T>, shape});
    fill(std::span(static_cast<T*>(result.data()), static_cast<std::size_t>(shape.size())));
    return result;
  }

  /// A tensor over your own memory, with no copy. troupe never writes to the elements, and keeps
  /// `owner` alive for as long as it may read them. They must not change during that time, and must
  /// be aligned for their type.
  static Tensor borrow(const TensorType& type, const void* elements,
                       std::shared_ptr<const void> owner);

  explicit operator bool() const noexcept { return data_ != nullptr; }
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  /// The number of elements.
  std::int64_t size() const { return shape().size(); }

  /// The elements, valid while a copy of this tensor lives. Throws unless `T` is their type.
  template <Element T>
  std::span<const T> values() const {
    detail::require_dtype(type(), dtype_of<T>);
    return {static_cast<const T*>(data()), static_cast<std::size_t>(size())};
  }

  /// The only element. Throws if there are more or fewer.
  template <Element T>
  T item() const {
    detail::require_size(shape(), 1);
    return values<T>()[0];
  }

  /// The elements' memory, valid while a copy of this tensor lives.
  std::span<const std::byte> bytes() const;

  /// The same elements, shared, in a shape of the same size.
  Tensor reshape(const Shape& shape) const;
  /// The elements in another type, as the op `cast` gives them. They are converted on this thread.
  Tensor cast(DType to) const;
  /// Positions `[begin, end)` of the first axis. The result shares its elements with this tensor,
  /// and keeps the whole of this tensor's memory alive.
  Tensor rows(std::int64_t begin, std::int64_t end) const;

  // For troupe's own code, and no part of the API: no public header defines `TensorData`.
  /// Takes over one of the references that `data` counts.
  explicit Tensor(detail::TensorData& data) noexcept : data_(&data) {}
  detail::TensorData* impl() const noexcept { return data_; }

 private:
  explicit Tensor(const TensorType& type);
  Tensor(const Tensor& owner, const Shape& shape, std::int64_t first_element);
  void* data() const;
  void release() noexcept;

  detail::TensorData* data_ = nullptr;
};

/// A copy of `values`, which must fill `shape` exactly.
template <std::ranges::sized_range Values>
  requires Element<std::ranges::range_value_t<Values>>
Tensor tensor(const Values& values, const Shape& shape) {
  detail::require_size(shape, std::ranges::size(values));
  return Tensor::generate<std::ranges::range_value_t<Values>>(
      shape, [&](auto out) { std::ranges::copy(values, out.begin()); });
}

template <Element T>
Tensor tensor(std::initializer_list<T> values, const Shape& shape) {
  return tensor(std::span(values.begin(), values.size()), shape);
}

/// A tensor of rank 1.
template <Element T>
Tensor tensor(std::initializer_list<T> values) {
  return tensor(values, {static_cast<std::int64_t>(values.size())});
}

/// A tensor of rank 0. Its type is that of `value`: `scalar(1)` is i32, and `scalar(1.0)` is f64.
template <Element T>
Tensor scalar(T value) {
  return tensor({value}, {});
}

/// Tensors by name, such as a model's inputs or a snapshot of variables.
using NamedTensors = std::map<std::string, Tensor, std::less<>>;

}  // namespace troupe
