#include "predictor.hpp"

#include <fmt/ranges.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <troupe/memory_scope.hpp>

#include "device.hpp"
#include "keywords.hpp"

namespace troupe::python {
namespace {

const Port& input_named(const Predictor& model, nb::handle key) {
  std::string_view name;
  if (!nb::try_cast(key, name)) {
    throw nb::type_error(
        fmt::format("an input's name must be a str, not {}", Py_TYPE(key.ptr())->tp_name).c_str());
  }
  for (const std::vector<Port>* ports : {&model.inputs(), &model.optional_inputs()}) {
    const auto found = std::ranges::find(*ports, name, &Port::name);
    if (found != ports->end()) return *found;
  }
  std::vector<std::string> names;
  for (const Port& port : model.inputs()) names.push_back('"' + port.name + '"');
  if (names.empty()) names.emplace_back("none");
  throw Error(Errc::invalid_argument, fmt::format("the model has no input \"{}\". It has {}", name,
                                                  fmt::join(names, ", ")));
}

/// `to_tensor`, with errors that name the port.
Tensor read_input(const Port& port, nb::handle value) {
  const auto failure = [&](Errc code, std::string_view reason) {
    return Error(code, fmt::format("the input \"{}\" must be an array of {}, but {}", port.name,
                                   numpy_name(port.dtype), reason));
  };
  Tensor tensor;
  try {
    tensor = to_tensor(value, port.dtype);
  } catch (const nb::python_error& error) {
    // Any other type is an exception of the user's own, or one such as `KeyboardInterrupt`.
    const bool is_type_error = error.type().is(PyExc_TypeError);
    if (!is_type_error && !error.type().is(PyExc_ValueError)) throw;
    throw failure(is_type_error ? Errc::type_mismatch : Errc::invalid_argument,
                  nb::str(error.value()).c_str());
  } catch (const nb::builtin_exception& error) {
    throw failure(Errc::type_mismatch, error.what());
  } catch (const Error& error) {
    throw failure(error.code(), error.message());
  }
  if (tensor.dtype() == port.dtype) return tensor;
  if (tensor.dtype() == f32 && port.dtype == bf16) {  // NumPy has no bf16.
    const WithoutGil released;
    return tensor.cast(bf16);
  }
  throw failure(
      Errc::type_mismatch,
      fmt::format("is of {}. Convert it, as with .astype(\"{}\")", numpy_name(tensor.dtype()),
                  numpy_name(port.dtype == bf16 ? f32 : port.dtype)));
}

SessionOptions session_options(const MemoryScope& memory, const Keywords& keywords) {
  SessionOptions options{.memory = memory};
  std::string device = "cpu";
  read_keyword(keywords, "device", device);
  options.device = device_named(device);
  read_keyword(keywords, "max_in_flight", options.max_in_flight);
  read_keyword(keywords, "max_concurrent_ops", options.max_concurrent_ops);
  read_keyword(keywords, "threads_per_op", options.threads_per_op);
  read_keyword(keywords, "optimize", options.optimize);
  read_keyword(keywords, "name", options.name);
  return options;
}

CallOf<PredictorHandle> make_load_call(Request<Predictor> load) {
  return make_call(std::move(load),
                   [](Predictor made) { return PredictorHandle("predictor", std::move(made)); });
}

/// A length, or else the axis's name if it has one.
using Dimension = std::optional<std::variant<std::int64_t, std::string>>;
using PortFields = std::tuple<std::string, std::string, std::optional<std::vector<Dimension>>>;

std::vector<PortFields> fields_of(const std::vector<Port>& ports) {
  std::vector<PortFields> all;
  for (const Port& port : ports) {
    auto& shape = std::get<2>(all.emplace_back(port.name, numpy_name(port.dtype), std::nullopt));
    if (!port.shape) continue;
    shape.emplace(port.shape->rank());
    for (int axis = 0; axis < port.shape->rank(); ++axis) {
      if ((*port.shape)[axis] != any_dim) {
        (*shape)[axis] = (*port.shape)[axis];
      } else if (axis < std::ssize(port.axis_names) && !port.axis_names[axis].empty()) {
        (*shape)[axis] = port.axis_names[axis];
      }
    }
  }
  return all;
}

}  // namespace

NamedTensors to_inputs(const Predictor& model, const nb::dict& inputs) {
  NamedTensors tensors;
  for (const auto [key, value] : inputs) {
    const Port& port = input_named(model, key);
    // Converting it can let another thread take it out of the dict.
    tensors.emplace(port.name, read_input(port, nb::borrow(value)));
  }
  return tensors;
}

CallOf<NamedArrays> make_run_call(Predictor model, Request<NamedTensors> run) {
  return make_call(std::move(run), [model = std::move(model)](NamedTensors outputs) {
    NamedArrays arrays;
    const auto add = [&](NamedTensors::value_type& output) {
      auto& [name, tensor] = output;
      if (tensor) arrays[nb::str(name.data(), name.size())] = to_numpy(std::move(tensor));
    };
    for (const Port& port : model.outputs()) {
      if (const auto found = outputs.find(port.name); found != outputs.end()) add(*found);
    }
    // A batcher may have been given another model since the call was made.
    std::ranges::for_each(outputs, add);
    return arrays;
  });
}

void bind_predictor(nb::module_& module) {
  bind_handle<Predictor>(module, "Predictor")
      .def_static("load",
                  [](const Runtime& runtime, const MemoryScope& memory, const nb::bytes& path,
                     const Keywords& keywords) {
                    return make_load_call(Predictor::async_load(
                        runtime, path.c_str(), session_options(memory, keywords), use_request));
                  })
      .def_static(
          "parse",
          [](const Runtime& runtime, const MemoryScope& memory, nb::handle contents,
             const Keywords& keywords) {
            return make_load_call(Predictor::async_parse(
                runtime, to_tensor(contents), session_options(memory, keywords), use_request));
          })
      .def("ports",
           [](const PredictorHandle& self) {
             const Predictor& model = self.get();
             return std::tuple(fields_of(model.inputs()), fields_of(model.optional_inputs()),
                               fields_of(model.outputs()));
           })
      .def("run", [](const PredictorHandle& self, const Keywords& inputs) {
        Predictor model = self.get();
        Request<NamedTensors> run = model.async_run(to_inputs(model, inputs), use_request);
        return make_run_call(std::move(model), std::move(run));
      });
}

}  // namespace troupe::python
