#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <troupe/log_directory.hpp>
#include <troupe/onnx.hpp>
#include <troupe/rl/settings.hpp>

#include "arrays.hpp"
#include "call.hpp"
#include "device.hpp"
#include "gil.hpp"
#include "rl_job.hpp"

namespace troupe::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;
using Unlocked = nb::call_guard<WithoutGil>;

/// A kind of environment. Those of this process are reached through the job that uses them.
struct Environment {
  rl::EnvironmentSpec spec_for(const Job& job) const {
    return description.empty() ? spec
                               : detail::gym_environments(spec.name, description, job.connector());
  }
  /// Only then is a worker restarted, since a fault may have harmed the process that it was in.
  bool is_in_processes() const { return spec.make_vector && description.empty(); }

  rl::EnvironmentSpec spec;
  std::string description{};  ///< Only for the environments of this process.
};

/// An agent's network, for acting, evaluating and exporting. Each training has a network of its
/// own, and the weights are shared with this one.
struct Policy {
  Policy(const Runtime& runtime, const rl::Settings& settings, const Environment& environment)
      : root(runtime, {.name = "policy"}),
        spec(environment.spec),
        graph({.seed = settings.seed()}),
        model(settings.model(graph)),
        draw(graph.scope("predict").input("draw", i64, {})),
        mode(model.policy.mode()),
        sample(model.policy.sample({settings.seed(), draw})),
        signature(rl::policy_signature(model, spec)),
        session(root, graph) {}

  void set_weights(const NamedTensors& tensors) const {
    session.variables().restore(graph.variables(), tensors);
  }

  Supervisor root;
  rl::EnvironmentSpec spec;
  Graph graph;
  rl::Model model;
  Value draw, mode, sample;
  Signature signature;
  Session session;
};

/// The actions, and the next state of a recurrent policy.
std::pair<NumpyArray, std::optional<NumpyArray>> act(const Policy& policy, nb::handle observations,
                                                     nb::handle state,
                                                     std::optional<std::int64_t> draw) {
  Feeds feeds{{policy.model.observations, to_tensor(observations)}};
  std::vector<Value> fetches{draw ? policy.sample : policy.mode};
  if (draw) feeds.push_back({policy.draw, scalar(*draw)});
  if (policy.model.state) {
    feeds.push_back({policy.model.state, to_tensor(state)});
    fetches.push_back(policy.model.next_state);
  }
  auto run = policy.session.async_run(std::move(feeds), std::move(fetches), use_request);
  wait_until_done(run);
  Record results = run.get();
  std::optional<NumpyArray> next_state;
  if (policy.model.state) next_state = to_numpy(std::move(results[1]));
  return {to_numpy(std::move(results[0])), next_state};
}

std::chrono::nanoseconds deadline_of(double seconds) {
  constexpr double century = 3e9;
  return std::chrono::duration_cast<std::chrono::nanoseconds>(
      std::chrono::duration<double>(std::min(seconds, century)));
}

