#include "rl_job.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "gil.hpp"

namespace troupe::python {
namespace {

using Clock = std::chrono::steady_clock;
using detail::GymRequest;

/// Environments that live in this process.
class LocalConnection final : public detail::GymConnection {
 public:
  LocalConnection(const Parent& parent, std::shared_ptr<JobRequests> requests, std::int64_t count,
                  std::shared_ptr<const detail::MemoryFile> memory)
      : requests_(std::move(requests)),
        count_(count),
        memory_(std::move(memory)),
        answers_(parent, {.capacity = 1, .name = "environments"}) {}
  LocalConnection(const LocalConnection&) = delete;
  LocalConnection& operator=(const LocalConnection&) = delete;
  ~LocalConnection() override { requests_->post({JobRequest::Kind::close, id_}); }

  Task<std::string> ask(GymRequest letter, std::uint64_t seed) override {
    JobRequest request{JobRequest::Kind::step, id_, {}, answers_};
    if (letter != GymRequest::step) {
      request.kind = JobRequest::Kind::ask;
      request.value = JobRequest::Ask{letter, seed, count_, memory_};
    }
    requests_->post(std::move(request));
    const Record answer = co_await answers_.async_pop();
    const std::span<const std::uint8_t> body = answer[0].values<std::uint8_t>();
    co_return std::string(body.begin(), body.end());
  }

 private:
  std::shared_ptr<JobRequests> requests_;
  std::int64_t id_ = requests_->new_connection();
  std::int64_t count_;
  std::shared_ptr<const detail::MemoryFile> memory_;
  Queue answers_;
};

/// Null if there is none.
std::shared_ptr<const std::string> pickled_cause(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const detail::PythonException& raised) {
    return raised.pickled;
  } catch (const Error& outer) {
    return pickled_cause(outer.cause());
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is not from Python.
  }
  return nullptr;
}

struct ToPython {
  nb::object operator()(std::monostate /*nothing*/) const { return nb::none(); }
  nb::object operator()(double number) const { return nb::float_(number); }
  nb::object operator()(const std::string& bytes) const {
    return nb::bytes(bytes.data(), bytes.size());
  }
  nb::object operator()(const std::vector<std::string>& answers) const {
    nb::list all;
    for (const std::string& answer : answers) all.append((*this)(answer));
    return all;
  }
  nb::object operator()(const JobRequest::Ask& ask) const {
    return nb::make_tuple(static_cast<int>(ask.letter), ask.seed, ask.count,
                          ask.memory->descriptor());
  }
  nb::object operator()(const rl::Evaluation& evaluation) const {
    return nb::make_tuple(evaluation.returns, evaluation.steps);
  }
  nb::object operator()(const std::shared_ptr<rl::AgentStatus>& status) const {
    return (*this)(*status);
  }
  nb::object operator()(const rl::AgentStatus& status) const {
    nb::dict fields;
    fields["steps"] = status.steps;
    fields["updates"] = status.version;
    fields["episodes"] = status.episodes;
    fields["mean_return"] = status.mean_return;
    fields["eval_return"] = status.eval_return;
    fields["best_eval_return"] = status.best_eval_return;
    fields["losses"] = status.losses;
    fields["max_lag"] = status.max_lag;
    fields["dropped"] = status.dropped;
    fields["restarts"] = status.restarts;
    fields["steps_per_second"] = status.steps_per_second;
    fields["resumed_from_step"] = status.resumed_from_step;
    return fields;
  }
};

}  // namespace

void JobRequests::post(JobRequest request) {
  {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(request));
    has_any_.store(true, std::memory_order_relaxed);
  }
  posted_.notify_one();
}

JobRequest JobRequests::take(bool spins) {
  // A policy usually answers in a few microseconds, which is less than it takes to wake a thread.
  const Clock::time_point until = Clock::now() + std::chrono::microseconds(spins ? 30 : 0);
  while (!has_any_.load(std::memory_order_relaxed) && Clock::now() < until) {
  }

  std::unique_lock lock(mutex_);
  if (!posted_.wait_for(lock, signal_interval, [&] { return !waiting_.empty(); })) return {};
  JobRequest request = std::move(waiting_.front());
  waiting_.pop_front();
  has_any_.store(!waiting_.empty(), std::memory_order_relaxed);
  return request;
}

Job::Job(const Runtime& runtime) : runtime_(runtime) {}

Job::~Job() {
  const WithoutGil released;
  close();
}

detail::GymConnector Job::connector() const {
  return [parent = Parent(runtime_), requests = requests_](
             const Worker& /*self*/, std::int64_t count,
             std::shared_ptr<const detail::MemoryFile> memory) {
    return std::make_unique<LocalConnection>(parent, requests, count, std::move(memory));
  };
}

