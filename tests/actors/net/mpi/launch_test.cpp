#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <regex>
#include <set>

#include <troupe/checkpoint.hpp>

#include "tests/actors/frontends/cli/program.hpp"
#include "tests/support/events.hpp"
#include "tests/support/tensors.hpp"

// Real ranks, under mpirun.
namespace troupe::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

/// The ranks that a launcher has started. Each is held by a pidfd, so a signal cannot reach another
/// process that has reused its id.
class Ranks {
 public:
  explicit Ranks(const Child& launcher) {
    const std::string parent = "PPid:\t" + std::to_string(launcher.id()) + '\n';
    for (const std::string& child : names_in("/proc")) {
      std::ostringstream status;  // It stays empty for what is no process, or no longer one.
      status << std::ifstream("/proc/" + child + "/status").rdbuf();
      if (status.str().find(parent) == std::string::npos) continue;
      const std::string variables = read_file("/proc/" + child + "/environ");
      constexpr std::string_view name = "OMPI_COMM_WORLD_RANK=";
      handles_[std::stoi(variables.substr(variables.find(name) + name.size()))] =
          static_cast<int>(::syscall(SYS_pidfd_open, std::stoi(child), 0));
    }
  }
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks() {
    for (const auto& [rank, handle] : handles_) {
      signal(rank, SIGKILL);
      ::close(handle);
    }
  }

  void signal(int rank, int number) const {
    ::syscall(SYS_pidfd_send_signal, handles_.at(rank), number, nullptr, 0);
  }
  bool has_ended(int rank) const {
    pollfd ended{handles_.at(rank), POLLIN, 0};
    return ::poll(&ended, 1, 10'000) == 1;
  }

 private:
  std::map<int, int> handles_;
};

class Launches : public WithSmallData {
 protected:
  static Words launcher(int ranks) {
    return {TROUPE_MPIRUN, "--allow-run-as-root", "--oversubscribe", "--timeout", "50",
            "-n",          std::to_string(ranks)};
  }
  /// Only shared memory and loopback join these ranks.
  static Words on(int ranks, const std::string& program = TROUPE_PROGRAM) {
    return launcher(ranks) + Words{"--mca", "pml",        "ob1",   "--mca",
                                   "btl",   "vader,self", "--mca", "oob_tcp_if_include",
                                   "lo",    program};
  }
  static Exit succeed(const Words& command) {
    const Exit exit = Child(command).finish();
    EXPECT_EQ(exit.status, 0) << exit.err;
    return exit;
  }

  NamedTensors saved(const std::string& logdir, int step) const {
    const std::string name = "step-" + std::to_string(step) + ".safetensors";
    return read_checkpoint(scratch / logdir / "checkpoints" / name).tensors;
  }
  static void expect_near(const NamedTensors& got, const NamedTensors& wanted) {
    for (const auto& [name, tensor] : wanted)
      EXPECT_TRUE(is_near(got.at(name), tensor, {1e-3, 2e-5})) << name;
  }

