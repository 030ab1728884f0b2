#include <unistd.h>

#include <filesystem>

#include <troupe/logged_run.hpp>

#include "dot_product.hpp"
#include "workloads.hpp"

namespace troupe::bench {
namespace {

constexpr const char* tag = "dot_product";

struct ScratchFolder {
  ScratchFolder() { check(::mkdtemp(path.data()) != nullptr, "there is no temporary folder"); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::int64_t count_scalars() const {
    std::int64_t count = std::ssize(read_logged_run(path).scalars[tag]);
    for (const auto& entry : std::filesystem::directory_iterator(path)) {
      if (entry.is_directory()) count += std::ssize(read_logged_run(entry).scalars[tag]);
    }
    return count;
  }

  std::string path = std::filesystem::temp_directory_path() / "troupe-bench-XXXXXX";
};

}  // namespace

Result log_summaries(const Job& job) {
  constexpr int workers = 4;
  const std::int64_t events = job.count(1000);
  const Runtime runtime({.threads = job.threads});
  const DotProduct model;
  const Session session(runtime, model.graph);
  const auto round = [&] {
    const ScratchFolder folder;
    const Supervisor team(runtime, {.max_restarts = 0});
    const SummaryWriter writer(team, folder.path);
    writer.scalar(tag, session.run(model.feeds(), model.dot).item<float>(), 0);
    const Stopwatch::time_point start = Stopwatch::now();
    for (int worker = 0; worker < workers; ++worker) {
      team.start(std::to_string(worker), [&](Worker /*self*/) -> Task<> {
        const Feeds feeds = model.feeds();
        for (std::int64_t step = 1; step <= events; ++step) {
          const Tensor dot = co_await session.async_run(feeds, model.dot);
          co_await writer.async_scalar(tag, dot.item<float>(), step);
        }
      });
    }
    team.join();
    team.stop();
    const double elapsed = seconds_since(start);
    check(folder.count_scalars() == (workers * events) + 1, "the log lacks events");
    return static_cast<double>(workers * events) / elapsed;
  };
  return {"events/s", in_windows(job, round)};
}

Result open_writers(const Job& job) {
  const std::int64_t count = job.count(1000);
  const Runtime runtime({.threads = job.threads});
  const auto round = [&] {
    const ScratchFolder folder;
    std::vector<SummaryWriter> still_open;
    const Stopwatch::time_point start = Stopwatch::now();
    for (std::int64_t i = 0; i < count; ++i) {
      const SummaryWriter writer(runtime, folder.path + '/' + std::to_string(i));
      writer.scalar(tag, DotProduct::answer, 0);
      if (job.workload == "writers-open") {
        still_open.push_back(writer);
      } else {
        writer.flush();  // Dropping a writer does not wait for its file.
      }
    }
    for (const SummaryWriter& writer : still_open) writer.flush();
    still_open.clear();
    const double elapsed = seconds_since(start);
    check(folder.count_scalars() == count, "the logs lack events");
    return static_cast<double>(count) / elapsed;
  };
  return {"writers/s", in_windows(job, round)};
}

Result move_through_queue(const Job& job) {
  constexpr int sides = 2;
  const std::int64_t items = job.count(100'000);
  const Runtime runtime({.threads = job.threads});
  const Tensor item = Tensor::full({f32, {784}}, 1);
  const Queue queue(runtime, {.capacity = 64});
  const auto round = [&] {
    const Stopwatch::time_point start = Stopwatch::now();
    const Supervisor team(runtime, {.max_restarts = 0});
    for (int side = 0; side < sides; ++side) {
      team.start("producer" + std::to_string(side), [&](Worker /*self*/) -> Task<> {
        for (std::int64_t i = 0; i < items / sides; ++i) co_await queue.async_push(Record(1, item));
      });
      team.start("consumer" + std::to_string(side), [&](Worker /*self*/) -> Task<> {
        for (std::int64_t i = 0; i < items / sides; ++i) {
          const Record taken = co_await queue.async_pop();
          check(taken[0].values<float>().back() == 1, "an item has changed");
        }
      });
    }
    team.join();
    return static_cast<double>(items) / seconds_since(start);
  };
  return {"items/s", in_windows(job, round)};
}

}  // namespace troupe::bench