TreeEventHandler Job::restart_reporter() const {
  return [requests = requests_](const TreeEvent& event) {
    if (event.kind != TreeEvent::Kind::restarted) return;
    requests->post({JobRequest::Kind::restart, 0, Error::blame({}, event.error).message()});
  };
}

void Job::start_agent(const Graph& graph, const rl::Model& model, const rl::EnvironmentSpec& spec,
                      rl::AgentOptions options, bool has_callback) {
  const auto report = [requests = requests_](const rl::AgentStatus& status,
                                             std::optional<Queue> answers) {
    requests->post({JobRequest::Kind::status, 0, std::make_shared<rl::AgentStatus>(status),
                    std::move(answers)});
  };
  if (has_callback) {
    callback_answers_.emplace(runtime_, QueueOptions{.capacity = 1, .name = "callback"});
    options.after_update = [report,
                            answers = *callback_answers_](const rl::AgentStatus& status) -> Task<> {
      report(status, answers);
      try {
        co_await answers.async_pop();
      } catch (const Error& error) {
        if (error.code() != Errc::closed) throw;  // `stop` closes it.
      }
    };
  } else {
    options.after_update = [report, due = Clock::now()](const rl::AgentStatus& status) mutable {
      if (Clock::now() < due) return;
      due = Clock::now() + std::chrono::milliseconds(100);
      report(status, std::nullopt);
    };
  }
  options.on_start = [outcome = outcome_](const rl::AgentStatus& /*status*/) {
    outcome->has_resumed = true;
  };
  options.supervisor.on_event = restart_reporter();
  weights_ = graph.variables();
  agent_.emplace(runtime_, graph, model, spec, std::move(options));
  agent_->async_run(
      [requests = requests_, outcome = outcome_](std::exception_ptr error, rl::AgentStatus status) {
        outcome->error = std::move(error);
        outcome->value = std::move(status);
        requests->post({JobRequest::Kind::done});
      });
  is_running_ = true;
}

void Job::start_worker(std::string name, std::function<Task<>(Worker, Parent, Outcome&)> body) {
  team_.emplace(runtime_,
                SupervisorOptions{.name = std::move(name), .on_event = restart_reporter()});
  const auto run = [body = std::move(body), parent = Parent(*team_),
                    outcome = outcome_](Worker self) -> Task<> {
    try {
      co_await body(std::move(self), parent, *outcome);
    } catch (...) {
      outcome->error = std::current_exception();
    }
  };
  team_->start("main", run, {.restart = Restart::temporary});
  team_->async_join([requests = requests_](const std::exception_ptr& /*in the outcome*/) {
    requests->post({JobRequest::Kind::done});
  });
  is_running_ = true;
}

nb::tuple Job::next(const nb::bytes& answer) {
  process_.require_own();
  const std::span body(static_cast<const std::uint8_t*>(answer.data()), answer.size());
  {
    const WithoutGil released;
    try {
      if (last_.answers) last_.answers->push({tensor(body, {std::ssize(body)})});
    } catch (const Error& error) {  // The sender has stopped.
      if (error.code() != Errc::closed && error.code() != Errc::cancelled) throw;
    }
    last_ = requests_->take(runtime_.threads() > 1);
    is_running_ = last_.kind != JobRequest::Kind::done;
  }
  return nb::make_tuple(static_cast<int>(last_.kind), last_.connection,
                        std::visit(ToPython(), last_.value));
}

void Job::stop() const {
  if (agent_) agent_->request_stop();
  if (callback_answers_) callback_answers_->close();
  if (team_) team_->request_stop();
}

void Job::abandon() {
  if (process_.is_inherited()) return;
  is_abandoned_ = true;
  if (is_running_) stop();
}

void Job::wait_for_end() {
  while (is_running_) {
    process_.require_own();
    {
      const WithoutGil released;
      is_running_ = requests_->take(false).kind != JobRequest::Kind::done;
    }
    if (is_running_ && PyErr_CheckSignals() != 0) nb::raise_python_error();
  }
}

nb::object Job::result() const {
  if (outcome_->error) std::rethrow_exception(outcome_->error);
  if (outcome_->value.index() == 0) throw Error(Errc::cancelled, "the job was stopped");
  return std::visit(ToPython(), outcome_->value);
}

nb::bytes Job::pickled_exception() const {
  const std::shared_ptr<const std::string> pickled = pickled_cause(outcome_->error);
  return pickled ? nb::bytes(pickled->data(), pickled->size()) : nb::bytes("");
}

const rl::Agent& Job::agent() const {
  if (!agent_) throw Error(Errc::closed, "the agent is not learning");
  return *agent_;
}

NamedTensors Job::weights() const { return agent().session().variables().snapshot(weights_); }

void Job::close() {
  agent_.reset();
  team_.reset();
  callback_answers_.reset();
}

}  // namespace troupe::python
