#include <nanobind/stl/string_view.h>

#include <troupe/runtime.hpp>

#include "bindings.hpp"
#include "gil.hpp"

namespace troupe::python {

void bind_runtime(nb::module_& module) {
  module.def("version", &version);
  nb::class_<Runtime>(module, "Runtime")
      .def(
          "__init__", [](Runtime* self, int threads) { new (self) Runtime({.threads = threads}); },
          nb::arg("threads"))
      .def_prop_ro("threads", &Runtime::threads)
      .def("stop", &Runtime::stop, nb::call_guard<WithoutGil>());
}

}  // namespace troupe::python
