#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <troupe/memory_scope.hpp>

#include "arrays.hpp"
#include "bindings.hpp"
#include "gil.hpp"

namespace troupe::python {

void bind_memory(nb::module_& module) {
  nb::class_<LiveTensor>(module, "LiveTensor", "One allocation that a memory scope counts.")
      .def_prop_ro(
          "dtype", [](const LiveTensor& self) { return numpy_name(self.type.dtype); },
          R"(The type of its elements, as "float32".)")
      .def_prop_ro(
          "shape",
          [](const LiveTensor& self) -> nb::typed<nb::tuple, int, nb::ellipsis> {
            nb::list lengths;
            for (const std::int64_t length : self.type.shape.dims()) lengths.append(length);
            return nb::tuple(lengths);
          },
          "The length of each axis.")
      .def_ro("bytes", &LiveTensor::bytes, "Its size.")
      .def_ro("origin", &LiveTensor::origin, "What made it, or what it is for.")
      .def_ro("scope", &LiveTensor::scope, "The path of the scope or actor that holds it.")
      .def("__repr__", [](const LiveTensor& self) {
        return fmt::format("<{}, {} bytes, {}, in {}>", to_string(self.type), self.bytes,
                           self.origin, self.scope);
      });
  nb::class_<MemoryScope>(module, "MemoryScope")
      .def(
          "nest",
          [](const MemoryScope& self, std::string name, std::optional<std::int64_t> max_bytes) {
            return self.nest({std::move(name), max_bytes});
          },
          nb::arg("name"), nb::arg("max_bytes").none())
      .def_prop_ro("path", &MemoryScope::path)
      .def_prop_ro("live_bytes", &MemoryScope::live_bytes)
      .def_prop_ro("peak_bytes", &MemoryScope::peak_bytes)
      .def("tensors", &MemoryScope::tensors, nb::call_guard<WithoutGil>())
      .def("trim", &MemoryScope::trim, nb::call_guard<WithoutGil>());
}

}  // namespace troupe::python
