#include <troupe/blocking_pool.hpp>

#include "actors/core/scheduler/threads.hpp"
#include "actors/core/supervision/blocking_service.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe {
namespace detail {
namespace {

class BlockingPoolActor final : public BlockingService {
 public:
  BlockingPoolActor(Place place, int threads)
      : BlockingService(std::move(place), "pool", Role::server, threads) {}

 private:
  void add_details(ActorSnapshot& snapshot) const override {
    if (is_busy()) snapshot.waiting_for.emplace_back("a blocking call");
  }

  void start(int lane, ActionPtr work) override {
    if (scheduler().is_stepped()) {
      scheduler().run_blocking(std::move(work));
      return;
    }
    while (std::ssize(threads_) <= lane) threads_.emplace_back("troupe-blocking");
    threads_[lane].run(std::move(work));
  }

  void retire() override {
    for (BlockingThread& thread : threads_) thread.retire();
  }

  std::deque<BlockingThread> threads_;
};

}  // namespace
}  // namespace detail

using namespace detail;

BlockingPool::BlockingPool(const Parent& parent, const BlockingPoolOptions& options) {
  if (options.threads < 1 || options.threads > max_threads) {
    fail(Errc::invalid_argument, "a blocking pool has from 1 to {} threads, not {}", max_threads,
         options.threads);
  }
  actor_ = launch<BlockingPoolActor>(parent, options.name, options.threads);
}

void BlockingPool::start_run(RequestId id, ActionPtr work) const {
  send(static_cast<BlockingService&>(*actor_), BlockingService::Request{id, std::move(work)});
}

}  // namespace troupe