std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void bind_settings(nb::module_& module) {
  nb::class_<Checkpoint>(module, "Checkpoint").def_ro("step", &Checkpoint::step);
  module.def(
      "checkpoint_to_start_from",
      [](const Runtime& runtime, const Path& path) {
        return rl::without_episodes(find_checkpoint(runtime, path));
      },
      Unlocked());
  module.def("latest_checkpoint", [](const Runtime& runtime, const Path& folder) {
    const CheckpointDirectory directory(runtime, folder);
    auto loading = directory.async_load_latest(use_request);
    wait_until_done(loading);
    LatestCheckpoint latest = loading.get();
    std::vector<std::string> skipped;
    skipped.reserve(latest.skipped.size());
    for (const Error& error : latest.skipped) skipped.push_back(error.description());
    return std::pair(std::move(latest.checkpoint), skipped);
  });
  module.def(
      "save_checkpoint",
      [](const Runtime& runtime, const Path& folder, const Checkpoint& checkpoint) {
        CheckpointDirectory(runtime, folder).save(checkpoint);
      },
      Unlocked());
  module.def("require_own_model", &require_own_model, Unlocked());

  module.def("setting_names", [] {
    std::vector<std::string> names;
    for (const rl::Setting& setting : rl::all_settings()) names.emplace_back(setting.name);
    return names;
  });
  const auto gym = [](auto member) {
    return [member](const rl::Settings& settings) { return settings.gymnasium_options().*member; };
  };
  nb::class_<rl::Settings>(module, "Settings")
      .def(
          "__init__",
          [](rl::Settings* self, Metadata chosen, const Checkpoint* saved, bool may_differ,
             Metadata keywords) {
            const auto spell = [keywords = std::move(keywords)](std::string_view name) {
              const auto found = keywords.find(std::string(name));
              return found == keywords.end() ? std::string(name) : found->second;
            };
            std::optional<Metadata> metadata;
            if (saved != nullptr) metadata = saved->metadata;
            if (metadata && may_differ) {  // The caller describes the whole environment.
              metadata->erase("env-arg");
              metadata->erase("wrapper");
            }
            new (self) rl::Settings(
                std::move(chosen), metadata,
                {.evaluates = may_differ,
                 .spell = spell,
                 .saved_network = saved != nullptr ? rl::saved_network(*saved) : Tensor()});
          },
          "chosen"_a, "saved"_a.none(), "may_differ"_a, "keywords"_a, Unlocked())
      .def_prop_ro("arguments", gym(&rl::GymnasiumOptions::arguments))
      .def_prop_ro("wrappers", gym(&rl::GymnasiumOptions::wrappers))
      .def_prop_ro("flatten_observations", gym(&rl::GymnasiumOptions::flatten_observations))
      .def_prop_ro("joint_actions", gym(&rl::GymnasiumOptions::joint_actions))
      .def_prop_ro("all", &rl::Settings::all)
      .def(
          "complete",
          [](rl::Settings& self, const Environment& environment, int most_workers) {
            self.complete(environment.spec, most_workers);
          },
          Unlocked());
}

void bind_environment(nb::module_& module) {
  nb::class_<detail::MemoryFile>(module, "MemoryFile")
      .def(nb::init<>())
      .def("fileno", &detail::MemoryFile::descriptor);
  nb::class_<Environment>(module, "Environment")
      .def_static("builtin", [](const std::string& name) { return Environment{rl::builtin(name)}; })
      .def_static("local",
                  [](const std::string& name, const nb::bytes& description) {
                    return Environment{
                        detail::gym_environments(name, text_of(description), nullptr),
                        text_of(description)};
                  })
      .def_static(
          "remote",
          [](const std::string& name, const nb::bytes& description, const Path& python,
             const nb::bytes& factory) {
            return Environment{detail::gym_environments(
                name, text_of(description), detail::gym_processes(name, python, text_of(factory)))};
          })
      .def_prop_ro("reward_threshold",
                   [](const Environment& self) { return self.spec.reward_threshold; });
}

void bind_policy(nb::module_& module) {
  nb::class_<Policy>(module, "Policy")
      .def(nb::init<const Runtime&, const rl::Settings&, const Environment&>(), Unlocked())
      .def_prop_ro(
          "state_size",
          [](const Policy& self) { return self.model.state ? self.model.state.shape()[1] : 0; })
      .def(
          "restore",
          [](const Policy& self, const Checkpoint& saved) {
            self.set_weights(rl::migrate(saved, self.spec).tensors);
          },
          Unlocked())
      .def(
          "close", [](const Policy& self) { self.root.stop(); }, Unlocked())
      .def("act", &act, "observations"_a, "state"_a.none(), "draw"_a.none())
      .def(
          "export",
          [](const Policy& self, const Path& path) {
            write_onnx(path, self.signature,
                       self.session.variables().snapshot(self.graph.variables()));
          },
          Unlocked());
}

void start_probe(Job& job, const std::string& name, const Path& python, const nb::bytes& factory) {
  job.start_worker(
      "probe",
      [connect = detail::gym_processes(name, python, text_of(factory))](
          Worker self, Parent /*team*/, Job::Outcome& outcome) -> Task<> {
        const auto connection = connect(self, 1, std::make_shared<detail::MemoryFile>());
        std::vector<std::string> answers;
        for (const auto request : {detail::GymRequest::reset, detail::GymRequest::spaces})
          answers.push_back(co_await connection->ask(request, 0));
        outcome.value = std::move(answers);
      });
}

