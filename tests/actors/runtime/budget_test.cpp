#include "actors/runtime/budget.hpp"

#include <set>

#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

class Budget : public testing::Test {
 protected:
  void mount_v2(const std::string& group, const std::string& root = "/") const {
    scratch.write("proc/self/cgroup", "0::" + group + "\n");
    scratch.write("proc/self/mountinfo",
                  "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n35 22 0:30 " + root +
                      " /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw\n");
  }

  void mount_v1(const std::string& quota) const {
    scratch.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/job\n");
    scratch.write("proc/self/mountinfo",
                  "40 22 0:35 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n");
    scratch.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", quota + "\n");
    scratch.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  }

  std::string budget(int requested = 0) {
    const auto [threads, source] = detail::thread_budget(requested, machine);
    return std::to_string(threads) + " from " + source;
  }

  void launch(int ranks, int on_node) {
    environment["OMPI_COMM_WORLD_SIZE"] = std::to_string(ranks);
    environment["OMPI_COMM_WORLD_LOCAL_SIZE"] = std::to_string(on_node);
  }

  Scratch scratch;
  std::map<std::string, std::string> environment;
  detail::Machine machine{64,
                          scratch.path(),
                          [this](const char* name) { return environment[name]; },
                          {},
                          "Node2.example"};
};

TEST_F(Budget, AnAncestorsQuotaCounts) {
  mount_v2("/slice/job");
  scratch.write("sys/fs/cgroup/slice/cpu.max", "200000 100000\n");
  scratch.write("sys/fs/cgroup/slice/job/cpu.max", "max 100000\n");
  EXPECT_EQ(budget(), "2 from cgroup v2");
}

TEST_F(Budget, AV1QuotaOfMinusOneIsNoLimit) {
  mount_v1("-1");
  EXPECT_EQ(budget(), "64 from affinity");
  mount_v1("250000");
  EXPECT_EQ(budget(), "3 from cgroup v1");
}

