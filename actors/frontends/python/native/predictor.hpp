#pragma once

#include <troupe/predictor.hpp>

#include "arrays.hpp"
#include "handle.hpp"

namespace troupe::python {

using PredictorHandle = Handle<Predictor>;
using NamedArrays = nb::typed<nb::dict, nb::str, NumpyArray>;

/// The tensors of `inputs`, whose names and element types are checked against those of `model`.
NamedTensors to_inputs(const Predictor& model, const nb::dict& inputs);
/// A call that gives the outputs of `run` as arrays, in the order of `model`'s.
CallOf<NamedArrays> make_run_call(Predictor model, Request<NamedTensors> run);

}  // namespace troupe::python
