#pragma once

#include <span>

#include <troupe/device.hpp>
#include <troupe/tensor.hpp>

namespace troupe::detail {

class Ledger;
struct Origin;

/// Writable access to tensors, for code that knows nobody else can see them. A `ledger` is charged
/// for the tensor, unless it is null. A GPU's ledger gives a tensor in that GPU's memory, which
/// only its back end can read, which cannot be adopted, and which is never handed to a user.
struct TensorAccess {
  /// The elements are undefined, and aligned to a cache line.
  static Tensor allocate(const TensorType& type) { return Tensor(type); }
  static Tensor allocate(const TensorType& type, Ledger* ledger, const Origin& origin);
  static Tensor copy_of(const TensorType& type, const void* elements, Ledger* ledger,
                        const Origin& origin);
  /// Moves an exclusive tensor to `ledger`. It leaves any other alone, and returns false.
  static bool adopt(const Tensor& tensor, Ledger* ledger, const Origin& origin);
  /// `tensor` if it can be adopted, and else a copy.
  static Tensor take(Tensor tensor, Ledger* ledger, const Origin& origin);

  static void* data(const Tensor& tensor) { return tensor.data(); }
  /// Whether this is the only handle to its elements, so that they may be overwritten.
  static bool is_exclusive(const Tensor& tensor) noexcept;
  /// The one that is charged for the elements, or null.
  static Ledger* ledger(const Tensor& tensor) noexcept;
  static Device device(const Tensor& tensor) noexcept;

 private:
  static Tensor allocate_on_device(const TensorType& type, Ledger& ledger, const Origin& origin);
};

/// The only element, whatever its type, for a log or a statistic. A large i64 is rounded.
double as_number(const Tensor& value);
/// The same, exactly.
Scalar as_scalar(const Tensor& value);
/// The bytes of the only element, followed by zeros: how attributes and device kernels hold one.
std::int64_t element_bits(const Tensor& value);
Tensor from_element_bits(DType dtype, std::int64_t bits);
/// Null tensors count as empty.
std::int64_t total_bytes(std::span<const Tensor> tensors);

}  // namespace troupe::detail