TEST_F(Budget, TheMemoryIsTheLeastOfTheMachinesAndItsCgroups) {
  machine.memory_bytes = 8000;
  const auto memory = [&] {
    const auto [bytes, source] = detail::memory_budget(machine);
    return std::to_string(bytes) + " from " + source;
  };
  mount_v2("/slice/job");
  scratch.write("sys/fs/cgroup/slice/job/memory.max", "max\n");
  EXPECT_EQ(memory(), "8000 from machine");
  scratch.write("sys/fs/cgroup/slice/memory.max", "5000\n");
  EXPECT_EQ(memory(), "5000 from cgroup v2");

  scratch.write("proc/self/cgroup", "5:memory:/job\n4:cpu,cpuacct:/other\n");
  scratch.write("proc/self/mountinfo", "40 22 0:35 / /memory rw - cgroup cgroup rw,memory\n");
  scratch.write("memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(memory(), "8000 from machine");
  scratch.write("memory/job/memory.limit_in_bytes", "3000\n");
  EXPECT_EQ(memory(), "3000 from cgroup v1");
}

TEST_F(Budget, HalfACpuIsOneThread) {
  mount_v2("/");
  scratch.write("sys/fs/cgroup/cpu.max", "50000 100000\n");
  EXPECT_EQ(budget(), "1 from cgroup v2");
}

TEST_F(Budget, AContainersMountMayStartAtItsOwnGroup) {
  mount_v2("/docker/abc", "/docker/abc");
  scratch.write("sys/fs/cgroup/cpu.max", "400000 100000\n");
  EXPECT_EQ(budget(), "4 from cgroup v2");
}

TEST_F(Budget, EachBatchSystemsGrantCounts) {
  for (const std::string name : {"SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "PBS_NUM_PPN",
                                 "NCPUS", "NSLOTS", "LSB_DJOB_NUMPROC"}) {
    environment = {{name, "1"}};
    EXPECT_EQ(budget(), "1 from " + name);
  }
}

TEST_F(Budget, TheAffinityMaskBeatsALargerOrMeaninglessGrant) {
  machine.cpus = 3;
  environment = {{"PBS_NUM_PPN", "16"}, {"NCPUS", "all"}};
  EXPECT_EQ(budget(), "3 from affinity");
}

TEST_F(Budget, AnOptionOrTheVariableOverridesIt) {
  environment = {{"PBS_NUM_PPN", "1"}, {"TROUPE_THREADS", "100"}};
  EXPECT_EQ(budget(), "100 from TROUPE_THREADS");
  EXPECT_EQ(budget(7), "7 from option");
}

TEST_F(Budget, TheRanksOfANodeDivideItsCpusUnlessTheLauncherHas) {
  machine.cpus = 8;
  const auto budget_of = [&](int rank) {
    environment["OMPI_COMM_WORLD_LOCAL_RANK"] = std::to_string(rank);
    return budget();
  };
  environment = {{"OMPI_COMM_WORLD_SIZE", "6"}, {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"}};
  EXPECT_EQ((std::multiset{budget_of(0), budget_of(1), budget_of(2)}),
            (std::multiset<std::string>{"2 from ranks", "3 from ranks", "3 from ranks"}));
  machine.launcher_cpus = [] { return 24; };
  EXPECT_EQ(budget_of(2), "8 from affinity");
  machine.launcher_cpus = [] { return 12; };  // The ranks are bound to sockets that they share.
  EXPECT_EQ(budget_of(2), "4 from ranks");
  environment["PBS_NUM_PPN"] = "2";
  EXPECT_EQ(budget_of(2), "1 from ranks");
  EXPECT_EQ(budget(5), "5 from option");
}

TEST_F(Budget, SlurmsTasksAreCountedOnTheirOwnNode) {
  environment = {{"SLURM_STEP_NUM_TASKS", "10"}, {"SLURM_STEP_TASKS_PER_NODE", "4(x2),2"}};
  for (const auto& [node, threads] : {std::pair{"0", "16"}, {"1", "16"}, {"2", "32"}}) {
    environment["SLURM_NODEID"] = node;
    EXPECT_EQ(budget(), threads + std::string(" from ranks"));
  }
  environment["SLURM_CPUS_PER_TASK"] = "6";
  EXPECT_EQ(budget(), "6 from SLURM_CPUS_PER_TASK");
  // A batch script has these too, and is one process.
  environment = {{"SLURM_NTASKS", "8"}, {"SLURM_TASKS_PER_NODE", "8"}};
  EXPECT_EQ(budget(), "64 from affinity");
}

TEST_F(Budget, SlurmsCpusOnTheNodeAreDividedAmongItsTasks) {
  environment = {{"SLURM_CPUS_ON_NODE", "12"}};
  EXPECT_EQ(budget(), "12 from SLURM_CPUS_ON_NODE");
  environment["SLURM_STEP_NUM_TASKS"] = "8";
  environment["SLURM_STEP_TASKS_PER_NODE"] = "4(x2)";
  EXPECT_EQ(budget(), "3 from ranks");
}

TEST_F(Budget, PbsProGrantsEachProcessItsCpusAndListsOnlyProcesses) {
  environment = {{"NCPUS", "8"}, {"PBS_NODEFILE", scratch.write("nodes", "node2\nnode2\n")}};
  launch(2, 2);
  EXPECT_EQ(budget(), "8 from NCPUS");
  for (const char* set_by_the_site : {"1", "16"}) {
    environment["PBS_NUM_PPN"] = set_by_the_site;
    EXPECT_EQ(budget(), "8 from NCPUS");
  }
}

TEST_F(Budget, TorqueHasALineForEachCpuWhateverItsPpn) {
  environment = {{"PBS_NODEFILE", scratch.write("nodes", "node1\nnode2\nnode20\nnode2\nnode2\n")},
                 {"PBS_NP", "5"},
                 {"PBS_NUM_NODES", "1"},
                 {"PBS_NUM_PPN", "1"}};
  EXPECT_EQ(budget(), "3 from PBS_NODEFILE");
  scratch.write("nodes", "alias\nalias\n");
  EXPECT_EQ(budget(), "2 from PBS_NODEFILE");
  std::filesystem::remove(scratch / "nodes");
  EXPECT_EQ(budget(), "5 from PBS_NP");
  environment["PBS_NUM_NODES"] = "5";
  EXPECT_EQ(budget(), "1 from PBS_NP");
  environment["PBS_NUM_PPN"] = "4";
  EXPECT_EQ(budget(), "4 from PBS_NUM_PPN");
}

TEST_F(Budget, GridEnginesSlotsAreThoseOfThisHostInAllQueues) {
  environment = {{"NSLOTS", "16"}, {"NHOSTS", "2"}};
  EXPECT_EQ(budget(), "8 from NSLOTS");
  environment["PE_HOSTFILE"] = scratch.write(
      "hosts", "node1.site 10 a.q UNDEFINED\nnode2.site 4 a.q UNDEFINED\nnode2.site 2 b.q 0,0\n");
  EXPECT_EQ(budget(), "6 from PE_HOSTFILE");
  launch(8, 3);
  EXPECT_EQ(budget(), "2 from ranks");
}

TEST_F(Budget, LsfsSlotsAreThoseOfThisHost) {
  environment = {{"LSB_DJOB_NUMPROC", "32"}};
  launch(8, 1);
  EXPECT_EQ(budget(), "4 from LSB_DJOB_NUMPROC");
  environment["LSB_MCPU_HOSTS"] = "node1 27 node2 5 ";
  EXPECT_EQ(budget(), "5 from LSB_MCPU_HOSTS");
}

TEST_F(Budget, BadSettingsAreNamed) {
  EXPECT_FAILS(Errc::invalid_argument, "-1", budget(-1));
  environment = {{"TROUPE_THREADS", "2x"}};
  EXPECT_FAILS(Errc::invalid_argument, "TROUPE_THREADS", budget());
  const ScopedEnvironment isa("TROUPE_ISA", "neon");
  EXPECT_FAILS(Errc::invalid_argument, "TROUPE_ISA", detail::choose_isa());
}

}  // namespace
}  // namespace troupe::test
