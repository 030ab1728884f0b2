#include "arrays.hpp"

#include <dlpack/dlpack.h>
#include <fmt/format.h>

#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <string_view>

#include <troupe/dlpack.hpp>
#include <troupe/unshare.hpp>

#include "gil.hpp"

namespace troupe::python {
namespace {

using Kind = DTypeTraits::Kind;

// Copying fewer bytes than this is quicker than passing the GIL to another thread and back.
constexpr std::int64_t brief_copy_bytes = 1 << 20;

/// A Python object whose elements a tensor has borrowed, through `buffer` or through `capsule`.
struct Loan {
  Py_buffer buffer{};
  PyObject* capsule = nullptr;
  DLManagedTensor managed{.dl_tensor = {.device = {kDLCPU, 0}}};
  Loan* next = nullptr;
};

// The loans that troupe has finished with. A lock could be left locked in a forked child.
std::atomic<Loan*> ended_loans = nullptr;

struct EndLoan {
  void operator()(Loan* loan) const noexcept {
    loan->next = ended_loans.load();
    while (!ended_loans.compare_exchange_weak(loan->next, loan)) {
    }
  }
};
using LoanPtr = std::unique_ptr<Loan, EndLoan>;

/// What `to_numpy` needs of NumPy. The references are never released.
struct Numpy {
  nb::handle ndarray;
  std::array<nb::handle, dtype_table.size()> dtypes;
} numpy;

/// The `base` of an array that `to_numpy` has made.
struct Elements {
  Tensor tensor;
  std::span<std::byte> bytes;
};

int get_elements_buffer(PyObject* self, Py_buffer* view, int flags) {
  const std::span<std::byte> bytes = nb::inst_ptr<Elements>(self)->bytes;
  return PyBuffer_FillInfo(view, self, bytes.data(), std::ssize(bytes), 0, flags);
}

/// The type for a format of Python's `struct` module, if it is in this machine's byte order.
std::optional<DType> dtype_of_buffer(const Py_buffer& buffer) {
  static_assert(std::endian::native == std::endian::little);
  std::string_view format = buffer.format != nullptr ? buffer.format : "B";
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  if (format.size() != 1) return {};
  for (const auto& [letters, kind] : {std::pair<std::string_view, Kind>{"fde", Kind::floating},
                                      {"lqibhn", Kind::signed_integer},
                                      {"BHILQN", Kind::unsigned_integer},
                                      {"?", Kind::logical}}) {
    if (letters.find(format[0]) == std::string_view::npos) continue;
    for (const DTypeTraits& row : dtype_table) {
      if (row.kind == kind && row.bytes == buffer.itemsize && row.dtype != bf16) return row.dtype;
    }
  }
  return {};
}

/// Null if the buffer protocol does not give the elements of `value` as a tensor needs them.
Tensor borrow_buffer(nb::handle value, std::optional<DType> read_as = {}) {
  if (PyObject_CheckBuffer(value.ptr()) == 0) return {};
  LoanPtr loan(new Loan);
  Py_buffer& buffer = loan->buffer;
  if (PyObject_GetBuffer(value.ptr(), &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return {};
  }
  const std::optional<DType> dtype = read_as ? read_as : dtype_of_buffer(buffer);
  if (!dtype || (buffer.len > 0 && std::bit_cast<std::uintptr_t>(buffer.buf) % size_of(*dtype) > 0))
    return {};
  const TensorType type{*dtype, Shape(std::span(buffer.shape, buffer.ndim))};
  return Tensor::borrow(type, buffer.buf, std::move(loan));
}

/// The capsule is not marked as used, so releasing it calls its producer's deleter, with the GIL.
Tensor borrow_capsule(nb::object capsule) {
  const auto* theirs =
      static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (theirs == nullptr) nb::raise_python_error();
  LoanPtr loan(new Loan{.capsule = capsule.release().ptr()});
  loan->managed = {theirs->dl_tensor, loan.get(),
                   [](DLManagedTensor* self) { EndLoan()(static_cast<Loan*>(self->manager_ctx)); }};
  DLDevice& device = loan->managed.dl_tensor.device;
  if (device.device_type == kDLCUDAHost) device.device_type = kDLCPU;
  try {
    const WithoutGil released;  // Elements that are out of order are copied.
    Tensor tensor = from_dlpack(&loan->managed);
    std::ignore = loan.release();
    return tensor;
  } catch (const Error& error) {
    if (error.code() != Errc::unsupported) throw;
    throw nb::type_error(error.message().c_str());
  }
}

/// `troupe._arrays.normalize(value, preferred)`
nb::tuple normalized(nb::handle value, std::optional<DType> preferred) {
  PyObject* result = nullptr;
  halting_at_exit([&] {
    PyObject* module = PyImport_ImportModule("troupe._arrays");
    if (module == nullptr) return;
    result = PyObject_CallMethod(module, "normalize", "Oz", value.ptr(),
                                 preferred ? numpy_name(*preferred) : nullptr);
    Py_DECREF(module);
  });
  if (result == nullptr) nb::raise_python_error();
  return nb::steal<nb::tuple>(result);
}

std::span<std::byte> unshare_without_gil(Tensor& tensor) {
  if (tensor.type().bytes() < brief_copy_bytes || is_unshared(tensor)) return unshare(tensor);
  const WithoutGil released;
  return unshare(tensor);
}

void import_numpy() {
  PyObject* imported = nullptr;
  halting_at_exit([&] { imported = PyImport_ImportModule("numpy"); });
  if (imported == nullptr) nb::raise_python_error();
  const nb::object module = nb::steal(imported);
  for (std::size_t i = 0; i < dtype_table.size(); ++i) {
    const DType dtype = dtype_table[i].dtype;
    if (dtype != bf16) numpy.dtypes[i] = module.attr("dtype")(numpy_name(dtype)).release();
  }
  numpy.ndarray = nb::getattr(module, "ndarray").release();
}

}  // namespace

const char* numpy_name(DType dtype) {
  static const auto& names = *new auto([] {
    std::array<std::string, dtype_table.size()> all;
    std::ranges::transform(dtype_table, all.begin(), [](const DTypeTraits& row) -> std::string {
      if (row.dtype == boolean) return "bool";
      const char* kind = is_unsigned(row.dtype) ? "uint" : "int";
      if (is_floating(row.dtype)) kind = row.dtype == bf16 ? "bfloat" : "float";
      return fmt::format("{}{}", kind, 8 * row.bytes);
    });
    return all;
  }());
  return names[static_cast<std::size_t>(dtype)].c_str();
}

void release_borrowed_arrays() {
  if (ended_loans.load(std::memory_order_relaxed) == nullptr) return;
  for (Loan* next = ended_loans.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<Loan> loan(std::exchange(next, next->next));
    halting_at_exit([&] {
      PyBuffer_Release(&loan->buffer);
      Py_XDECREF(loan->capsule);
    });
  }
}

Tensor to_tensor(nb::handle value, std::optional<DType> preferred) {
  release_borrowed_arrays();
  if (Tensor tensor = borrow_buffer(value)) return tensor;
  const nb::tuple pair = normalized(value, preferred);
  const nb::object source = pair[0];
  if (PyCapsule_CheckExact(source.ptr())) return borrow_capsule(source);
  Tensor tensor =
      borrow_buffer(source, nb::cast<bool>(pair[1]) ? std::optional(bf16) : std::nullopt);
  if (!tensor) throw nb::type_error("troupe has no such element type");
  return tensor;
}

Tensor copy_to_tensor(nb::handle value, std::optional<DType> preferred) {
  Tensor tensor = to_tensor(value, preferred);
  unshare_without_gil(tensor);
  release_borrowed_arrays();
  return tensor;
}

NumpyArray to_numpy(Tensor tensor) {
  if (!numpy.ndarray) import_numpy();
  if (tensor.dtype() == bf16) {
    const WithoutGil released;
    tensor = tensor.cast(f32);
  }
  const std::span<std::byte> bytes = unshare_without_gil(tensor);
  const std::span<const std::int64_t> dims = tensor.shape().dims();
  const nb::object shape = nb::steal(PyTuple_New(std::ssize(dims)));
  if (!shape) nb::raise_python_error();
  for (Py_ssize_t axis = 0; axis < std::ssize(dims); ++axis)
    PyTuple_SetItem(shape.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  const nb::handle dtype = numpy.dtypes[static_cast<std::size_t>(tensor.dtype())];
  return nb::steal<NumpyArray>(
      numpy.ndarray(shape, dtype, Elements{std::move(tensor), bytes}).release());
}

void bind_arrays(nb::module_& module) {
  static const auto slots = std::to_array<PyType_Slot>(
      {{Py_bf_getbuffer, reinterpret_cast<void*>(get_elements_buffer)}, {0, nullptr}});
  nb::class_<Elements>(module, "_Elements", "The memory of an array that troupe has given.",
                       nb::type_slots(slots.data()));
}

}  // namespace troupe::python
