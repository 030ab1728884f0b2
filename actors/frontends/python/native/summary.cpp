#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <troupe/runtime.hpp>
#include <troupe/summary_writer.hpp>

#include "arrays.hpp"
#include "bindings.hpp"
#include "call.hpp"

namespace troupe::python {
namespace {

/// The quick way to log a plain number. It keeps the GIL, which would take longer to hand over. It
/// returns false for anything unusual, and the caller then checks the arguments and waits.
bool try_scalar(const SummaryWriter& writer, nb::handle tag, nb::handle value, nb::handle step) {
  std::string_view name;
  std::int64_t position = 0;
  if (!PyFloat_Check(value.ptr()) || !nb::try_cast(tag, name, false) ||
      (!step.is_none() && !nb::try_cast(step, position, false)))
    return false;
  return writer.try_scalar(name, PyFloat_AsDouble(value.ptr()), position);
}

}  // namespace

void bind_summary(nb::module_& module) {
  using Self = const SummaryWriter&;
  using Step = std::int64_t;
  using Text = std::string_view;
  module.def("as_numpy", [](nb::handle value) { return to_numpy(to_tensor(value)); });
  nb::class_<SummaryWriter>(module, "SummaryWriter")
      // The names are bytes, because a file's name need not be UTF-8.
      .def("__init__",
           [](SummaryWriter* self, const Runtime& runtime, const nb::bytes& directory,
              const nb::bytes& suffix) {
             new (self) SummaryWriter(runtime, std::string(directory.c_str(), directory.size()),
                                      {.file_suffix = {suffix.c_str(), suffix.size()}});
           })
      .def("run", &SummaryWriter::run)
      .def("at",
           [](Self self, double time) { return self.at(EventTime(EventTime::duration(time))); })
      .def("try_scalar", &try_scalar, nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def("scalar",
           [](Self self, Text tag, double value, Step step) {
             return make_call(self.async_scalar(tag, value, step, use_request));
           })
      .def("tensor_scalar",
           [](Self self, Text tag, double value, bool is_double, Step step) {
             const Tensor number = Tensor::full({is_double ? f64 : f32, {}}, value);
             return make_call(self.async_tensor_scalar(tag, number, step, use_request));
           })
      .def("histogram",
           [](Self self, Text tag, double min, double max, double count, double sum,
              double sum_of_squares, std::vector<double> limits, std::vector<double> counts,
              Step step) {
             return make_call(self.async_binned_histogram(
                 tag, {min, max, count, sum, sum_of_squares, std::move(limits), std::move(counts)},
                 step, use_request));
           })
      .def("image",
           [](Self self, Text tag, nb::handle pixels, Step step) {
             return make_call(self.async_image(tag, to_tensor(pixels), step, use_request));
           })
      .def("text",
           [](Self self, Text tag, Text text, bool is_verbatim, Step step) {
             return make_call(is_verbatim ? self.async_text(tag, text, step, use_request)
                                          : self.async_markdown(tag, text, step, use_request));
           })
      .def("trial",
           [](Self self, Hyperparameters values, std::vector<std::string> metric_tags,
              std::map<std::string, std::vector<Hyperparameter>> domains) {
             return make_call(self.async_trial(
                 {std::move(values), std::move(metric_tags), std::move(domains), true},
                 use_request));
           })
      .def("mark_start",
           [](Self self, Step step) { return make_call(self.async_mark_start(step, use_request)); })
      .def("flush", [](Self self) { return make_call(self.async_flush(use_request)); });
}

}  // namespace troupe::python
