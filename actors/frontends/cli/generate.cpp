#include <fmt/core.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include <troupe/generator.hpp>
#include <troupe/memory_budget.hpp>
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
  const bool is_one_row = shape.rank() == 1 || (shape.rank() == 2 && shape[0] == 1);
  if (is_floating(ids.dtype()) || !is_one_row)
    throw UsageError(fmt::format("the prompt is {}, and not i64[1, n]", to_string(ids.type())));
  const Tensor wide = ids.cast(i64);
  return {wide.values<std::int64_t>().begin(), wide.values<std::int64_t>().end()};
}

/// Times the prompts until every sequence has its first token, and then the tokens that are left.
/// Each sequence has a reader of its own, since some may have to wait for the others' memory.
Generated generate_all(const Runtime& runtime, const Generator& generator,
                       const std::vector<std::int64_t>& prompt, const SamplingOptions& sampling,
                       std::int64_t count) {
  Generated generated;
  generated.sequences.resize(count);
  std::atomic<std::int64_t> unstarted = count;
  std::int64_t generated_before = 0;
  const auto start = runtime.now();
  auto prompts_end = start;
  const auto read = [&](Worker self, TokenStream stream,
                        std::vector<std::int64_t>& tokens) -> Task<> {
    while (const std::optional<std::int64_t> token = co_await stream.async_next()) {
      tokens.push_back(*token);
      if (tokens.size() > 1 || --unstarted > 0) continue;
      prompts_end = self.now();
      generated_before = generator.stats().generated_tokens;
    }
  };
  std::vector<TokenStream> streams;
  while (std::ssize(streams) < count) streams.push_back(generator.generate(prompt, sampling));
  const Supervisor team(runtime);
  for (std::int64_t i = 0; i < count; ++i) {
    team.start(
        std::to_string(i),
        [&, i](const Worker& self) { return read(self, streams[i], generated.sequences[i]); },
        {.restart = Restart::temporary});
  }
  team.join();
  const auto rate = [](std::int64_t tokens, std::chrono::duration<double> time) {
    return static_cast<double>(tokens) / time.count();
  };
  generated.prompt_rate = rate(count * std::ssize(prompt), prompts_end - start);
  generated.rate =
      rate(generator.stats().generated_tokens - generated_before, runtime.now() - prompts_end);
  return generated;
}

}  // namespace

int generate_tokens(const RunOptions& options, const Runtime& runtime, const Predictor& model,
                    const NamedTensors& inputs) {
  const std::vector<std::int64_t> prompt = prompt_in(inputs);
  std::vector<double> prompt_rates;
  std::vector<double> rates;
  Generated last;
  // A sequence stays close behind its reader, which is where it is timed.
  const Generator generator = errors_as_usage([&] {
    return Generator(runtime, model,
                     {.max_length = read_decoder_config(options.model).max_length,
                      .max_cache_bytes = memory_budget().bytes / 2,
                      .max_waiting = options.sequences,
                      .max_unread = 2});
  });
  if (!generator.obstacle().empty())
    std::cerr << printable("sequences take turns, and their caches are copied: " +
                           generator.obstacle())
              << '\n';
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
    print_result(
        fmt::format("tokens: {} in {}\n{:.0f} tokens/s for the prompt, and then {:.0f} tokens/s",
                    to_string(tokens.type()), printable(path.string()), median_of(prompt_rates),
                    median_of(rates)));
  }
  return done;
}

}  // namespace troupe::cli
