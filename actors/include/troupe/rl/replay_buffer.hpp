#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <troupe/queue.hpp>

namespace troupe::rl {

struct ReplayBufferOptions {
  std::int64_t capacity = 100'000;  ///< In rows. When full, each new row replaces the oldest.
  std::int64_t min_rows = 1;        ///< `sample` waits until the buffer has this many rows.
  std::uint64_t seed = 0;
  std::string name = "replay";
};

/// Keeps the newest rows of some columns, and samples them uniformly. It takes memory as it fills.
/// Copies refer to the same buffer and may be used from any thread.
class ReplayBuffer {
 public:
  explicit ReplayBuffer(const Parent& parent, const ReplayBufferOptions& options = {});

  /// Copies the rows of `columns`, which share their first axis. The first call sets the types.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_add(Record columns, Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "add",
        [self = *this, columns = std::move(columns)](auto& reply) mutable {
          self.start_add(std::move(columns), reply);
        },
        std::forward<Token>(token));
  }
  void add(Record columns) const;

  /// Draws `rows` rows with replacement, and gives a tensor for each column.
  template <CompletionFor<Record> Token = DefaultToken>
  auto async_sample(std::int64_t rows, Token&& token = {}) const {
    return detail::initiate<Record>(
        actor_, "sample", [self = *this, rows](auto& reply) { self.start_sample(rows, reply); },
        std::forward<Token>(token));
  }
  Record sample(std::int64_t rows) const;

 private:
  void start_add(Record columns, detail::Reply<void>& reply) const;
  void start_sample(std::int64_t rows, detail::Reply<Record>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe::rl
