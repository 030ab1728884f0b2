// example-replay SEED
//
// Trains with four asynchronous workers and injected crashes, on the test kit's stage. The last
// line of output is a hash of every message and of the weights. One seed always gives one hash.
#include "replay.hpp"

#include <charconv>
#include <iostream>

int main(int argc, char** argv) {
  const std::string_view text = argc == 2 ? argv[1] : "";
  std::uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), seed);
  if (error != std::errc() || end != text.end()) {
    std::cerr << "usage: example-replay SEED, where SEED is a whole number from 0\n";
    return 2;
  }
  const ReplayedTraining run = train_on_a_stage(seed);
  std::cout << run.messages << " messages, " << run.restarts << " restarts, loss " << run.loss
            << '\n'
            << run.digest() << '\n';
}
