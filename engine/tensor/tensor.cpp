#include <troupe/tensor.hpp>

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <new>

#include <troupe/unshare.hpp>

#include "engine/memory/ledger.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/pages.hpp"
#include "engine/tensor/pooled_tensor.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"
#include "kernels/core/scalar.hpp"
#include "kernels/cpu/convert.hpp"
#include "kernels/device/backend.hpp"

namespace troupe {
namespace detail {

/// What a `Tensor` points to. The elements usually follow it in the same allocation. Otherwise they
/// belong to `owner`, for a view of another tensor, to `lender`, for borrowed memory, or to the GPU
/// of `charge`.
struct TensorData {
  TensorType type;
  void* elements = nullptr;
  Tensor owner;
  std::atomic<std::int64_t> handles = 1;
  std::unique_ptr<Charge> charge{};
  std::optional<std::shared_ptr<const void>> lender{};
  std::atomic<bool> is_pooled = false;  ///< One of the handles is a `PooledTensor`.
};

void require_dtype(const TensorType& type, DType wanted) {
  if (type.dtype != wanted) fail(Errc::type_mismatch, "{} cannot be read as {}", type, wanted);
}

void require_size(const Shape& shape, std::size_t count) {
  if (shape.size() != static_cast<std::int64_t>(count)) {
    fail(Errc::shape_mismatch, "the shape {} does not hold exactly {} elements", shape, count);
  }
}

double as_number(const Tensor& value) {
  return visit_dtype(value.dtype(),
                     [&]<class T>(T) { return static_cast<double>(value.item<T>()); });
}

Scalar as_scalar(const Tensor& value) {
  return visit_dtype(value.dtype(), [&]<class T>(T) { return Scalar(value.item<T>()); });
}

std::int64_t element_bits(const Tensor& value) {
  require_size(value.shape(), 1);
  std::int64_t bits = 0;
  std::ranges::copy(value.bytes(), reinterpret_cast<std::byte*>(&bits));
  return bits;
}

std::int64_t element_bits(DType dtype, Scalar value) {
  std::int64_t bits = 0;
  visit_dtype(dtype, [&]<class T>(T) {
    const T element =
        std::visit([](auto number) { return kernels::saturate<T>(number); }, value.number());
    std::memcpy(&bits, &element, sizeof element);
  });
  return bits;
}

Tensor from_element_bits(DType dtype, std::int64_t bits) {
  Tensor value = allocate_tensor({dtype, {}});
  std::copy_n(reinterpret_cast<const std::byte*>(&bits), size_of(dtype),
              static_cast<std::byte*>(mutable_data(value)));
  return value;
}

std::int64_t total_bytes(std::span<const Tensor> tensors) {
  std::int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor ? tensor.type().bytes() : 0;
  return bytes;
}

namespace {

TensorData& allocate_on_host(const TensorType& type) {
  if (!type.shape.is_known()) fail(Errc::invalid_argument, "a tensor cannot be {}", type);
  constexpr std::size_t alignment = 64;
  std::size_t room = type.bytes() + alignment;
  void* block = ::operator new(sizeof(TensorData) + room, std::nothrow);
  if (block == nullptr)
    fail(Errc::out_of_memory, "no memory for {} ({} bytes)", type, type.bytes());
  void* elements = kernels::advance(block, sizeof(TensorData));
  return *new (block) TensorData{type, std::align(alignment, type.bytes(), elements, room)};
}

Tensor allocate_on_device(const TensorType& type, Ledger& ledger, const Origin& origin) {
  TensorData& data = *new (::operator new(sizeof(TensorData))) TensorData{type};
  Tensor tensor(data);
  data.charge = std::make_unique<Charge>(ledger.shared_from_this(), data.type, origin);
  if (type.bytes() == 0) return tensor;
  try {
    data.elements = ledger.backend()->allocate(type.bytes());
    if (data.elements != nullptr) return tensor;
    ledger.root().trim();  // Frees caches, which must never be the reason for a refusal.
    data.elements = ledger.backend()->allocate(type.bytes());
    if (data.elements != nullptr) return tensor;
  } catch (const std::runtime_error& error) {
    ledger.root().on_device_error();
    fail(Errc::unavailable, "{} has failed: {}", ledger.root().path(),
         std::string_view(error.what()));
  }
  data.charge.reset();
  fail(Errc::out_of_memory, "{} has no room for the {} bytes of {}. This runtime holds {} there{}",
       ledger.root().path(), type.bytes(), origin.text(), ledger.root().live_bytes(),
       ledger.root().holders());
}

}  // namespace

Tensor allocate_tensor(const TensorType& type) { return Tensor(allocate_on_host(type)); }

Tensor allocate_tensor(const TensorType& type, Ledger* ledger, const Origin& origin) {
  if (ledger != nullptr && ledger->backend() != nullptr)
    return allocate_on_device(type, *ledger, origin);
  Tensor tensor = allocate_tensor(type);  // No page is touched before the ledger accepts it.
  try_charge(tensor, ledger, origin);
  return tensor;
}

void* mutable_data(const Tensor& tensor) noexcept { return tensor.impl()->elements; }

Ledger* charged_ledger(const Tensor& tensor) noexcept {
  const TensorData& data = tensor.impl()->owner ? *tensor.impl()->owner.impl() : *tensor.impl();
  return data.charge ? &data.charge->ledger() : nullptr;
}

Device device_of(const Tensor& tensor) noexcept {
  const Ledger* charged = charged_ledger(tensor);
  return charged != nullptr ? charged->device() : Device::cpu();
}

bool try_charge(const Tensor& tensor, Ledger* ledger, const Origin& origin) {
  if (!is_exclusive(tensor)) return false;
  TensorData& data = *tensor.impl();
  data.charge.reset();
  if (ledger != nullptr)
    data.charge = std::make_unique<Charge>(ledger->shared_from_this(), data.type, origin);
  return true;
}

void reuse_as(const Tensor& tensor, const TensorType& type, Origin origin) {
  TensorData& data = *tensor.impl();
  if (data.charge) return data.charge->relabel(data.type, type, std::move(origin));
  data.type = type;
}

Tensor charge_or_copy(Tensor tensor, Ledger* ledger, const Origin& origin) {
  if (try_charge(tensor, ledger, origin)) return tensor;
  const TensorType& type = tensor.type();
  return copy_to_tensor(type, mutable_data(tensor), ledger, origin);
}

Tensor copy_to_tensor(const TensorType& type, const void* elements, Ledger* ledger,
                      const Origin& origin) {
  Tensor copy = allocate_tensor(type, ledger, origin);
  if (type.bytes() > 0) std::memcpy(mutable_data(copy), elements, type.bytes());
  return copy;
}

bool is_exclusive(const Tensor& tensor) noexcept {
  const TensorData* data = tensor.impl();
  return data != nullptr && !data->owner && !data->lender &&
         data->handles.load(std::memory_order_acquire) == 1;
}

PooledTensor::PooledTensor(Tensor made) noexcept : Tensor(std::move(made)) {
  impl()->is_pooled.store(true, std::memory_order_relaxed);
}

PooledTensor::~PooledTensor() {
  if (impl() != nullptr) impl()->is_pooled.store(false, std::memory_order_relaxed);
}

void release_pages(Tensor tensor) noexcept {
  if (tensor && tensor.impl()->owner) tensor = Tensor(tensor.impl()->owner);
  if (!is_exclusive(tensor) || !device_of(tensor).is_cpu()) return;
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  void* first = tensor.impl()->elements;
  auto bytes = static_cast<std::size_t>(tensor.impl()->type.bytes());
  if (std::align(page, page, first, bytes) != nullptr)
    ::madvise(first, bytes / page * page, MADV_DONTNEED);
}

}  // namespace detail

using detail::fail;
using detail::TensorData;

Tensor::Tensor(const TensorType& type) : Tensor(detail::allocate_on_host(type)) {}

Tensor::Tensor(const Tensor& owner, const Shape& shape, std::int64_t first_element)
    : data_(new(::operator new(sizeof(TensorData)))
                TensorData{{owner.dtype(), shape},
                           kernels::advance(owner.data(), first_element * size_of(owner.dtype())),
                           owner.data_->owner ? owner.data_->owner : owner}) {}

Tensor::Tensor(const Tensor& other) noexcept : data_(other.data_) {
  if (data_ != nullptr) data_->handles.fetch_add(1, std::memory_order_relaxed);
}

void Tensor::release() noexcept {
  // No other thread can copy the only handle, so that one needs no locked instruction.
  if (data_->handles.load(std::memory_order_acquire) == 1 ||
      data_->handles.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    if (data_->charge && data_->elements != nullptr) {
      if (auto* backend = data_->charge->ledger().backend()) backend->free(data_->elements);
    }
    data_->~TensorData();
    ::operator delete(data_);
  }
}

Tensor Tensor::borrow(const TensorType& type, const void* elements,
                      std::shared_ptr<const void> owner) {
  if (type.shape.size() <= 0) return Tensor(type);
  if (elements == nullptr || reinterpret_cast<std::uintptr_t>(elements) % size_of(type.dtype) != 0)
    fail(Errc::invalid_argument, "the elements of {} are null, or are not aligned", type);
  Tensor borrowed;
  borrowed.data_ = new (::operator new(sizeof(TensorData)))
      TensorData{.type = type, .elements = const_cast<void*>(elements), .lender = std::move(owner)};
  return borrowed;
}

Tensor Tensor::full(const TensorType& type, Scalar value) {
  return visit_dtype(type.dtype, [&]<class T>(T) {
    const T element =
        std::visit([](auto number) { return kernels::saturate<T>(number); }, value.number());
    return generate<T>(type.shape, [=](auto out) { std::ranges::fill(out, element); });
  });
}

const TensorType& Tensor::type() const {
  if (data_ == nullptr) fail(Errc::invalid_argument, "the tensor is null");
  return data_->type;
}

void* Tensor::data() const { return data_->elements; }

std::span<const std::byte> Tensor::bytes() const {
  const auto count = static_cast<std::size_t>(type().bytes());
  return {static_cast<const std::byte*>(data()), count};
}

Tensor Tensor::reshape(const Shape& shape) const {
  detail::require_size(shape, size());
  return shape == this->shape() ? *this : Tensor(*this, shape, 0);
}

Tensor Tensor::cast(DType to) const {
  if (dtype() == to) return *this;
  Tensor result({to, shape()});
  kernels::cast(dtype(), to)(data(), result.data(), size());
  return result;
}

Tensor Tensor::rows(std::int64_t begin, std::int64_t end) const {
  if (begin < 0 || begin > end || end > shape()[0]) {
    fail(Errc::invalid_argument, "{} has no rows {} to {}", type(), begin, end);
  }
  return {*this, detail::with_dim(shape(), 0, end - begin),
          begin * detail::around(shape(), 0, 1).inner};
}

bool is_unshared(const Tensor& tensor) noexcept {
  const TensorData* data = tensor.impl();
  if (data == nullptr || data->lender) return false;
  // A pool clears its mark before it drops its handle, so the mark must be read after the count.
  const std::int64_t handles = data->handles.load(std::memory_order_acquire);
  if (handles > (data->is_pooled.load(std::memory_order_relaxed) ? 2 : 1)) return false;
  return !data->owner ||
         (data->owner.impl()->type.bytes() == data->type.bytes() && is_unshared(data->owner));
}

std::span<std::byte> unshare(Tensor& tensor) {
  const std::span<const std::byte> elements = tensor.bytes();
  if (!is_unshared(tensor))
    tensor = detail::copy_to_tensor(tensor.type(), elements.data(), nullptr, {});
  return {static_cast<std::byte*>(detail::mutable_data(tensor)), elements.size()};
}

}  // namespace troupe
