#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include <limits>

#include <troupe/batcher.hpp>

#include "keywords.hpp"
#include "predictor.hpp"

namespace troupe::python {
namespace {

using BatcherHandle = Handle<Supervised<Batcher>>;

BatcherOptions batcher_options(const Keywords& keywords) {
  // Every caller in Python blocks or awaits, so the limits would otherwise apply to none.
  constexpr std::int64_t no_limit = std::numeric_limits<std::int64_t>::max();
  BatcherOptions options{.max_waiting = no_limit, .max_waiting_bytes = no_limit, .shed_load = true};
  read_keyword(keywords, "batch_axis", options.batch_axis);
  read_keyword(keywords, "max_batch", options.max_batch);
  read_keyword(keywords, "max_delay", options.max_delay);
  read_keyword(keywords, "max_in_flight", options.max_in_flight);
  read_keyword(keywords, "max_waiting", options.max_waiting);
  read_keyword(keywords, "max_waiting_bytes", options.max_waiting_bytes);
  read_keyword(keywords, "name", options.name);
  read_keyword(keywords, "padding_axis", options.padding.axis);
  read_keyword(keywords, "max_padding_share", options.padding.max_share);
  std::map<std::string, std::variant<std::int64_t, double>> fills;
  read_keyword(keywords, "padding", fills);
  for (const auto& [name, fill] : fills)
    options.padding.fill[name] = std::visit([](auto number) { return Scalar(number); }, fill);
  return options;
}

/// The fields of `troupe.LatencyHistogram`.
nb::tuple fields_of(const LatencyHistogram& histogram) {
  const auto seconds = [](std::chrono::nanoseconds time) {
    return time == std::chrono::nanoseconds::max() ? std::numeric_limits<double>::infinity()
                                                   : std::chrono::duration<double>(time).count();
  };
  nb::list buckets;
  for (const auto& [limit, count] : histogram.buckets)
    buckets.append(nb::make_tuple(seconds(limit), count));
  return nb::make_tuple(nb::tuple(buckets), histogram.count, seconds(histogram.total));
}

}  // namespace

void bind_batcher(nb::module_& module) {
  bind_handle<Supervised<Batcher>>(module, "Batcher")
      .def_static(
          "start",
          [](const Runtime& runtime, const PredictorHandle& predictor, const Keywords& keywords) {
            const BatcherOptions options = batcher_options(keywords);
            // NOLINTNEXTLINE(*-unnecessary-copy-*): another thread may close it.
            const Predictor model = predictor.get();
            const WithoutGil released;
            try {
              return BatcherHandle("batcher", {runtime, model, options});
            } catch (const Error& error) {
              // A padded input that the model lacks is no missing file.
              if (error.code() != Errc::not_found) throw;
              throw Error(Errc::invalid_argument, error.message());
            }
          })
      .def("run",
           [](const BatcherHandle& self, const Keywords& inputs, const Keywords& keywords) {
             auto timeout = std::chrono::nanoseconds::max();
             read_keyword(keywords, "timeout", timeout);
             const Batcher batcher = self.get()->within(timeout);
             Predictor model = batcher.predictor();
             if (!model) throw Error(Errc::closed, "the batcher has stopped");
             Request<NamedTensors> run = batcher.async_run(to_inputs(model, inputs), use_request);
             return make_run_call(std::move(model), std::move(run));
           })
      .def("swap",
           [](const BatcherHandle& self, const PredictorHandle& next, bool force) {
             return make_call(self.get()->async_swap(next.get(), {.force = force}, use_request));
           })
      .def("copy_estimates_from",
           [](const BatcherHandle& self, const BatcherHandle& other) {
             self.get()->copy_estimates_from(*other.get());
           })
      .def("stop",
           [](const BatcherHandle& self) { return make_call(self.get()->async_stop(use_request)); })
      .def("batch_axes",
           [](const BatcherHandle& self) {
             const BatchAxes axes = self.get()->batch_axes();
             return std::tuple(axes.inputs, axes.outputs, axes.obstacle);
           })
      .def("stats", [](const BatcherHandle& self) -> Fields {
        const BatcherStats now = self.get()->stats();
        return nb::make_tuple(now.version, now.refused, now.waiting, now.running, now.succeeded,
                              now.failed, now.expired, now.cancelled, now.batches, now.batched_rows,
                              fields_of(now.wait_time), fields_of(now.run_time),
                              fields_of(now.latency));
      });
}

}  // namespace troupe::python