  const Words endless{"--epochs", "1000000", "--batch", "6", "--json"};
};

TEST_F(Launches, OneTwoAndFourRanksPrintOneResultAndGiveTheSameBits) {
  const Words twenty_steps{"--epochs", "2", "--batch", "21", "--json"};
  for (const std::string model : {"mlp", "cnn"}) {
    const Words flags = twenty_steps + Words{"--model", model};
    const json alone = json::parse(succeed(on(1) + train(model) + flags).out);
    for (const int ranks : {2, 4}) {
      const std::string logdir = model + std::to_string(ranks);
      const json result = json::parse(succeed(on(ranks) + train(logdir) + flags).out);
      EXPECT_EQ(result["ranks"], ranks);
      EXPECT_EQ(result["accuracy"], alone["accuracy"]);
      EXPECT_TRUE(is_same(saved(logdir, 20), saved(model, 20)));
      EXPECT_EQ(read_series(scratch / logdir / "workers/w3", "loss/worker").size(), 1);
      EXPECT_TRUE(std::filesystem::exists(scratch / logdir / "model.onnx"));
    }
  }
}

TEST_F(Launches, ThreeRanksSolveCartPole) {
  const json result =
      json::parse(succeed(on(3) + Words{"rl", "--algo", "impala", "--target-return", "475",
                                        "--logdir", scratch / "logs", "--json"})
                      .out);
  EXPECT_EQ(result["solved"], true);
  EXPECT_EQ(result["ranks"], 3);
  for (const std::string& worker : names_in(scratch / "logs/workers"))
    EXPECT_FALSE(read_series(scratch / "logs/workers" / worker, "episode/return").empty());
  EXPECT_EQ(names_in(scratch / "logs/workers").size(), 4);
}

TEST_F(Launches, TheStagesExampleValidatesOnTwoRanksAsOnOne) {
  const auto errors_of = [](const Words& command) {
    const std::string out = succeed(command).out;
    const std::regex figure("validation error (\\S+)");
    std::multiset<double> errors;
    for (auto match = std::sregex_iterator(out.begin(), out.end(), figure);
         match != std::sregex_iterator(); ++match)
      errors.insert(std::stod((*match)[1]));
    return std::vector(errors.begin(), errors.end());
  };
  const std::vector<double> alone = errors_of({TROUPE_STAGES});
  const std::vector<double> both = errors_of(on(2, TROUPE_STAGES));
  ASSERT_EQ(alone.size(), 4);
  ASSERT_EQ(both.size(), 8);
  for (std::size_t i = 0; i < both.size(); ++i) EXPECT_NEAR(both[i], alone[i / 2], 1e-5);
}

TEST_F(Launches, AFrozenRankIsNamedAndNoProcessIsLeft) {
  Child job(on(3) + train() + endless + Words{"--liveness", "2"});
  ASSERT_TRUE(job.wait_for("epoch 2/"));
  const Ranks ranks(job);
  ranks.signal(1, SIGSTOP);
  const Exit exit = job.finish();
  EXPECT_EQ(exit.status, 1);
  EXPECT_THAT(exit.err, testing::ContainsRegex("rank 1: it is unavailable: .* for 2 s"));
  for (int rank = 0; rank < 3; ++rank) EXPECT_TRUE(ranks.has_ended(rank));
  // Rank 2 has flushed its logs as far as rank 0, give or take the step that was under way.
  const Series of_rank_0 = read_series(scratch / "logs", "loss/train");
  EXPECT_GE(read_series(scratch / "logs/workers/w3", "loss/worker").size(), of_rank_0.size());
  EXPECT_GE(of_rank_0.size(), 3);
}

TEST_F(Launches, AJobThatLostARankResumesFromItsCheckpointToTheSameBits) {
  EXPECT_EQ(succeed(on(3, TROUPE_RANK) + Words{"fit", scratch / "unbroken"}).out, "from 0\n");
  const Words command = on(3, TROUPE_RANK) + Words{"fit", scratch / "logs", "--die"};
  EXPECT_EQ(Child(command).finish().status, 128 + SIGKILL);
  std::filesystem::copy(scratch / "logs", scratch / "copy",
                        std::filesystem::copy_options::recursive);
  EXPECT_EQ(succeed(command).out, "from 100\n");
  EXPECT_TRUE(is_same(saved("logs", 190), saved("unbroken", 190)));
  EXPECT_EQ(succeed(on(2, TROUPE_RANK) + Words{"fit", scratch / "copy"}).out, "from 100\n");
  expect_near(saved("copy", 190), saved("unbroken", 190));
}

TEST_F(Launches, ASignalToOneRankStopsAllWithACheckpoint) {
  Child job(on(2) + train() + endless);
  ASSERT_TRUE(job.wait_for("epoch 1/"));
  const Ranks ranks(job);
  ranks.signal(1, SIGTERM);
  const Exit exit = job.finish();
  EXPECT_EQ(exit.status, 128 + SIGTERM);
  EXPECT_THAT(exit.err, HasSubstr("by a signal to rank 1"));
  const int step = json::parse(exit.out)["steps"];
  EXPECT_EQ(saved("logs", step).at("optimizer/steps").item<std::int64_t>(), step);
}

TEST_F(Launches, RanksThatDisagreeAreRefused) {
  const Exit exit = Child(on(1) + train() + Words{"--batch", "20", ":", "-n", "1", TROUPE_PROGRAM} +
                          train() + Words{"--batch", "30"})
                        .finish();
  EXPECT_EQ(exit.status, 2);
  EXPECT_THAT(exit.err, HasSubstr("rank 1: it disagrees with rank 0 on \"batch\": 30 against 20"));
}

TEST_F(Launches, WithoutTheModuleOrAClusterSeveralRanksAreRefusedAndWriteNothing) {
  const Words unjoined = on(2, TROUPE_RANK) + Words{"unjoined", scratch / "logs"};
  EXPECT_THAT(Child(unjoined).finish().err, HasSubstr("one of 2 ranks, which would run as copies"));
  const ScopedEnvironment nowhere("TROUPE_MODULE_DIR", scratch / "nowhere");
  const Exit exit = Child(on(2) + train()).finish();
  EXPECT_EQ(exit.status, 2);
  EXPECT_THAT(exit.err, HasSubstr("several ranks need troupe's MPI module"));
  EXPECT_FALSE(std::filesystem::exists(scratch / "logs"));
  const ScopedEnvironment apart("TROUPE_INDEPENDENT", "1");
  succeed(unjoined);
}

TEST_F(Launches, AProgramOnItsOwnNeitherLinksNorLoadsMpi) {
  Child alone(Words{TROUPE_PROGRAM} + train() + endless);
  ASSERT_TRUE(alone.wait_for("epoch 1/"));
  const std::string libraries = read_file("/proc/" + std::to_string(alone.id()) + "/maps");
  EXPECT_THAT(libraries, HasSubstr("libcaf_core"));
  EXPECT_THAT(libraries, testing::Not(testing::ContainsRegex("libmpi|libtroupe-mpi")));
}

TEST_F(Launches, AHostKeepsItsCommunicatorAndItsMessages) {
  succeed(on(4, TROUPE_RANK) + Words{"host"});
}

TEST_F(Launches, AHostThatSerializesItsCallsIsRefused) {
  EXPECT_THAT(succeed(on(2, TROUPE_RANK) + Words{"serialized"}).out,
              testing::ContainsRegex("^unavailable: .* and MPI_THREAD_MULTIPLE"));
}

TEST_F(Launches, UnboundRanksDivideTheCpusAndKeepTheirSignalHandlers) {
  std::istringstream lines(succeed(on(2, "--bind-to") + Words{"none", TROUPE_RANK, "guest"}).out);
  int threads = 0;
  for (std::string line; std::getline(lines, line);) threads += std::stoi(line);
  EXPECT_EQ(threads, std::max(2, troupe_json({"info"})["threads"].get<int>()));
}

TEST_F(Launches, TwoNodesTrainOverTcpWithNoSharedLogDirectory) {
  std::filesystem::create_directory(scratch / "disk");
  const Words on_two_nodes = Words{TROUPE_TWO_NODES, scratch / "disk"} + launcher(2) +
                             Words{TROUPE_PROGRAM} + train("disk/logs") +
                             Words{"--batch", "21", "--json"};
  const Exit first = Child(on_two_nodes + Words{"--epochs", "1"}).finish();
  if (first.status == 77) GTEST_SKIP() << "network namespaces may not be made here: " << first.err;
  ASSERT_EQ(first.status, 0) << first.err;
  const Exit second = succeed(on_two_nodes + Words{"--epochs", "3"});
  EXPECT_EQ(json::parse(second.out)["resumed_from_step"], 10);
  EXPECT_THAT(second.err, testing::ContainsRegex("TCP has carried [0-9]{7,} bytes"));
  troupe_json(train("alone") + Words{"--epochs", "3", "--batch", "21"});
  EXPECT_TRUE(is_same(saved("disk/logs", 30), saved("alone", 30)));
  EXPECT_EQ(read_series(scratch / "disk/logs/workers/w3", "loss/worker").size(), 1);
}

}  // namespace
}  // namespace troupe::test
