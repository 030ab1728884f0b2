#pragma once

#include <Eigen/Core>
#include <memory>
#include <type_traits>
#include <utility>

#include <troupe/tensor.hpp>

// Tensors as Eigen's matrices, and back, with no copy. It is all inline, so it uses your own Eigen:
// link `Eigen3::Eigen`. No other header includes it.
namespace troupe {
namespace detail {

/// Eigen's type for the element type `T`, and the reverse.
template <class T>
using EigenScalar =
    std::conditional_t<std::same_as<T, Float16>, Eigen::half,
                       std::conditional_t<std::same_as<T, BFloat16>, Eigen::bfloat16, T>>;
template <class T>
using ElementForEigen =
    std::conditional_t<std::same_as<T, Eigen::half>, Float16,
                       std::conditional_t<std::same_as<T, Eigen::bfloat16>, BFloat16, T>>;

template <class Dense>
TensorType type_for_eigen(const Dense& dense) {
  constexpr DType dtype = dtype_of<ElementForEigen<typename Dense::Scalar>>;
  if constexpr (Dense::IsVectorAtCompileTime) {
    return {dtype, {dense.size()}};
  } else {
    return {dtype, {dense.rows(), dense.cols()}};
  }
}

}  // namespace detail

/// A matrix whose elements are in the order of a tensor's. `Eigen::MatrixXf` is column-major.
template <class T>
using RowMajorMatrix =
    Eigen::Matrix<detail::EigenScalar<T>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// A read-only `Eigen::Map` of a tensor's elements, which keeps them alive.
template <class Plain>
class EigenView : public Eigen::Map<const Plain> {
 public:
  /// Throws unless `tensor` has the element type of `Plain`, and `rows * columns` elements.
  EigenView(Tensor tensor, Eigen::Index rows, Eigen::Index columns)
      : Eigen::Map<const Plain>(elements_of(tensor, rows * columns), rows, columns),
        tensor_(std::move(tensor)) {}

 private:
  using EigenElement = typename Plain::Scalar;

  static const EigenElement* elements_of(const Tensor& tensor, Eigen::Index size) {
    detail::require_size(tensor.shape(), size);
    const void* first = tensor.values<detail::ElementForEigen<EigenElement>>().data();
    return static_cast<const EigenElement*>(first);
  }

  Tensor tensor_;
};

/// A tensor of rank 2 as a matrix. Throws for another rank, or unless `T` is its element type.
/// For f16 and bf16, the matrix is of `Eigen::half` or `Eigen::bfloat16`.
template <class T>
EigenView<RowMajorMatrix<T>> as_matrix(const Tensor& tensor) {
  if (tensor.shape().rank() != 2) {
    throw Error(Errc::shape_mismatch,
                to_string(tensor.type()) + " is not a matrix. Reshape it, or use as_vector");
  }
  return {tensor, tensor.shape()[0], tensor.shape()[1]};
}

/// All the elements of a tensor of any rank, as a column vector.
template <class T>
EigenView<Eigen::Matrix<detail::EigenScalar<T>, Eigen::Dynamic, 1>> as_vector(
    const Tensor& tensor) {
  return {tensor, tensor.size(), 1};
}

/// A tensor over the elements of a matrix, an array, a map or a block, under the rules of
/// `Tensor::borrow`. A type that is a vector gives rank 1, and any other gives rank 2.
///
/// It never copies, so it throws `Errc::invalid_argument` unless the elements are in row-major
/// order with no gaps. The `transpose()` of a column-major matrix is in that order.
template <class Dense>
  requires((Dense::Flags & Eigen::DirectAccessBit) != 0)
Tensor borrow_eigen(const Eigen::DenseBase<Dense>& elements, std::shared_ptr<const void> owner) {
  const Dense& dense = elements.derived();
  const bool is_in_order = (dense.cols() == 1 || dense.colStride() == 1) &&
                           (dense.rows() == 1 || dense.rowStride() == dense.cols());
  if (!is_in_order && dense.size() > 0) {
    throw Error(Errc::invalid_argument,
                "the matrix is column-major or has gaps, so a tensor cannot share it. Borrow the "
                "transpose of a column-major matrix, or copy it with from_eigen");
  }
  return Tensor::borrow(detail::type_for_eigen(dense), dense.data(), std::move(owner));
}

/// A tensor with the value of any matrix, array or expression, which is evaluated straight into it.
template <class Dense>
Tensor from_eigen(const Eigen::DenseBase<Dense>& dense) {
  using T = detail::ElementForEigen<typename Dense::Scalar>;
  return Tensor::generate<T>(detail::type_for_eigen(dense.derived()).shape, [&](std::span<T> out) {
    auto* first = reinterpret_cast<typename Dense::Scalar*>(out.data());
    Eigen::Map<RowMajorMatrix<T>>(first, dense.rows(), dense.cols()).noalias() =
        dense.derived().matrix();
  });
}

/// A tensor that takes over a row-major matrix or a vector that is moved into it, with no copy.
template <class Plain>
  requires(Plain::IsRowMajor != 0 || Plain::IsVectorAtCompileTime != 0)
Tensor from_eigen(Eigen::PlainObjectBase<Plain>&& plain) {
  const auto owner = std::make_shared<const Plain>(std::move(std::move(plain).derived()));
  return borrow_eigen(*owner, owner);
}

}  // namespace troupe
