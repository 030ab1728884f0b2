#pragma once

#include <filesystem>

#include <boost/asio/cancellation_signal.hpp>

#include <troupe/batcher.hpp>

#include "actors/frontends/server/message.hpp"

namespace troupe::server {

struct ModelOptions {
  std::filesystem::path path;
  std::string name;
  std::chrono::milliseconds deadline{5000};
  troupe::BatcherOptions batching{.shed_load = true};
};

/// Serves one model on the routes of the Open Inference Protocol.
class Routes {
 public:
  Routes(const troupe::Runtime& runtime, const troupe::Predictor& first, ModelOptions options)
      : runtime_(runtime),
        options_(std::move(options)),
        batcher_(runtime, first, options_.batching) {}

  Task<Response> answer(Request request);
  /// Reads the model's file again, and swaps it in. If that throws, the old model stays in use.
  Task<> reload(troupe::SwapOptions options);
  /// Refuses new requests, finishes those already accepted, and cancels a reload in progress.
  Task<> drain();
  bool is_draining() const { return is_draining_; }
  troupe::BatcherStats stats() const { return batcher_.stats(); }
  /// A line for the log, which says how the present model's requests are joined, or why not.
  std::string describe_batching() const;

 private:
  Task<Response> route(Request request);
  Task<Response> infer(Request request) const;
  Response readiness() const;

  const troupe::Runtime& runtime_;
  ModelOptions options_;
  troupe::Batcher batcher_;
  asio::cancellation_signal give_up_swap_;
  bool is_reloading_ = false;
  bool is_draining_ = false;
};

}  // namespace troupe::server
