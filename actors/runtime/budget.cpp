#include "actors/runtime/budget.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>
#include <vector>

#include "actors/core/scheduler/threads.hpp"
#include "actors/runtime/launch.hpp"
#include "engine/tensor/fail.hpp"
#include "io/files/host_name.hpp"

namespace troupe::detail {
namespace {

namespace fs = std::filesystem;
using Count = std::optional<std::int64_t>;

Count parse_positive(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 1) return std::nullopt;
  return value;
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::vector<std::string> lines_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return split(text.str(), '\n');
}

bool lists(const std::string& controllers, std::string_view controller) {
  return std::ranges::count(split(controllers, ','), controller) > 0;
}

/// The CPUs that one cgroup's quota is worth, rounded up. "max" and -1 mean no quota.
Count quota_of(const fs::path& group, bool v2) {
  std::string quota;
  std::string period;
  if (v2) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  const Count time = parse_positive(quota);
  const Count every = parse_positive(period);
  return time && every ? Count(kernels::ceil_div(*time, *every)) : std::nullopt;
}

/// The bytes that one cgroup may use. With no limit, v2 says "max", and v1 gives a huge number.
Count memory_limit_of(const fs::path& group, bool v2) {
  std::string limit;
  std::ifstream(group / (v2 ? "memory.max" : "memory.limit_in_bytes")) >> limit;
  return parse_positive(limit);
}

/// This process's group in the v2 hierarchy, or in the v1 hierarchy that has `controller`.
/// Lines of /proc/self/cgroup read `id:controllers:path`.
std::optional<fs::path> own_group(const Machine& machine, bool v2, std::string_view controller) {
  for (const std::string& line : lines_of(machine.root / "proc/self/cgroup")) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() >= 3 && (v2 ? fields[1].empty() : lists(fields[1], controller))) {
      return line.substr(fields[0].size() + fields[1].size() + 2);
    }
  }
  return std::nullopt;
}

/// Calls `limit(read(group, v2), source)` for this process's cgroup and each visible ancestor.
/// Lines of mountinfo read `id parent device root mount-point options... - type source
/// super-options`.
template <class Limit>
void apply_cgroup_limits(const Machine& machine, std::string_view controller,
                         Count (*read)(const fs::path&, bool), Limit limit) {
  for (const std::string& line : lines_of(machine.root / "proc/self/mountinfo")) {
    const std::vector<std::string> fields = split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    const bool v2 = dash[1] == "cgroup2";
    if (!v2 && (dash[1] != "cgroup" || !lists(dash[3], controller))) continue;
    const std::optional<fs::path> group = own_group(machine, v2, controller);
    if (!group) continue;

    const char* source = v2 ? "cgroup v2" : "cgroup v1";
    fs::path directory = machine.root / fs::path(fields[4]).relative_path();
    limit(read(directory, v2), source);
    // In a container, the mount often starts at the process's own group.
    for (const fs::path& part : group->lexically_relative(fields[3])) {
      if (part == "..") break;
      limit(read(directory /= part, v2), source);
    }
  }
}

/// The slots that a batch system has granted on each host. Hosts are matched by their short names,
/// because the batch system's list may have a domain where the machine's own name has none, or the
/// reverse.
class HostSlots {
 public:
  /// Each line of the file has a host's name and, optionally, its number of slots, which is
  /// otherwise 1.
  static HostSlots in_file(const fs::path& path) {
    HostSlots slots;
    if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return slots;
    for (const std::string& line : lines_of(path)) {
      std::string host;
      std::string count;
      std::istringstream(line) >> host >> count;
      if (!host.empty()) slots.add(host, count.empty() ? "1" : count);
    }
    return slots;
  }

  /// Parses a list such as "node1 4 node2 2".
  static HostSlots in_pairs(const std::string& text) {
    HostSlots slots;
    std::istringstream words(text);
    for (std::string host, count; words >> host >> count;) slots.add(host, count);
    return slots;
  }

  /// If the job has only one host, that must be this machine, even if the names differ.
  Count of(const std::string& host) const {
    const auto found = slots_.size() == 1 ? slots_.begin() : slots_.find(short_name(host));
    return found == slots_.end() ? std::nullopt : Count(found->second);
  }

 private:
  static std::string short_name(std::string host) {
    if (host.find_first_not_of("0123456789.") != std::string::npos)  // It is not an address.
      host = host.substr(0, host.find('.'));
    for (char& letter : host)
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return host;
  }

  void add(const std::string& host, const std::string& count) {
    if (const Count slots = parse_positive(count))
      slots_[short_name(host)] += std::min<std::int64_t>(*slots, max_threads);
  }

  std::map<std::string, std::int64_t> slots_;
};

struct Grant {
  Count cpus;
  const char* source;
};

