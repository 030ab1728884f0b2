// The MPI module: a `Transport` on non-blocking calls.
#include <mpi.h>

#include <array>
#include <atomic>
#include <csignal>
#include <new>
#include <stdexcept>
#include <utility>

#include "actors/net/transport.hpp"

namespace troupe::detail {
namespace {

constexpr const char* ended_early = "the program has finalised MPI before its runtime ended";

std::string problem_of(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return text.data();
}

void check(int code) {
  if (code != MPI_SUCCESS) throw std::runtime_error(problem_of(code));
}

bool is_finalized() {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag != 0;
}

/// Protects the application's signals while MPI starts. Open MPI installs handlers that print a
/// stack trace, so this restores the earlier ones. It also blocks the common signals meanwhile, so
/// that MPI's threads inherit that mask and never receive them.
class SignalGuard {
 public:
  SignalGuard() {
    for (int number = 1; number < SIGRTMIN; ++number)
      ::sigaction(number, nullptr, &actions_.at(number));
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2})
      sigaddset(&blocked, number);
    pthread_sigmask(SIG_BLOCK, &blocked, &mask_);
  }
  SignalGuard(const SignalGuard&) = delete;
  SignalGuard& operator=(const SignalGuard&) = delete;
  ~SignalGuard() {
    for (int number = 1; number < SIGRTMIN; ++number)
      ::sigaction(number, &actions_.at(number), nullptr);
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
  }

 private:
  std::array<struct sigaction, NSIG> actions_{};
  sigset_t mask_{};
};

/// The MPI library's lifetime. MPI can start only once in a process, so if troupe starts it, it
/// lasts until the process exits.
class Library {
 public:
  /// Each transport holds the library. If one is still open when the process exits, MPI is
  /// therefore not finalised, which would wait for ranks that are not ending.
  static std::shared_ptr<Library> get() {
    static const auto library = std::make_shared<Library>();
    return library;
  }

  Library() {
    int is_initialized = 0;
    MPI_Initialized(&is_initialized);
    is_external = is_initialized != 0;
    if (is_external) return;
    const SignalGuard signals;
    int provided = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided));
    must_finalize = true;
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() {
    if (must_finalize && !is_finalized()) MPI_Finalize();
  }

  bool is_external = false;  ///< The application started MPI, and so makes calls of its own.
  /// Cleared when a rank is lost, because finalising waits for every rank. The launcher ends the
  /// remaining ranks when a process exits without finalising.
  std::atomic<bool> must_finalize = false;
};

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(const int* communicator) {
    if (is_finalized()) throw std::runtime_error("MPI has been finalised");
    library_ = Library::get();
    int level = 0;
    MPI_Query_thread(&level);
    // MPI_THREAD_SERIALIZED is not enough for an application that calls MPI itself, since it cannot
    // know when troupe polls.
    if (level < (library_->is_external ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED)) {
      throw std::runtime_error(
          "troupe calls MPI from its own threads at any time, so MPI_THREAD_SERIALIZED and lower "
          "levels are unsafe. Start MPI with MPI_Init_thread and MPI_THREAD_MULTIPLE");
    }
    MPI_Comm original = communicator != nullptr ? MPI_Comm_f2c(*communicator) : MPI_COMM_WORLD;
    if (original == MPI_COMM_NULL || original == MPI_Comm{})
      throw std::runtime_error("the handle is not that of a communicator");
    // A duplicate communicator keeps troupe's messages apart from the application's.
    check(MPI_Comm_dup(original, &communicator_));
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &size_);
  }
  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;
  ~MpiTransport() override {
    if (!is_abandoned_ && !is_finalized()) MPI_Comm_free(&communicator_);
  }

  int rank() const noexcept override { return rank_; }
  int size() const noexcept override { return size_; }

  void send(int peer, Lane lane, std::span<const std::byte> bytes, Ticket ticket) override {
    begin(ticket, [&](MPI_Request& request) {
      return MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, peer,
                       static_cast<int>(lane), communicator_, &request);
    });
  }

  void receive(int peer, Lane lane, std::span<std::byte> buffer, Ticket ticket) override {
    begin(ticket, [&](MPI_Request& request) {
      return MPI_Irecv(buffer.data(), static_cast<int>(buffer.size()), MPI_BYTE, peer,
                       static_cast<int>(lane), communicator_, &request);
    });
  }

  std::optional<Arrival> probe() override {
    if (is_finalized()) throw std::runtime_error(ended_early);
    int is_there = 0;
    MPI_Status status{};
    // Open MPI checks for a message before it makes progress, so only a second probe sees a message
    // that the first one brought in.
    for (int look = 0; look < 2 && is_there == 0; ++look) {
      check(MPI_Iprobe(MPI_ANY_SOURCE, static_cast<int>(Lane::head), communicator_, &is_there,
                       &status));
    }
    if (is_there == 0) return std::nullopt;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    return Arrival{status.MPI_SOURCE, static_cast<std::size_t>(bytes)};
  }

  void collect(std::vector<Outcome>& ended) override {
    if (is_finalized()) throw std::runtime_error(ended_early);
    for (Outcome& outcome : std::exchange(refused_, {})) ended.push_back(std::move(outcome));
    if (requests_.empty()) return;
    indices_.resize(requests_.size());
    statuses_.resize(requests_.size());
    int count = 0;
    const int code = MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count,
                                  indices_.data(), statuses_.data());
    if (code != MPI_ERR_IN_STATUS) check(code);
    for (int i = 0; i < count; ++i) {
      const int error = code == MPI_SUCCESS ? code : statuses_[i].MPI_ERROR;
      ended.push_back({tickets_[indices_[i]], error == MPI_SUCCESS ? "" : problem_of(error)});
      requests_[indices_[i]] = MPI_REQUEST_NULL;
    }
    std::size_t kept = 0;
    for (std::size_t i = 0; i < requests_.size(); ++i) {
      if (requests_[i] == MPI_REQUEST_NULL) continue;
      requests_[kept] = requests_[i];
      tickets_[kept++] = tickets_[i];
    }
    requests_.resize(kept);
    tickets_.resize(kept);
  }

  void abandon(std::shared_ptr<void> memory) noexcept override {
    is_abandoned_ = true;
    library_->must_finalize = false;
    // A transfer that has been matched cannot be cancelled, so its memory is never freed.
    if (!requests_.empty())
      std::ignore = new (std::nothrow) std::shared_ptr<void>(std::move(memory));
  }

 private:
  template <class Begin>
  void begin(Ticket ticket, Begin call) {
    if (is_finalized()) return;  // The next `collect` reports it.
    MPI_Request request = MPI_REQUEST_NULL;
    if (const int code = call(request); code != MPI_SUCCESS) {
      refused_.push_back({ticket, problem_of(code)});
      return;
    }
    requests_.push_back(request);
    tickets_.push_back(ticket);
  }

  std::shared_ptr<Library> library_;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  bool is_abandoned_ = false;
  std::vector<MPI_Request> requests_;
  std::vector<Ticket> tickets_;  // One for each of `requests_`.
  std::vector<Outcome> refused_;
  std::vector<int> indices_;
  std::vector<MPI_Status> statuses_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] OpenTransport troupe_open_mpi;

Transport* troupe_open_mpi(const int* communicator, std::string* problem) noexcept {
  try {
    return new MpiTransport(communicator);
  } catch (const std::exception& error) {
    *problem = error.what();
    return nullptr;
  }
}

}  // namespace troupe::detail
