// example-characters lstm|transformer [STEPS]
//
// Trains a model to predict the next character of a sentence, on the licences that Debian installs.
// Every batch has its own length, and one plan serves them all. tests/bench/characters.py is the
// same program in PyTorch.
#include <algorithm>
#include <charconv>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <set>

#include <troupe/troupe.hpp>

using namespace troupe;

constexpr std::int64_t alphabet = 128;  // ASCII.
constexpr std::int64_t longest = 128;
constexpr std::int64_t batch_size = 32;

/// The distinct sentences of the files in `folder`, from the shortest to the longest. A sentence
/// that is too long is cut between two words.
std::vector<std::string> read_sentences(const std::filesystem::path& folder) {
  std::set<std::string> distinct;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::ifstream file(entry.path());
    std::string sentence;
    for (std::string word; file >> word;) {
      if (std::ssize(sentence) + std::ssize(word) >= longest)
        distinct.insert(std::exchange(sentence, {}));
      sentence += ' ' + word.substr(0, longest - 1);
      if (word.ends_with('.') && sentence.size() > 16) distinct.insert(std::exchange(sentence, {}));
    }
  }
  std::vector<std::string> sentences(distinct.begin(), distinct.end());
  std::ranges::stable_sort(sentences, {}, &std::string::size);
  return sentences;
}

/// Sentences of similar lengths, padded with zeros to the longest of them.
struct Batch {
  explicit Batch(std::span<const std::string> sentences) {
    const std::int64_t time = std::ssize(sentences.back()) - 1;
    std::vector<std::int64_t> now(batch_size * time);
    std::vector<std::int64_t> next(now.size());
    std::vector<std::int64_t> counts;
    for (std::int64_t row = 0; const std::string& sentence : sentences) {
      counts.push_back(std::ssize(sentence) - 1);
      for (std::int64_t t = 0; t < counts.back(); ++t) {
        now[(row * time) + t] = sentence[t] & (alphabet - 1);
        next[(row * time) + t] = sentence[t + 1] & (alphabet - 1);
      }
      characters += counts.back();
      ++row;
    }
    inputs = tensor(now, {batch_size, time});
    targets = tensor(next, {batch_size, time});
    lengths = tensor(counts, {batch_size});
  }

  Tensor inputs, targets, lengths;
  std::int64_t characters = 0;
};

Value lstm_logits(const Graph& graph, const Value& inputs, const Value& lengths) {
  constexpr std::int64_t features = 64;
  constexpr std::int64_t units = 256;
  const Value x = nn::Embedding(graph.scope("characters"), alphabet, features)(inputs);
  const Value states =
      nn::Lstm(graph.scope("lstm"), features, units)(x, {.lengths = lengths}).output;
  return nn::Dense(graph.scope("head"), units, alphabet)(states);
}

/// Padding comes last, so causal attention needs no further mask.
Value transformer_logits(const Graph& graph, const Value& inputs) {
  constexpr std::int64_t features = 128;
  const Value positions = cumsum(full_like(inputs, 1), 1) - 1;
  const Initializer small = init::normal(0, 0.1);
  Value x = nn::Embedding(graph.scope("characters"), alphabet, features, small)(inputs) +
            nn::Embedding(graph.scope("positions"), longest, features, small)(positions);
  for (const char* name : {"first", "second"}) {
    const Graph block = graph.scope(name);
    const nn::Attention attend(block.scope("attention"), features, {.heads = 4, .causal = true});
    x = x + attend(nn::RmsNorm(block.scope("attention_norm"), features)(x));
    const nn::Dense up(block.scope("up"), features, 4 * features);
    const nn::Dense down(block.scope("down"), 4 * features, features);
    x = x + down(gelu(up(nn::RmsNorm(block.scope("dense_norm"), features)(x))));
  }
  return nn::Dense(graph.scope("head"), features,
                   alphabet)(nn::RmsNorm(graph.scope("norm"), features)(x));
}

int main(int argc, char** argv) {
  const std::string_view model = argc > 1 ? argv[1] : "";
  const std::string_view steps_text = argc > 2 ? argv[2] : "300";
  int steps = 0;
  const auto parsed = std::from_chars(steps_text.begin(), steps_text.end(), steps);
  if (argc > 3 || (model != "lstm" && model != "transformer") || parsed.ptr != steps_text.end() ||
      steps < 1) {
    std::cerr << "usage: example-characters lstm|transformer [STEPS], where STEPS is from 1\n";
    return 2;
  }
  const std::vector<std::string> sentences = read_sentences("/usr/share/common-licenses");
  std::vector<Batch> training;
  std::vector<Batch> held_out;
  for (std::int64_t i = 0; i < std::ssize(sentences) / batch_size; ++i) {
    (i % 10 == 5 ? held_out : training)
        .emplace_back(std::span(sentences).subspan(i * batch_size, batch_size));
  }

  const Graph graph({.seed = 1});
  const Value inputs = graph.input("inputs", i64, {any_dim, any_dim});
  const Value targets = graph.input("targets", i64, {any_dim, any_dim});
  const Value lengths = graph.input("lengths", i64, {any_dim});
  const Value logits =
      model == "lstm" ? lstm_logits(graph, inputs, lengths) : transformer_logits(graph, inputs);
  const Value losses = where(equal(targets, 0), 0, cross_entropy(logits, targets, Reduction::none));
  const Value loss = sum(losses) / cast(sum(lengths), f32);
  const optim::Optimizer adam(graph.scope("adam"), graph.trainable_variables(),
                              optim::Adam{.rate = 3e-3});
  const Value update = adam.minimize(loss);

  Runtime runtime;
  const Session session(runtime, graph);
  const auto feeds = [&](const Batch& batch) {
    return Feeds{{inputs, batch.inputs}, {targets, batch.targets}, {lengths, batch.lengths}};
  };
  const auto held_out_loss = [&] {
    double total = 0;
    for (const Batch& batch : held_out) total += session.run(feeds(batch), loss).item<float>();
    return total / static_cast<double>(held_out.size());
  };

  const double first_loss = held_out_loss();
  std::minstd_rand random;
  double characters = 0;
  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < steps; ++step) {
    const Batch& batch = training[random() % training.size()];
    session.run(feeds(batch), update);
    characters += static_cast<double>(batch.characters);
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const double last_loss = held_out_loss();
  std::cout.precision(3);
  std::cout << "held-out loss " << first_loss << " to " << last_loss << " in " << steps
            << " steps, at " << static_cast<int>(characters / seconds.count())
            << " characters a second\n";
  return last_loss < 0.75 * first_loss ? 0 : 1;
}
