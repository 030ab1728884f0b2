#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>

#include <troupe/rl/agent.hpp>
#include <troupe/rl/gym_connection.hpp>

#include "bindings.hpp"

namespace troupe::python {

/// What a job wants of the Python thread that runs it, or has to tell that thread.
struct JobRequest {
  // troupe/rl/_job.py has the same numbers.
  enum class Kind : std::uint8_t {
    step,     ///< Step the environments of `connection`.
    ask,      ///< Any other request to them. The first one makes them.
    close,    ///< Their worker is done with them.
    status,   ///< The agent's progress. If there is a callback, the learner waits for the answer.
    restart,  ///< A worker has crashed, and this is why.
    episode,  ///< An evaluation's latest return.
    idle,     ///< Nothing has happened for a while, and Python may have signals to handle.
    done,
  };
  struct Ask {
    detail::GymRequest letter;
    std::uint64_t seed;
    std::int64_t count;
    std::shared_ptr<const detail::MemoryFile> memory;  ///< The worker may stop at any time.
  };

  Kind kind = Kind::idle;
  std::int64_t connection = 0;
  std::variant<std::monostate, Ask, std::shared_ptr<rl::AgentStatus>, std::string, double> value{};
  std::optional<Queue> answers{};  ///< Where the sender waits, if it does.
};

/// The requests of one job. troupe's threads post them without waiting, and Python takes them. Each
/// sender has at most a few here, since it waits for its answers or limits its rate.
class JobRequests {
 public:
  void post(JobRequest request);
  /// Gives `Kind::idle` after `signal_interval`. To spin is of use only with a CPU to spare.
  JobRequest take(bool spins);
  std::int64_t new_connection() { return ++connections_; }

 private:
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<JobRequest> waiting_;
  std::atomic<bool> has_any_ = false;
  std::atomic<std::int64_t> connections_ = 0;
};

/// A training, an evaluation or a probe, as the Python thread that runs it sees it. That thread
/// steps the environments and calls the callbacks, so troupe's threads never need the GIL.
class Job {
 public:
  /// What a job leaves behind. It is written before `Kind::done` is posted, and read after.
  struct Outcome {
    std::atomic<bool> has_resumed = false;  ///< This alone may be read at any time.
    std::exception_ptr error{};
    std::variant<std::monostate, rl::AgentStatus, rl::Evaluation, std::vector<std::string>> value{};
  };

  explicit Job(const Runtime& runtime);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  /// Connects workers to environments that this job's Python thread makes.
  detail::GymConnector connector() const;
  /// Reports each restart as a request.
  TreeEventHandler restart_reporter() const;
  const std::shared_ptr<JobRequests>& requests() const { return requests_; }

  /// Trains `model`. With `has_callback`, the learner waits for Python after each update.
  void start_agent(const Graph& graph, const rl::Model& model, const rl::EnvironmentSpec& spec,
                   rl::AgentOptions options, bool has_callback);
  /// Runs `body` in a worker of a supervisor of that name, which it may start more under.
  void start_worker(std::string name, std::function<Task<>(Worker, Parent, Outcome&)> body);

  /// Gives `answer` to the last request. Returns the next request, as its kind, its connection and
  /// its value.
  nb::tuple next(const nb::bytes& answer);
  /// Makes the job end soon, with no more answers from Python. An agent saves a checkpoint first.
  void stop() const;
  /// Stops the job, whose Python thread will not call `next` again. In a forked child it does
  /// nothing, since the job is the parent's.
  void abandon();
  bool is_abandoned() const { return is_abandoned_; }
  /// After `abandon`. Ctrl-C ends the wait, and it can then be repeated.
  void wait_for_end();
  /// Whether the agent has got as far as taking the weights that it was to start from.
  bool has_resumed() const { return outcome_->has_resumed; }
  /// After the end. It throws the job's error.
  nb::object result() const;
  bool has_failed() const { return outcome_->error != nullptr; }
  /// The pickled exception that the job's error goes back to, or else empty.
  nb::bytes pickled_exception() const;

  /// Throws unless an agent has been started, and the job is not closed.
  const rl::Agent& agent() const;
  /// The agent's weights as they are now.
  NamedTensors weights() const;
  /// Stops whatever still runs, and waits for that. Call it without the GIL.
  void close();

 private:
  const Runtime& runtime_;
  std::shared_ptr<JobRequests> requests_ = std::make_shared<JobRequests>();
  std::shared_ptr<Outcome> outcome_ = std::make_shared<Outcome>();
  detail::Process process_;
  JobRequest last_;
  bool is_running_ = false;  // From the start until `Kind::done` is taken.
  bool is_abandoned_ = false;
  std::optional<Queue> callback_answers_;
  std::vector<Variable> weights_;
  std::optional<rl::Agent> agent_;
  std::optional<Supervisor> team_;
};

}  // namespace troupe::python
