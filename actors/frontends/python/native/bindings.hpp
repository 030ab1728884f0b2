#pragma once

#include <nanobind/nanobind.h>

// The extension module troupe._native, which the package's Python files wrap. Two rules keep it
// safe. No thread of troupe's touches a Python object, so none waits for the GIL. And C++ calls no
// function of the user's: it hands requests to Python, which then makes the call.
namespace troupe::python {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_batcher(nb::module_& module);
void bind_call(nb::module_& module);
void bind_errors(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_predictor(nb::module_& module);
void bind_rl(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_summary(nb::module_& module);

}  // namespace troupe::python