/// What each batch system has granted on this machine, for all of the job's processes here. Other
/// programs use some of these names too, so a value that is no count is not an error.
std::array<Grant, 4> grants_of_node(const Machine& machine, const Launch& launch) {
  const auto variable = [&](const char* name) {
    return Grant{parse_positive(machine.environment(name)), name};
  };
  const auto listed = [&](const char* name, auto parse, Grant otherwise) {
    const Count slots = parse(machine.environment(name)).of(machine.host);
    return slots ? Grant{slots, name} : otherwise;
  };
  // Often only the job's first host has the list of hosts. The others estimate their grant as a
  // share of the job's total.
  const auto share_of = [&](const char* total, Count hosts) {
    Grant grant = variable(total);
    if (!grant.cpus) return grant;
    const std::int64_t cpus = launch.ranks > launch.node_ranks
                                  ? *grant.cpus / launch.ranks * launch.node_ranks
                                  : *grant.cpus / hosts.value_or(1);
    return Grant{std::max<std::int64_t>(cpus, 1), total};
  };

  // Torque sets PBS_NUM_PPN to 1 if `ppn` was not given, but its node file has a line for each CPU.
  // PBS Pro, which sets NCPUS, has a line for each MPI process instead, so its file is not used.
  Grant torque = variable("PBS_NUM_PPN");
  if (torque.cpus && !variable("NCPUS").cpus) {
    if (torque.cpus == 1 && variable("PBS_NP").cpus)
      torque = share_of("PBS_NP", variable("PBS_NUM_NODES").cpus);
    torque = listed("PBS_NODEFILE", HostSlots::in_file, torque);
  } else if (torque.cpus == 1) {
    torque.cpus.reset();
  }
  return {variable("SLURM_CPUS_ON_NODE"), torque,
          listed("PE_HOSTFILE", HostSlots::in_file, share_of("NSLOTS", variable("NHOSTS").cpus)),
          listed("LSB_MCPU_HOSTS", HostSlots::in_pairs, share_of("LSB_DJOB_NUMPROC", 1))};
}

/// How many CPUs `process` may run on, or 1 if that cannot be read. A `process` of 0 means this
/// one.
int affinity_count(pid_t process) {
  std::vector<cpu_set_t> mask(64);  // Room for 65,536 CPUs.
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  return ::sched_getaffinity(process, bytes, mask.data()) == 0 ? CPU_COUNT_S(bytes, mask.data())
                                                               : 1;
}

/// How many CPUs the launcher may run on. A launcher starts each rank in a new process group, so it
/// is the parent of the group's leader, even if the leader is a user's script. A stat file reads
/// `id (name) state parent ...`.
int cpus_of_launcher() {
  const std::vector<std::string> lines = lines_of(fmt::format("/proc/{}/stat", ::getpgrp()));
  const std::string stat = lines.empty() ? "" : lines.back();
  const std::vector<std::string> fields = split(stat.substr(stat.rfind(')') + 1), ' ');
  const Count parent = fields.size() > 2 ? parse_positive(fields[2]) : std::nullopt;
  return parent ? affinity_count(static_cast<pid_t>(*parent))
                : static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN));
}

std::string variable_of_process(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Machine Machine::current() {
  const std::int64_t memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  return {affinity_count(0), "/", variable_of_process, cpus_of_launcher, host_name(), memory};
}

ThreadBudget thread_budget(int requested, const Machine& machine) {
  if (requested < 0 || requested > max_threads) {
    fail(Errc::invalid_argument, "the number of threads must be from 1 to {}, not {}", max_threads,
         requested);
  }
  if (requested > 0) return {requested, "option"};
  if (const std::string text = machine.environment("TROUPE_THREADS"); !text.empty()) {
    const Count threads = parse_positive(text);
    if (!threads || *threads > max_threads) {
      fail(Errc::invalid_argument, "TROUPE_THREADS must be from 1 to {}, not \"{}\"", max_threads,
           text);
    }
    return {static_cast<int>(*threads), "TROUPE_THREADS"};
  }

  ThreadBudget budget{std::min(machine.cpus, max_threads), "affinity"};
  const auto limit = [&](Count cpus, const char* source) {
    if (cpus && *cpus < budget.threads) budget = {static_cast<int>(*cpus), source};
  };
  const Launch launch = Launch::of(machine);
  const auto limit_of_node = [&](Count cpus, const char* source) {
    limit(cpus, source);
    if (!cpus || launch.node_ranks == 1) return;
    const kernels::Range own = kernels::share(*cpus, launch.node_ranks, launch.node_rank);
    limit(std::max<std::int64_t>(own.size(), 1), "ranks");
  };
  // Ranks that are not bound to CPUs divide the launcher's CPUs. If each is bound to its own, this
  // share is at least as large as its affinity mask, and changes nothing.
  if (launch.node_ranks > 1)
    limit_of_node(std::max(machine.cpus, machine.launcher_cpus ? machine.launcher_cpus() : 0), "");
  apply_cgroup_limits(machine, "cpu", quota_of, limit_of_node);
  for (const char* name : {"SLURM_CPUS_PER_TASK", "NCPUS"})  // These are for each process.
    limit(parse_positive(machine.environment(name)), name);
  for (const auto& [cpus, source] : grants_of_node(machine, launch)) limit_of_node(cpus, source);
  return budget;
}

MemoryBudget memory_budget(const Machine& machine) {
  MemoryBudget budget{machine.memory_bytes, "machine"};
  apply_cgroup_limits(machine, "memory", memory_limit_of, [&](Count bytes, const char* source) {
    if (bytes && *bytes < budget.bytes) budget = {*bytes, source};
  });
  return budget;
}

kernels::Isa choose_isa() {
  const std::string name = variable_of_process("TROUPE_ISA");
  if (name.empty()) return kernels::widest_isa();
  const std::optional<kernels::Isa> cap = kernels::parse_isa(name);
  if (!cap)
    fail(Errc::invalid_argument, "TROUPE_ISA must be avx512, avx2 or baseline, not \"{}\"", name);
  return std::min(*cap, kernels::widest_isa());
}

}  // namespace troupe::detail

troupe::MemoryBudget troupe::memory_budget() {
  return detail::memory_budget(detail::Machine::current());
}
