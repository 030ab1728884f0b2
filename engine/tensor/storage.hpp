#pragma once

#include <span>

#include <troupe/device.hpp>
#include <troupe/tensor.hpp>

namespace troupe::detail {

class Ledger;
struct Origin;

// The memory behind tensors, for troupe's own code. Where a function takes a `ledger`, the tensor
// is charged to that ledger, or to none if it is null. A GPU's ledger gives a tensor in that GPU's
// memory. Only the GPU's back end can read such a tensor, so it must never reach a user or
// `try_charge`.

/// A new tensor whose elements are undefined, and aligned to a cache line.
Tensor allocate_tensor(const TensorType& type);
Tensor allocate_tensor(const TensorType& type, Ledger* ledger, const Origin& origin);
/// A new tensor that holds a copy of `elements`.
Tensor copy_to_tensor(const TensorType& type, const void* elements, Ledger* ledger,
                      const Origin& origin);

/// The address of the elements. Tensors are immutable to users, so write through it only while
/// nobody else can read the tensor: before sharing a new one, or when it `is_exclusive`.
void* mutable_data(const Tensor& tensor) noexcept;
/// Whether `tensor` is the only handle to its elements, so that they may be overwritten.
bool is_exclusive(const Tensor& tensor) noexcept;

/// Gives an exclusive tensor another type, for which the memory that it was allocated with must be
/// large enough. Its elements are then undefined.
void reuse_as(const Tensor& tensor, const TensorType& type, Origin origin);

/// Moves the charge for an exclusive tensor to `ledger`. For any other tensor it does nothing, and
/// returns false.
bool try_charge(const Tensor& tensor, Ledger* ledger, const Origin& origin);
/// `tensor` if `try_charge` succeeds, and otherwise a copy that is charged to `ledger`.
Tensor charge_or_copy(Tensor tensor, Ledger* ledger, const Origin& origin);
/// The ledger that is charged for the elements, or null.
Ledger* charged_ledger(const Tensor& tensor) noexcept;
/// The device whose memory holds the elements.
Device device_of(const Tensor& tensor) noexcept;

/// The only element of `value`, as a double, for a log or a statistic. A large i64 is rounded.
double as_number(const Tensor& value);
/// The only element of `value`, with no rounding.
Scalar as_scalar(const Tensor& value);
/// The bytes of the only element of `value`, padded with zeros. Attributes and GPU kernels hold an
/// element of any type in this form.
std::int64_t element_bits(const Tensor& value);
/// The same for the element that `Tensor::full` would make of `value`.
std::int64_t element_bits(DType dtype, Scalar value);
Tensor from_element_bits(DType dtype, std::int64_t bits);
/// The size of all of `tensors`. A null tensor counts as empty.
std::int64_t total_bytes(std::span<const Tensor> tensors);

}  // namespace troupe::detail
