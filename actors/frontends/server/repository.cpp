#include "actors/frontends/server/repository.hpp"

#include <fmt/format.h>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/redirect_error.hpp>

#include "actors/frontends/server/json.hpp"

namespace troupe::server {
namespace {

// A swap tries the new model on earlier requests, and a faulty model might never answer them.
constexpr std::chrono::minutes swap_deadline{1};
constexpr std::chrono::milliseconds time_for_actors_to_stop{500};

/// How the model's requests are joined, or why they are not, and whether it generates.
std::string describe(const ServedModel& model) {
  std::string text;
  if (const auto& generator = model.generation.generator) {
    text = fmt::format("it generates sequences of up to {} tokens", generator->max_length());
    if (!generator->obstacle().empty())
      text += ", one token in each step: " + generator->obstacle();
  } else if (!model.generation.obstacle.empty()) {
    text = "it cannot generate: " + model.generation.obstacle;
  }
  if (!text.empty()) text += ". For infer, ";
  const BatchAxes axes = model.batcher.batch_axes();
  if (axes.inputs.empty()) return text + "each request runs alone: " + axes.obstacle;
  std::vector<std::string> parts;
  for (const auto& [name, axis] : axes.inputs) {
    if (parts.size() < 4) parts.push_back(fmt::format("axis {} of \"{}\"", axis, name));
  }
  if (axes.inputs.size() > parts.size()) parts.emplace_back("and so on");
  return fmt::format("{}requests are joined along {}", text, fmt::join(parts, ", "));
}

/// As Triton does, it takes open first axes for a batch, unless the configuration says otherwise.
bool has_rows(const ModelConfig& config, const Predictor& model) {
  const auto has_dims = [](const TensorConfig& output) { return output.shape.has_value(); };
  return config.max_batch_size > 0 || (std::ranges::none_of(config.outputs, has_dims) &&
                                       std::ranges::all_of(model.outputs(), may_have_rows));
}

[[noreturn]] void refuse_name(std::string_view name) {
  throw Error(Errc::not_found,
              "there is no model " + excerpt(name) + ". POST /v2/repository/index lists them");
}

}  // namespace

/// Returns the pages of a model that has gone to the operating system. The heap would keep them,
/// and a cgroup counts them.
struct Repository::Trimmer {
  void trim_soon() {
    timer.expires_after(time_for_actors_to_stop);
    timer.async_wait([pool = files, scope = memory](const boost::system::error_code& ended_early) {
      if (!ended_early) pool.async_run([scope] { scope.trim(); }, [](const std::exception_ptr&) {});
    });
  }