void start_learning(Job& job, const rl::Settings& settings, const Environment& environment,
                    const Checkpoint* saved, const std::optional<Path>& logdir,
                    std::int64_t max_steps, std::optional<double> target_return,
                    std::int64_t checkpoint_every, std::int64_t eval_every,
                    std::int64_t eval_episodes, std::optional<std::int64_t> max_episode_steps,
                    double step_deadline, Device device, bool has_callback) {
  rl::AgentOptions options = settings.agent(max_steps);
  options.device = device;
  options.target_return = target_return;
  options.logdir = logdir.value_or(Path());
  options.checkpoint_every = checkpoint_every;
  if (saved != nullptr) options.resume_from = {.checkpoint = *saved};
  options.eval_every = eval_every;
  options.eval_episodes = eval_episodes;
  options.eval_episode_steps = max_episode_steps.value_or(options.eval_episode_steps);
  options.step_deadline = deadline_of(step_deadline);
  if (!environment.is_in_processes()) options.max_failed_rollouts = 0;
  const Graph graph({.seed = options.seed});
  job.start_agent(graph, settings.model(graph), environment.spec_for(job), std::move(options),
                  has_callback);
}

void start_evaluation(Job& job, const Policy& policy, const Environment& environment,
                      std::int64_t episodes, std::uint64_t seed,
                      std::optional<std::int64_t> max_episode_steps,
                      const std::optional<Path>& video, double step_deadline) {
  rl::EvaluationOptions options{.episodes = episodes,
                                .seed = seed,
                                .truncates = max_episode_steps.has_value(),
                                .step_deadline = deadline_of(step_deadline),
                                .video = video.value_or(Path())};
  options.longest_episode = max_episode_steps.value_or(options.longest_episode);
  if (environment.is_in_processes()) options.max_restarts = rl::AgentOptions().max_failed_rollouts;
  options.on_episode = [requests = job.requests()](double total) {
    requests->post({JobRequest::Kind::episode, 0, total});
  };
  job.start_worker(
      "evaluate",
      [session = policy.session, model = policy.model, spec = environment.spec_for(job), options](
          Worker /*self*/, Parent team, Job::Outcome& outcome) -> Task<> {
        outcome.value = co_await rl::async_evaluate(std::move(team), session, model, spec, options);
      });
}

void bind_job(nb::module_& module) {
  nb::class_<Device>(module, "Device").def_static("named", &device_named);
  nb::class_<Job>(module, "Job")
      .def(nb::init<const Runtime&>(), nb::keep_alive<1, 2>())
      .def("probe", &start_probe)
      .def("learn", &start_learning, "settings"_a, "environment"_a, "saved"_a.none(), nb::kw_only(),
           "logdir"_a.none(), "max_steps"_a, "target_return"_a.none(), "checkpoint_every"_a,
           "eval_every"_a, "eval_episodes"_a, "max_episode_steps"_a.none(), "step_deadline"_a,
           "device"_a, "has_callback"_a, Unlocked())
      .def("evaluate", &start_evaluation, "policy"_a, "environment"_a, nb::kw_only(), "episodes"_a,
           "seed"_a, "max_episode_steps"_a.none(), "video"_a.none(), "step_deadline"_a, Unlocked())
      .def("next", &Job::next,
           nb::sig("def next(self, answer: bytes, /) -> tuple[int, int, typing.Any]"))
      .def("abandon", &Job::abandon)
      .def("wait_for_end", &Job::wait_for_end)
      .def_prop_ro("is_abandoned", &Job::is_abandoned)
      .def_prop_ro("has_resumed", &Job::has_resumed)
      .def("stop", &Job::stop)
      .def("result", &Job::result, nb::sig("def result(self) -> typing.Any"))
      .def_prop_ro("has_failed", &Job::has_failed)
      .def("pickled_exception", &Job::pickled_exception)
      .def(
          "share_weights",
          [](const Job& self, const Policy& policy) { policy.set_weights(self.weights()); },
          Unlocked())
      .def(
          "checkpoint", [](const Job& self) { return self.agent().checkpoint(); }, Unlocked())
      .def(
          "export_policies", [](const Job& self) { self.agent().export_policies(); }, Unlocked())
      .def("close", &Job::close, Unlocked());
}

}  // namespace

void bind_rl(nb::module_& module) {
  bind_environment(module);
  bind_settings(module);
  bind_policy(module);
  bind_job(module);
}

}  // namespace troupe::python
