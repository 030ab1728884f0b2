#pragma once

#include <optional>

#include <troupe/tensor.hpp>

#include "bindings.hpp"

// Converts between tensors and Python's arrays. Every function needs the GIL, but a tensor that
// one returns may be dropped on any thread.
namespace troupe::python {

/// A NumPy array, as stubs show it.
class NumpyArray : public nb::object {
  NB_OBJECT_DEFAULT(NumpyArray, nb::object, "numpy.typing.NDArray[typing.Any]",
                    PyObject_CheckBuffer)
};

/// The elements of a NumPy array, of anything with DLPack or the buffer protocol, of nested lists
/// or of a number. They are borrowed if they are aligned and in row-major order, so they must not
/// change while troupe holds the tensor. Lists and Python's numbers get the type `preferred`, if
/// they fit it. Raises `TypeError` or `ValueError`.
Tensor to_tensor(nb::handle value, std::optional<DType> preferred = {});
/// The same, for a tensor that troupe keeps after the call: it never borrows.
Tensor copy_to_tensor(nb::handle value, std::optional<DType> preferred = {});

/// A writable array. It takes over the elements if nothing else shares them, so move the tensor in.
/// NumPy has no bf16, which becomes float32.
NumpyArray to_numpy(Tensor tensor);

/// NumPy's name for the type, such as "float32", or else "bfloat16".
const char* numpy_name(DType dtype);

/// Lets go of the Python objects whose elements troupe has finished with. troupe's threads cannot
/// do that themselves, since they never take the GIL.
void release_borrowed_arrays();

}  // namespace troupe::python
