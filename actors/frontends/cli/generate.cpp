#include <fmt/core.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include <troupe/generator.hpp>
#include <troupe/npy.hpp>
#include <troupe/supervisor.hpp>

#include "run_model.hpp"
#include "setup.hpp"

namespace troupe::cli {
namespace {

struct Generated {
  std::vector<std::vector<std::int64_t>> sequences;
  double prompt_rate = 0;
  double rate = 0;
};

std::vector<std::int64_t> prompt_in(const NamedTensors& inputs) {
  const std::string name = DecoderNames().tokens;
  const auto found = inputs.find(name);
  if (found == inputs.end() || inputs.size() > 1)
    throw UsageError(fmt::format("--generate takes one array, as --input {}=PROMPT.npy", name));
  const Tensor& ids = found->second;
  const Shape& shape = ids.shape();
  if (is_floating(ids.dtype()) || !(shape.rank() == 1 || (shape.rank() == 2 && shape[0] == 1)))
    throw UsageError(fmt::format("the prompt is {}, and not i64[1, n]", to_string(ids.type())));
  const Tensor wide = ids.cast(i64);
  return {wide.values<std::int64_t>().begin(), wide.values<std::int64_t>().end()};
}

/// Times the prompts until every sequence has its first token, and then the tokens that are left.
Task<> read_streams(Worker self, const Generator& generator, std::vector<TokenStream> streams,
                    std::chrono::steady_clock::time_point start, Generated& generated) {
  const auto seconds_since_start = [&] {
    const auto now = self.now();
    return std::chrono::duration<double>(now - std::exchange(start, now)).count();
  };
  std::int64_t before = 0;
  for (bool is_first = true, has_more = true; has_more; is_first = false) {
    has_more = false;
    for (std::size_t i = 0; i < streams.size(); ++i) {
      const std::optional<std::int64_t> token = co_await streams[i].async_next();
      if (token) generated.sequences[i].push_back(*token);
      has_more = has_more || token;
    }
    if (!is_first) continue;
    generated.prompt_rate = 1 / seconds_since_start();
    before = generator.stats().generated_tokens;
  }
  generated.rate =
      static_cast<double>(generator.stats().generated_tokens - before) / seconds_since_start();
}

Generated generate_all(const Runtime& runtime, const Generator& generator,
                       const std::vector<std::int64_t>& prompt, const SamplingOptions& sampling,
                       std::int64_t count) {
  Generated generated;
  generated.sequences.resize(count);
  const auto start = runtime.now();
  std::vector<TokenStream> streams;
  while (std::ssize(streams) < count) streams.push_back(generator.generate(prompt, sampling));
  const Supervisor team(runtime);
  team.start(
      "reader",
      [&](const Worker& self) { return read_streams(self, generator, streams, start, generated); },
      {.restart = Restart::temporary});
  team.join();
  generated.prompt_rate *= static_cast<double>(count * std::ssize(prompt));
  return generated;
}

}  // namespace

int generate_tokens(const RunOptions& options, const Runtime& runtime, const Predictor& model,
                    const NamedTensors& inputs) {
  const std::vector<std::int64_t> prompt = prompt_in(inputs);
  std::vector<double> prompt_rates;
  std::vector<double> rates;
  Generated last;
  // All sequences run at once. Each stays close behind its reader, so that the first ones do not
  // generate much while the others' prompts are being timed.
  const Generator generator = errors_as_usage([&] {
    return Generator(runtime, model,
                     {.max_length = read_decoder_config(options.model).max_length,
                      .max_cache_bytes = std::numeric_limits<std::int64_t>::max(),
                      .max_unread = 2});
  });
  if (!generator.obstacle().empty())
    std::cerr << printable("each step computes one token: " + generator.obstacle()) << '\n';
  errors_as_usage([&] {
    generator.generate({0}, {.max_tokens = 1}).next();  // The first step compiles the plan.
    while (std::ssize(rates) < options.repeat) {
      last = generate_all(runtime, generator, prompt,
                          {.max_tokens = options.new_tokens, .stop = options.stop_tokens},
                          options.sequences);
      prompt_rates.push_back(last.prompt_rate);
      rates.push_back(last.rate);
    }
  });

  // A sequence that has stopped early is padded with its stop token.
  const auto fill = [&](std::span<std::int64_t> all) {
    for (const std::vector<std::int64_t>& one : last.sequences) {
      std::fill_n(all.begin(), options.new_tokens, one.back());
      std::ranges::copy(one, all.begin());
      all = all.subspan(options.new_tokens);
    }
  };
  const Tensor tokens =
      Tensor::generate<std::int64_t>({options.sequences, options.new_tokens}, fill);
  const std::filesystem::path path = options.output_directory / "tokens.npy";
  write_npy(path, tokens);
  if (options.json) {
    nlohmann::ordered_json file = json_of(tokens.type());
    file["file"] = path.string();
    print_json({{"prompt_tokens_per_second", median_of(prompt_rates)},
                {"tokens_per_second", median_of(rates)},
                {"sequences", options.sequences},
                {"new_tokens", last.sequences[0].size()},
                {"repeat", options.repeat},
                {"threads", runtime.threads()},
                {"device", to_string(options.device)},
                {"outputs", {{"tokens", file}}}});
  } else {
    print_result(fmt::format("tokens: {} in {}\n{:.0f} tokens/s for the prompt, and then {:.0f}",
                             to_string(tokens.type()), printable(path.string()),
                             median_of(prompt_rates), median_of(rates)));
  }
  return done;
}

}  // namespace troupe::cli
