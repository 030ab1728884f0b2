#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <troupe/generator.hpp>

#include "keywords.hpp"
#include "predictor.hpp"

namespace troupe::python {
namespace {

using GeneratorHandle = Handle<Supervised<Generator>>;
using StreamHandle = Handle<TokenStream>;

GeneratorOptions generator_options(const MemoryScope& memory, const Keywords& keywords) {
  GeneratorOptions options{.memory = memory};
  read_keyword(keywords, "max_length", options.max_length);
  read_keyword(keywords, "max_cache_bytes", options.max_cache_bytes);
  read_keyword(keywords, "max_step_tokens", options.max_step_tokens);
  read_keyword(keywords, "max_waiting", options.max_waiting);
  read_keyword(keywords, "max_unread", options.max_unread);
  read_keyword(keywords, "name", options.name);
  read_keyword(keywords, "tokens", options.names.tokens);
  read_keyword(keywords, "mask", options.names.mask);
  read_keyword(keywords, "positions", options.names.positions);
  read_keyword(keywords, "logits", options.names.logits);
  read_keyword(keywords, "cache", options.names.cache);
  return options;
}

std::vector<std::int64_t> to_token_ids(std::string_view what, nb::handle value) {
  const auto refusal = [&](Errc code, std::string_view given) {
    return Error(code, fmt::format("{} must be one sequence of token ids, not {}", what, given));
  };
  if (nb::isinstance<nb::str>(value) || nb::isinstance<nb::bytes>(value))
    throw refusal(Errc::type_mismatch, "text. Encode it with the model's tokenizer");
  const Tensor given = to_tensor(value, i64);
  if (!is_integer(given.dtype())) throw refusal(Errc::type_mismatch, numpy_name(given.dtype()));
  if (given.shape().rank() > 1 && given.shape()[-1] != given.size())
    throw refusal(Errc::shape_mismatch, "the shape " + to_string(given.shape()));
  const Tensor ids = given.cast(i64);
  return {ids.values<std::int64_t>().begin(), ids.values<std::int64_t>().end()};
}

}  // namespace

void bind_generator(nb::module_& module) {
  module.def("read_decoder_config", [](const nb::bytes& model) {
    const std::filesystem::path path = model.c_str();
    const WithoutGil released;
    const DecoderConfig config = read_decoder_config(path);
    return std::pair(config.max_length, config.stop);
  });

  nb::class_<StreamHandle>(module, "TokenStream")
      .def("next",
           [](const StreamHandle& self) { return make_call(self.get().async_next(use_request)); })
      .def("close", [](StreamHandle& self) {
        if (self.is_open()) self.get().cancel();
        self.release();
      });

  bind_handle<Supervised<Generator>>(module, "Generator")
      .def_static("start",
                  [](const Runtime& runtime, const MemoryScope& memory,
                     const PredictorHandle& predictor, const Keywords& keywords) {
                    const GeneratorOptions options = generator_options(memory, keywords);
                    // NOLINTNEXTLINE(*-unnecessary-copy-*): another thread may close it.
                    const Predictor model = predictor.get();
                    const WithoutGil released;
                    return GeneratorHandle("generator", {runtime, model, options});
                  })
      .def("generate",
           [](const GeneratorHandle& self, nb::handle prompt, nb::handle stop,
              const Keywords& keywords) {
             SamplingOptions options{.stop = to_token_ids("stop", stop)};
             read_keyword(keywords, "max_tokens", options.max_tokens);
             read_keyword(keywords, "temperature", options.temperature);
             read_keyword(keywords, "top_k", options.top_k);
             read_keyword(keywords, "top_p", options.top_p);
             read_keyword(keywords, "seed", options.seed);
             std::vector<std::int64_t> ids = to_token_ids("the prompt", prompt);
             release_borrowed_arrays();
             return StreamHandle("token stream",
                                 self.get()->generate(std::move(ids), std::move(options)));
           })
      .def("stop",
           [](const GeneratorHandle& self) {
             return make_call(self.get()->async_stop(use_request));
           })
      .def("facts",
           [](const GeneratorHandle& self) {
             const Generator& generator = *self.get();
             return std::tuple(generator.max_length(), generator.vocabulary_size(),
                               generator.obstacle());
           })
      .def("stats", [](const GeneratorHandle& self) -> Fields {
        const GeneratorStats now = self.get()->stats();
        return nb::make_tuple(now.refused, now.waiting, now.running, now.succeeded, now.failed,
                              now.cancelled, now.steps, now.preemptions, now.prompt_tokens,
                              now.generated_tokens, now.cache_bytes);
      });
}

}  // namespace troupe::python
