#include "bindings.hpp"

NB_MODULE(_native, module) {
  using namespace troupe::python;
  // A daemon thread keeps its objects past the end of the interpreter, and that is no fault.
  nb::set_leak_warnings(false);
  bind_errors(module);
  bind_arrays(module);
  bind_call(module);
  bind_memory(module);
  bind_runtime(module);
  bind_predictor(module);
  bind_batcher(module);
  bind_generator(module);
  bind_summary(module);
  bind_rl(module);
}