  asio::steady_timer timer;
  BlockingPool files;
  MemoryScope memory;
};

Repository::Repository(const asio::any_io_executor& executor, const Runtime& runtime,
                       RepositoryOptions options, Log& log)
    : runtime_(runtime),
      options_(std::move(options)),
      log_(log),
      memory_(runtime.memory().nest({.name = "models", .max_bytes = options_.max_memory})),
      files_(runtime, {.name = "repository"}),
      trimmer_(std::make_shared<Trimmer>(Trimmer{asio::steady_timer(executor), files_, memory_})) {}

const Repository::Entry& Repository::served_entry(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse_name(name);
  if (found->second.versions.empty())
    throw Error(Errc::not_found, fmt::format("the model \"{}\" is not loaded", name));
  return found->second;
}

Repository::Model Repository::find(std::string_view name, std::string_view version) const {
  const Entry& entry = served_entry(name);
  if (version.empty()) return entry.versions.rbegin()->second;
  for (const auto& [number, model] : entry.versions) {
    if (model->info.version == version) return model;
  }
  throw Error(Errc::not_found,
              fmt::format("version {} of \"{}\" is not served", excerpt(version), name));
}

std::vector<Repository::Model> Repository::versions_of(std::string_view name,
                                                       std::string_view version) const {
  if (!version.empty()) return {find(name, version)};
  std::vector<Model> models;
  for (const auto& [number, model] : served_entry(name).versions) models.push_back(model);
  return models;
}

bool Repository::serves(std::string_view name) const {
  const auto found = entries_.find(name);
  return found != entries_.end() && !found->second.versions.empty();
}

std::vector<Repository::Model> Repository::served() const {
  std::vector<Model> models;
  for (const auto& [name, entry] : entries_) {
    for (const auto& [number, model] : entry.versions) models.push_back(model);
  }
  return models;
}

Task<std::set<std::string>> Repository::names() const {
  std::set<std::string> names{options_.defaults.name};
  const auto list = [root = options_.path] { return list_models(root); };
  if (options_.is_folder) names = co_await files_.async_run(list);
  for (const auto& [name, entry] : entries_) {
    if (!entry.versions.empty()) names.insert(name);
  }
  co_return names;
}

Task<std::vector<ModelState>> Repository::index() const {
  std::vector<ModelState> states;
  for (const std::string& name : co_await names()) {
    const auto found = entries_.find(name);
    if (found == entries_.end()) {
      states.push_back({name, "", "UNAVAILABLE", "it has not been loaded"});
      continue;
    }
    const Entry& entry = found->second;
    for (const auto& [number, model] : entry.versions)
      states.push_back({name, model->info.version, "READY", ""});
    if (!entry.versions.empty()) continue;
    if (!entry.change.empty()) {
      states.push_back({name, "", std::string(entry.change), ""});
    } else {
      states.push_back({name, "", "UNAVAILABLE", entry.is_unloaded ? "unloaded" : entry.failure});
    }
  }
  co_return states;
}

// A client's name is only compared with those that the folder lists, so it cannot lead elsewhere.
Task<Repository::Entry*> Repository::entry_to_change(std::string name) {
  const std::set<std::string> known = co_await names();
  if (is_stopping_) throw Error(Errc::closed, "the server is stopping");
  if (!known.contains(name)) refuse_name(name);
  Entry& entry = entries_[name];
  if (!entry.change.empty())
    throw Error(Errc::overloaded, "the model is already being loaded or unloaded");
  co_return &entry;
}

// The change is a coroutine of its own, so that a client who leaves cannot stop it halfway.
Task<> Repository::run_change(Entry& entry, std::string_view state, Task<> change) {
  const asio::any_io_executor executor = co_await asio::this_coro::executor;
  entry.change = state;
  const std::shared_ptr<void> at_the_end(nullptr, [&entry](void*) {
    entry.change = {};
    entry.cancel_change.slot().clear();
  });
  co_await asio::co_spawn(
      executor, std::move(change),
      asio::bind_cancellation_slot(entry.cancel_change.slot(), asio::use_awaitable));
}

Task<> Repository::load(std::string name, SwapOptions options) {
  Entry& entry = *co_await entry_to_change(name);
  co_await run_change(entry, "LOADING", load_logged(entry, name, options));
}

Task<std::exception_ptr> Repository::load_all() {
  std::exception_ptr first_failure;
  for (const std::string& name : co_await names()) {
    Entry& entry = entries_[name];
    if (is_stopping_ || entry.is_unloaded) continue;
    if (!entry.change.empty()) {
      log_.write(fmt::format("left out {}, which is already being loaded or unloaded", name));
      continue;
    }
    try {
      co_await run_change(entry, "LOADING", load_logged(entry, name, SwapOptions()));
    } catch (const Error&) {
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  co_return first_failure;
}

Task<> Repository::load_logged(Entry& entry, std::string name, SwapOptions options) {
  entry.is_unloaded = false;
  std::exception_ptr failure;
  try {
    co_await load_versions(entry, name, options);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  if (failure && is_stopping_) throw Error(Errc::closed, "the server is stopping");
  if (!failure) co_return;

  const Error error = Error::blame({}, failure);
  entry.failure = error.description();
  const bool is_served = !entry.versions.empty();
  log_.write(fmt::format("{} {}: {}", is_served ? "keeping the old model" : "cannot load", name,
                         entry.failure));
  if (!is_served) co_await stop_subtree(entry);
  // The model was found, so a missing file must not look like a missing route.
  const bool blames_files = error.code() == Errc::not_found || error.code() == Errc::io ||
                            error.code() == Errc::unavailable;
  throw Error(blames_files ? Errc::invalid_argument : error.code(), entry.failure);
}

Task<> Repository::load_versions(Entry& entry, std::string name, SwapOptions options) {
  ModelConfig defaults = options_.defaults;
  defaults.name = name;
  ModelFiles files{.config = defaults, .versions = {{1, options_.path}}};
  const auto read = [folder = options_.path / name, defaults] {
    return read_model_folder(folder, defaults);
  };
  if (options_.is_folder) files = co_await files_.async_run(read);
  const auto open_gpu = [this, device = files.config.device] {
    try {
      runtime_.memory(device);
    } catch (const Error& error) {
      throw Error(error.code(),
                  "its instance_group asks for a GPU, and not KIND_CPU: " + error.message());
    }
  };
  if (!files.config.device.is_cpu()) co_await files_.async_run(open_gpu);
  if (!entry.supervisor) {
    entry.supervisor.emplace(runtime_, SupervisorOptions{.name = name});
    entry.memory = memory_.nest({.name = name});
    entry.release = std::make_shared<asio::steady_timer>(co_await asio::this_coro::executor,
                                                         asio::steady_timer::time_point::max());
  }
  for (const auto& [number, file] : files.versions)
    co_await load_version(entry, files, number, options);
  std::erase_if(entry.versions, [&](const auto& version) {
    if (files.versions.contains(version.first)) return false;
    log_.write(fmt::format("unloaded {} version {}", name, version.first));
    return true;
  });
  if (!files.config.unused.empty()) {
    log_.write(fmt::format("these settings of {} only tune Triton, and have no effect: {}", name,
                           fmt::join(files.config.unused, ", ")));
  }
}

// NOLINTBEGIN(*-unchecked-optional-access): a model that is being loaded has its subtree.
Task<> Repository::load_version(Entry& entry, const ModelFiles& files, std::int64_t number,
                                SwapOptions options) {
  const auto start = std::chrono::steady_clock::now();
  const ModelConfig& config = files.config;
  const Supervisor supervisor = *entry.supervisor;
  const std::filesystem::path file = files.versions.at(number);
  const auto named = [number](const char* kind) { return fmt::format("{}-v{}", kind, number); };

  const SessionOptions session{
      .device = config.device, .memory = entry.memory, .name = named("session")};
  const Predictor predictor = co_await Predictor::async_load(supervisor, file, session);
  ModelInterface interface(config, predictor);
  const GeneratorOptions limits{.max_cache_bytes = config.max_cache_bytes,
                                .memory = entry.memory,
                                .max_waiting = config.batching.max_waiting,
                                .name = named("generator")};
  const auto make_generation = [=] { return Generation::of(supervisor, predictor, file, limits); };
  Generation generation = co_await files_.async_run(make_generation);

  // A new version or a new configuration may change the interface on purpose, so it gets a new
  // batcher. Otherwise the old batcher checks that the new model can serve the same clients.
  const Model old = entry.versions.contains(number) ? entry.versions.at(number) : nullptr;
  const bool keeps_batcher = old && old->config_text == files.config_text;
  if (keeps_batcher && old->generation.generator && !generation.generator && !options.force)
    throw Error(Errc::invalid_argument, "the new model cannot generate. " + generation.obstacle);
  if (keeps_batcher) co_await swap_within_deadline(entry, old->batcher, predictor, options);
  BatcherOptions batching = config.batching;
  batching.name = named("batcher");
  const auto at_its_end = [release = entry.release, weak = std::weak_ptr(trimmer_)](void*) {
    if (const auto trimmer = weak.lock()) trimmer->trim_soon();
  };
  const Model model = std::make_shared<ServedModel>(ServedModel{
      .config = config,
      .config_text = files.config_text,
      .info = {config.name, std::to_string(number), has_rows(config, predictor), files.labels},
      .interface = std::move(interface),
      .memory = *entry.memory,
      .batcher = keeps_batcher ? old->batcher : Batcher(supervisor, predictor, batching),
      .generation = std::move(generation),
      .history = keeps_batcher ? old->history : std::make_shared<ServedModel::History>(),
      .log = log_,
      .at_its_end = {nullptr, at_its_end}});
  if (!keeps_batcher && !entry.versions.empty()) {
    const Model predecessor = old ? old : entry.versions.rbegin()->second;
    model->batcher.copy_estimates_from(predecessor->batcher);
    model->history->prompts.copy_rate_from(predecessor->history->prompts);
  }
  entry.versions[number] = model;
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  log_.write(fmt::format("{} {} version {} in {:.3f} s: {}", old ? "swapped in" : "loaded",
                         config.name, number, took.count(), describe(*model)));
}
// NOLINTEND(*-unchecked-optional-access)

Task<> Repository::swap_within_deadline(Entry& entry, Batcher batcher, Predictor next,
                                        SwapOptions options) const {
  asio::steady_timer deadline(co_await asio::this_coro::executor, swap_deadline);
  deadline.async_wait([&entry](const boost::system::error_code& ended_early) {
    if (!ended_early) entry.cancel_change.emit(asio::cancellation_type::terminal);
  });
  try {
    co_await batcher.async_swap(next, options);
  } catch (const Error& error) {
    if (error.code() != Errc::cancelled || is_stopping_) throw;
    throw Error(Errc::deadline_exceeded, "the new model did not answer a request within a minute");
  }
}

Task<> Repository::unload(std::string name) {
  Entry& entry = *co_await entry_to_change(name);
  co_await run_change(entry, "UNLOADING", unload_logged(entry, name));
}

Task<> Repository::unload_logged(Entry& entry, std::string name) {
  entry.is_unloaded = true;
  co_await stop_subtree(entry);
  log_.write("unloaded " + name);
}

Task<> Repository::stop_subtree(Entry& entry) {
  entry.versions.clear();
  if (!entry.supervisor) co_return;
  const Supervisor supervisor = *std::exchange(entry.supervisor, std::nullopt);
  entry.memory.reset();
  if (entry.release.use_count() > 1) {
    asio::steady_timer& timer = *entry.release;
    entry.release.reset();
    boost::system::error_code released;
    co_await timer.async_wait(asio::redirect_error(asio::use_awaitable, released));
  }
  co_await supervisor.async_stop();
  if (trimmer_) trimmer_->trim_soon();
}

void Repository::stop() {
  is_stopping_ = true;
  trimmer_.reset();
  for (auto& [name, entry] : entries_) {
    // An unload ends by itself, with the requests that it waits for.
    if (entry.change == "LOADING") entry.cancel_change.emit(asio::cancellation_type::terminal);
  }
}

}  // namespace troupe::server
