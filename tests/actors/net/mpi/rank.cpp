// troupe-test-rank host|serialized|guest|unjoined|fit LOGDIR [--die]: programs for the tests to
// launch.
#include <mpi.h>

#include <cmath>
#include <csignal>
#include <iostream>

#include <troupe/troupe.hpp>

namespace {

using namespace troupe;

void require(bool holds, const char* fault) {
  if (!holds) throw std::runtime_error(fault);
}

/// Starts MPI itself, and gives the even and the odd ranks a job each, twice over.
void act_as_host() {
  int level = 0;
  int rank = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  for (int round = 0; round < 2; ++round) {
    int own_message = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(&own_message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &request);
    const Runtime runtime;
    const Cluster cluster(runtime, {.communicator = MPI_Comm_c2f(half)});
    require(cluster.size() == 2 && cluster.rank() == rank / 2, "it is not the host's communicator");
    const int sum = cluster.all_reduce(scalar(rank), ReduceOp::sum).item<int>();
    MPI_Send(&sum, 1, MPI_INT, 1 - cluster.rank(), 0, half);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(own_message == (rank % 2 == 0 ? 2 : 4), "the messages have been mixed up");
  }
  require(MPI_Finalize() == MPI_SUCCESS, "MPI has ended early");
}

/// Starts MPI at a level that forbids a call while troupe's threads poll.
void act_as_serialized_host() {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
  try {
    const Runtime runtime;
    std::cout << Cluster(runtime).size() << " ranks have joined\n";
  } catch (const Error& error) {
    std::cout << std::string(error.what()) + '\n';
  }
  MPI_Finalize();
}

std::vector<sighandler_t> signal_handlers() {
  std::vector<sighandler_t> handlers;
  for (int number = 1; number < SIGSYS; ++number) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

/// Leaves MPI to troupe, in two runtimes in turn.
void act_as_guest() {
  const std::vector<sighandler_t> before = signal_handlers();
  for (int round = 0; round < 2; ++round) {
    const Runtime runtime;
    const Cluster cluster(runtime);
    const Tensor own = Tensor::full({f64, {3'000'001}}, cluster.rank() + 1);
    const Tensor sum = cluster.all_reduce(own, ReduceOp::sum);
    require(std::ranges::count(sum.values<double>(), 3) == own.size(), "the sum is wrong");
    require(signal_handlers() == before, "a signal's handler has changed");
    if (round == 0) std::cout << std::to_string(runtime.threads()) + " threads\n";
  }
}

/// 190 steps, with a checkpoint after 100. If it `dies`, its first launch loses a rank at step 130.
void fit(const std::filesystem::path& logdir, bool dies) {
  const Runtime runtime;
  const Cluster cluster(runtime);
  const Graph graph({.seed = 1});
  const Value x = graph.input("x", f32, {any_dim, 2});
  const Value loss = mse_loss(nn::Dense(graph.scope("out"), 2, 2)(x), square(x));
  const Tensor rows = Tensor::generate<float>({2000, 2}, [](std::span<float> out) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = std::sin(static_cast<float>(i));
  });
  const CheckpointDirectory saved(runtime, logdir / "checkpoints");
  const auto after_step = [&](const TrainingStatus& now) -> Task<> {
    if (!dies || now.resumed_from_step != 0 || now.step != 130 || cluster.rank() != 1) co_return;
    const LatestCheckpoint latest = co_await saved.async_load_latest();  // It follows the save.
    require(latest.checkpoint.has_value(), "there is no checkpoint");
    std::ignore = std::raise(SIGKILL);
  };
  const TrainingStatus status =
      Training(
          runtime, graph, {{x}, loss}, Pipeline::rows({rows}).shuffle(2000).batch(10),
          {.max_steps = 190, .logdir = logdir, .checkpoint_every = 100, .after_step = after_step})
          .run();
  if (cluster.rank() == 0) std::cout << "from " << status.resumed_from_step << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  try {
    if (arguments.at(0) == "host") act_as_host();
    if (arguments.at(0) == "serialized") act_as_serialized_host();
    if (arguments.at(0) == "guest") act_as_guest();
    if (arguments.at(0) == "unjoined") SummaryWriter(Runtime(), arguments.at(1)).flush();
    if (arguments.at(0) == "fit") fit(arguments.at(1), arguments.size() > 2);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << std::string(error.what()) + '\n';
    return 1;
  }
}
