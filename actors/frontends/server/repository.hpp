#pragma once

#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/steady_timer.hpp>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <troupe/blocking_pool.hpp>
#include <troupe/supervisor.hpp>

#include "actors/frontends/server/log.hpp"
#include "actors/frontends/server/model_folder.hpp"
#include "actors/frontends/server/served_model.hpp"

namespace troupe::server {

struct RepositoryOptions {
  std::filesystem::path path{};
  bool is_folder = false;  ///< Otherwise `path` is one model's file, and `defaults` has its name.
  ModelConfig defaults{};
  std::int64_t max_memory = 0;
};

/// A line of the repository's index.
struct ModelState {
  std::string name;
  std::string version;  ///< Empty if no version is served.
  std::string state;    ///< "READY", "LOADING", "UNLOADING" or "UNAVAILABLE".
  std::string reason;
};

/// The models that a server has, each under a supervisor and in a memory scope of its own. It
/// belongs to the server's event loop, and logs each load and unload, whether it succeeds or not.
class Repository {
 public:
  using Model = std::shared_ptr<const ServedModel>;

  Repository(const asio::any_io_executor& executor, const Runtime& runtime,
             RepositoryOptions options, Log& log);

  /// The versions of a model that are served, lowest first, or else only `version`. Throws
  /// `Errc::not_found` if there is none.
  std::vector<Model> versions_of(std::string_view name, std::string_view version) const;
  /// That version, or the highest if `version` is empty.
  Model find(std::string_view name, std::string_view version) const;
  bool serves(std::string_view name) const;
  /// Every version of every model.
  std::vector<Model> served() const;
  const MemoryScope& memory() const { return memory_; }
  std::int64_t max_memory() const { return options_.max_memory; }
  Task<std::vector<ModelState>> index() const;

  /// Reads a model's files, and serves the versions that they call for, one after another. If one
  /// fails, it and the later ones stay as they were. It goes on even if the caller is cancelled.
  Task<> load(std::string name, SwapOptions options);
  /// Loads every model that has not been unloaded. Gives the first failure, if there was one.
  Task<std::exception_ptr> load_all();
  /// Refuses the model's later requests, and completes when the earlier ones have ended and its
  /// memory is free.
  Task<> unload(std::string name);
  /// Cancels the loads in progress, and refuses later ones.
  void stop();

 private:
  struct Entry {
    std::map<std::int64_t, Model> versions;
    std::optional<Supervisor> supervisor;
    std::optional<MemoryScope> memory;
    // It never expires. Every `ServedModel` holds it, so a wait for it ends when the last has gone.
    std::shared_ptr<asio::steady_timer> release;
    std::string_view change;  // "LOADING" or "UNLOADING", while that is in progress.
    asio::cancellation_signal cancel_change;
    std::string failure;  // Of the last load.
    bool is_unloaded = false;
  };

  struct Trimmer;

  const Entry& served_entry(std::string_view name) const;
  Task<std::set<std::string>> names() const;
  /// Throws unless the model exists and can be changed now.
  Task<Entry*> entry_to_change(std::string name);
  static Task<> run_change(Entry& entry, std::string_view state, Task<> change);
  Task<> load_logged(Entry& entry, std::string name, SwapOptions options);
  Task<> load_versions(Entry& entry, std::string name, SwapOptions options);
  Task<> load_version(Entry& entry, const ModelFiles& files, std::int64_t number,
                      SwapOptions options);
  Task<> swap_within_deadline(Entry& entry, Batcher batcher, Predictor next,
                              SwapOptions options) const;
  Task<> unload_logged(Entry& entry, std::string name);
  Task<> stop_subtree(Entry& entry);

  const Runtime& runtime_;
  RepositoryOptions options_;
  Log& log_;
  MemoryScope memory_;
  BlockingPool files_;
  std::shared_ptr<Trimmer> trimmer_;  // It is null once the repository has stopped.
  std::map<std::string, Entry, std::less<>> entries_;  // None is ever erased.
  bool is_stopping_ = false;
};

}  // namespace troupe::server
