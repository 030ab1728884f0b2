#include <troupe/dlpack.hpp>

#include <cstring>

#include "engine/tensor/dlpack_versioned.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe {
namespace {

using namespace detail;

constexpr std::uint8_t bool_code = 6;  // kDLBool, which is newer than Debian 12's header.
constexpr DLPackVersion version{1, 0};
constexpr std::uint64_t read_only_flag = 1;

DLDataType data_type_of(DType dtype) {
  std::uint8_t code = is_floating(dtype) ? kDLFloat : kDLInt;
  if (is_unsigned(dtype)) code = kDLUInt;
  if (dtype == bf16) code = kDLBfloat;
  if (dtype == boolean) code = bool_code;
  return {code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType dtype_for(DLDataType type) {
  for (const DTypeTraits& row : dtype_table) {
    const DLDataType ours = data_type_of(row.dtype);
    if (ours.code == type.code && ours.bits == type.bits && type.lanes == 1) return row.dtype;
  }
  fail(Errc::unsupported, "troupe has no DLPack type with code {}, {} bits and {} lanes", type.code,
       type.bits, type.lanes);
}

template <class Managed>
struct Export {
  Tensor tensor;
  Dims dims;
  Dims steps;
  Managed managed;
};

template <class Managed>
Managed* exported(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  auto held = std::make_unique<Export<Managed>>();
  held->tensor = tensor;
  held->dims = dims_of(shape);
  held->steps = Dims(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis)
    held->steps[axis] = around(shape, axis, axis + 1).inner;
  held->managed.dl_tensor = {tensor.size() > 0 ? mutable_data(tensor) : nullptr,
                             {kDLCPU, 0},
                             shape.rank(),
                             data_type_of(tensor.dtype()),
                             held->dims.data(),
                             held->steps.data(),
                             0};
  held->managed.manager_ctx = held.get();
  held->managed.deleter = [](Managed* self) {
    delete static_cast<Export<Managed>*>(self->manager_ctx);
  };
  return &held.release()->managed;
}

template <class Managed>
Tensor imported(Managed* managed) {
  if (managed == nullptr || managed->dl_tensor.ndim < 0)
    fail(Errc::invalid_argument, "the DLPack tensor is null, or has a negative rank");
  const DLTensor& theirs = managed->dl_tensor;
  if (theirs.device.device_type != kDLCPU)
    fail(Errc::unsupported, "the DLPack tensor is not in CPU memory");
  const TensorType type{dtype_for(theirs.dtype), Shape(std::span(theirs.shape, theirs.ndim))};
  if (!type.shape.is_known() || (theirs.data == nullptr && type.shape.size() > 0))
    fail(Errc::invalid_argument, "the DLPack tensor {} has no elements", type);

  const kernels::Strides dense = strides(type.shape);
  kernels::Strides given = dense;
  for (int axis = 0; theirs.strides != nullptr && axis < theirs.ndim; ++axis) {
    if (type.shape[axis] != 1) given[axis] = theirs.strides[axis];
  }
  const Index bytes = size_of(type.dtype);
  const void* first = kernels::advance(theirs.data, static_cast<Index>(theirs.byte_offset));
  const auto give_back = [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  };
  if (given == dense && reinterpret_cast<std::uintptr_t>(first) % bytes == 0)
    return Tensor::borrow(type, first, std::shared_ptr<Managed>(managed, give_back));

  Tensor copy = allocate_tensor(type);
  const kernels::Walk<2> walk(type.shape.dims(), {given, dense});
  walk.for_each_run({0, type.shape.size()}, [&](const auto& at, Index count) {
    for (Index i = 0; i < count; ++i) {
      std::memcpy(kernels::advance(mutable_data(copy), (at[1] + i) * bytes),
                  kernels::advance(first, (at[0] + (i * walk.step(0))) * bytes), bytes);
    }
  });
  give_back(managed);
  return copy;
}

}  // namespace

DLManagedTensor* to_dlpack(const Tensor& tensor) { return exported<DLManagedTensor>(tensor); }

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor) {
  auto* managed = exported<DLManagedTensorVersioned>(tensor);
  managed->version = version;
  managed->flags = read_only_flag;
  return managed;
}

Tensor from_dlpack(DLManagedTensor* managed) { return imported(managed); }

Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  // Another major version may have another layout, so nothing else can be read.
  if (managed != nullptr && managed->version.major != version.major) {
    fail(Errc::unsupported, "the tensor is of DLPack {}.{}, and troupe reads version 1",
         managed->version.major, managed->version.minor);
  }
  return imported(managed);
}

}  // namespace troupe
