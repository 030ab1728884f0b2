// example-self-play
//
// An agent learns noughts and crosses by playing against itself. To the agent, its opponent is a
// part of the environment, which runs the same network with the weights of a few updates ago. An
// action mask keeps both players off the squares that are taken.
#include <iostream>
#include <random>

#include <troupe/rl.hpp>

using namespace troupe;

using Board = std::array<float, 9>;  // 1 for the player whose turn it is, and -1 for the other.
using Opponent = std::function<Task<std::int64_t>(Tensor observation, std::int64_t draw)>;

rl::ObservationParts board_parts() {
  return rl::ObservationParts({{"board", {f32, {9}}}, {"action_mask", {boolean, {9}}}});
}

bool has_line(const Board& board) {
  constexpr std::array<std::pair<int, int>, 8> starts_and_strides{
      {{0, 1}, {3, 1}, {6, 1}, {0, 3}, {1, 3}, {2, 3}, {0, 4}, {2, 2}}};
  return std::ranges::any_of(starts_and_strides, [&](const auto& line) {
    const auto [start, stride] = line;
    return board.at(start) + board.at(start + stride) + board.at(start + (2 * stride)) == 3;
  });
}

class Game : public rl::Environment {
 public:
  /// With no opponent, the other player moves at random.
  static rl::EnvironmentSpec spec(const Opponent& opponent) {
    return {.name = "noughts and crosses",
            .observation = board_parts().type(),
            .observation_parts = board_parts(),
            .actions = rl::Discrete{9},
            .make = [opponent](const Worker&) { return std::make_unique<Game>(opponent); }};
  }
  explicit Game(Opponent opponent) : opponent_(std::move(opponent)) {}

  Task<Tensor> reset(std::optional<std::uint64_t> seed) override {
    if (seed) random_.seed(*seed);
    board_ = {};
    if (random_() % 2 == 0) play(co_await opponents_move());
    co_return observe();
  }

  Task<rl::Step> step(Tensor action) override {
    if (play(action.item<std::int64_t>())) co_return rl::Step{observe(), 1, true};
    if (is_full()) co_return rl::Step{observe(), 0, true};
    const bool has_lost = play(co_await opponents_move());
    co_return rl::Step{observe(), has_lost ? -1.0 : 0.0, has_lost || is_full()};
  }

 private:
  /// Takes a square, and turns the board round for the other player. Returns whether the move wins.
  bool play(std::int64_t square) {
    board_.at(square) = 1;
    const bool wins = has_line(board_);
    for (float& mark : board_) mark = -mark;
    return wins;
  }

  bool is_full() const { return std::ranges::count(board_, 0) == 0; }

  Tensor observe() const {
    std::array<bool, 9> is_free{};
    std::ranges::transform(board_, is_free.begin(), [](float mark) { return mark == 0; });
    return parts_.pack({{"board", tensor(board_, {9})}, {"action_mask", tensor(is_free, {9})}});
  }

  // Some moves are always random, so that the agent meets positions that it would not choose.
  Task<std::int64_t> opponents_move() {
    if (opponent_ && random_() % 5 != 0)
      co_return co_await opponent_(observe(), static_cast<std::int64_t>(random_() / 2));
    while (true) {
      const auto square = static_cast<std::int64_t>(random_() % 9);
      if (board_.at(square) == 0) co_return square;
    }
  }

  Opponent opponent_;
  rl::ObservationParts parts_ = board_parts();
  std::mt19937_64 random_;
  Board board_{};
};

int main() {
  const Runtime runtime;
  const Graph graph;
  const rl::EnvironmentSpec against_chance = Game::spec(nullptr);
  const rl::Model model = rl::mlp(graph, against_chance);
  const std::vector<Variable> weights = graph.variables();

  // The opponent has a session of its own, and so its own values of the same variables.
  const Session earlier(runtime, graph);
  const Value draw = graph.input("draw", i64, {});
  const Value move = model.policy.sample({1, draw});
  const Opponent earlier_self = [&](Tensor observation, std::int64_t number) -> Task<std::int64_t> {
    const Feeds feeds{{model.observations, observation.reshape({1, observation.size()})},
                      {draw, scalar(number)}};
    const Tensor chosen = co_await earlier.async_run(feeds, move);
    co_return chosen.item<std::int64_t>();
  };

  constexpr std::int64_t steps = 500'000;
  std::optional<rl::Agent> agent;
  const auto refresh_opponent = [&](const rl::AgentStatus& status) -> Task<> {
    if (status.version % 5 != 0) co_return;
    const NamedTensors now = co_await agent->session().variables().async_snapshot(weights);
    co_await earlier.variables().async_restore(weights, now);
  };
  agent.emplace(runtime, graph, model, Game::spec(earlier_self),
                rl::AgentOptions{.algorithm = rl::Ppo{.epochs = 4, .minibatch = 128},
                                 .rate_schedule = optim::linear_decay(3e-3, 0, steps),
                                 .entropy_weight = 0.2,  // Or it settles on a few openings.
                                 .workers = 2,
                                 .environments = 8,
                                 .rollout_steps = 64,
                                 .max_steps = steps,
                                 .after_update = refresh_opponent});
  agent->run();

  const std::vector<double> results =
      rl::evaluate(runtime, agent->session(), model, against_chance, {.episodes = 1000}).returns;
  const auto wins = std::ranges::count(results, 1);
  const auto losses = std::ranges::count(results, -1);
  std::cout << "in 1000 games against random moves: " << wins << " won, " << losses << " lost\n";
  return wins > 800 && losses < 50 ? 0 : 1;
}
