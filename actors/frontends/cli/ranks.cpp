#include "ranks.hpp"

#include <nlohmann/json.hpp>

#include "setup.hpp"

namespace troupe::cli {
namespace {

/// The value travels as CBOR, since JSON text cannot hold a path that is not UTF-8.
nlohmann::json value_of_first_rank(const Cluster& cluster, const nlohmann::json& own) {
  const std::vector<std::uint8_t> bytes = nlohmann::json::to_cbor(own);
  const Tensor given =
      errors_as_usage([&] { return cluster.broadcast(tensor(bytes, {std::ssize(bytes)}), 0); });
  return nlohmann::json::from_cbor(given.values<std::uint8_t>());
}

}  // namespace

int on_all_ranks(const LearnOptions& options,
                 const std::function<int(const Runtime&, const Cluster&)>& command) {
  const Runtime runtime = start_runtime(options);
  const Cluster cluster = errors_as_usage(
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
  const int ranks = errors_as_usage([&] { return Cluster(runtime).size(); });
  if (ranks == 1) return;
  throw UsageError(command + " works on one rank, but was launched on " + std::to_string(ranks) +
                   ". To run that many apart, set TROUPE_INDEPENDENT=1");
}

std::string describe_threads(const Runtime& runtime, const Cluster& cluster, Device device) {
  const std::string threads =
      counted(runtime.threads(), "thread") + (device.is_cpu() ? "" : " and " + to_string(device));
  return cluster.size() == 1 ? threads : std::to_string(cluster.size()) + " ranks of " + threads;
}

std::filesystem::path path_of_first_rank(const Cluster& cluster, const std::filesystem::path& own) {
  return value_of_first_rank(cluster, own.string()).get<std::string>();
}

std::optional<Metadata> metadata_of_first_rank(const Cluster& cluster,
                                               const std::optional<Metadata>& own) {
  const nlohmann::json given = value_of_first_rank(cluster, own ? nlohmann::json(*own) : nullptr);
  if (given.is_null()) return std::nullopt;
  return given.get<Metadata>();
}

StopSignal signal_of_any_rank(const Cluster& cluster, int own) {
  // The rank is packed below the signal, so that one maximum finds both.
  const int size = cluster.size();
  const int last =
      cluster.all_reduce(scalar((own * size) + cluster.rank()), ReduceOp::max).item<int>();
  return {last / size, size > 1 ? std::optional(last % size) : std::nullopt};
}

}  // namespace troupe::cli
