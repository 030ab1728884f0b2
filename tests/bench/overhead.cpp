#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdio>

#include "dot_product.hpp"
#include "workloads.hpp"

namespace troupe::bench {

Result run_chain(const Job& job) {
  constexpr int ops = 1000;
  constexpr float fed = 0.999F;
  const Runtime runtime({.threads = job.threads});
  const Value x = Graph().input("x", f32, {});
  Value y = x;
  float expected = fed;
  for (int i = 0; i < ops / 2; ++i) {
    y = (y + x) * x;
    expected = (expected + fed) * fed;
  }
  const Session session(runtime, x.graph(), {.optimize = false});
  const auto run = [&] {
    const auto got = session.run({{x, scalar(fed)}}, y).item<float>();
    check(std::abs(got - expected) < 1e-5F * expected, "the chain's result is wrong");
  };
  return {"ns/op",
          in_windows(job, [&] { return seconds_per_call(job.window(0.3), run) * 1e9 / ops; })};
}

Result call_dot_product(const Job& job) {
  const Runtime runtime({.threads = job.threads});
  const DotProduct model;
  const Session session(runtime, model.graph);
  const auto run = [&] {
    check(session.run(model.feeds(), model.dot).item<float>() == DotProduct::answer,
          "the dot product is wrong");
  };
  return {"us/call",
          in_windows(job, [&] { return seconds_per_call(job.window(0.3), run, 100) * 1e6; })};
}

int compute_first_result() {
  const Runtime runtime;
  const DotProduct model;
  const Session session(runtime, model.graph);
  const auto dot = session.run(model.feeds(), model.dot).item<float>();
  return ::write(STDOUT_FILENO, &dot, sizeof dot) == sizeof dot ? 0 : 1;
}

Result start_process(const Job& job) {
  const auto start_one = [] {
    std::array<int, 2> ends{};
    check(::pipe(ends.data()) == 0, "there is no pipe");
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    std::string program = "/proc/self/exe";
    std::string flag = "--first-result";
    const std::array<char*, 3> arguments{program.data(), flag.data(), nullptr};

    const Stopwatch::time_point start = Stopwatch::now();
    pid_t child = 0;
    const bool has_started =
        ::posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ) == 0;
    ::close(ends[1]);
    float dot = 0;
    const bool has_answered = ::read(ends[0], &dot, sizeof dot) == sizeof dot;
    const double elapsed = seconds_since(start);

    ::close(ends[0]);
    ::posix_spawn_file_actions_destroy(&actions);
    if (has_started) ::waitpid(child, nullptr, 0);
    check(has_answered && dot == DotProduct::answer, "the new process gave no dot product");
    return elapsed;
  };
  return {"s", in_windows(job, start_one)};
}

}  // namespace troupe::bench
