#include "ranks.hpp"

#include "setup.hpp"

namespace troupe::cli {

int on_all_ranks(const LearnOptions& options,
                 const std::function<int(const Runtime&, const Cluster&)>& command) {
  const Runtime runtime = start_runtime(options);
  const Cluster cluster = from_input(
      [&] { return Cluster(runtime, {.liveness = std::chrono::seconds(options.liveness)}); });
  try {
    open_device(runtime, options);
    return command(runtime, cluster);
  } catch (...) {
    cluster.request_stop(std::current_exception());
    throw;
  }
}

void require_one_rank(const Runtime& runtime, const std::string& command) {
  const int ranks = from_input([&] { return Cluster(runtime).size(); });
  if (ranks == 1) return;
  throw UsageError(command + " works on one rank, but was launched on " + std::to_string(ranks) +
                   ". To run that many apart, set TROUPE_INDEPENDENT=1");
}

std::string describe_threads(const Runtime& runtime, const Cluster& cluster, Device device) {
  const std::string threads =
      counted(runtime.threads(), "thread") + (device.is_cpu() ? "" : " and " + to_string(device));
  return cluster.size() == 1 ? threads : std::to_string(cluster.size()) + " ranks of " + threads;
}

std::filesystem::path path_of_first_rank(const Cluster& cluster,
                                         const std::function<std::filesystem::path()>& find) {
  const std::string own = cluster.rank() == 0 ? find() : "";
  const std::vector<std::uint8_t> bytes(own.begin(), own.end());
  const Tensor given =
      from_input([&] { return cluster.broadcast(tensor(bytes, {std::ssize(bytes)}), 0); });
  const std::span<const std::uint8_t> text = given.values<std::uint8_t>();
  return std::string(text.begin(), text.end());
}

StopSignal signal_of_any_rank(const Cluster& cluster, int own) {
  const int size = cluster.size();
  const int last =
      cluster.all_reduce(scalar((own * size) + cluster.rank()), ReduceOp::max).item<int>();
  return {last / size, size > 1 ? std::optional(last % size) : std::nullopt};
}

}  // namespace troupe::cli
