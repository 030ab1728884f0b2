#pragma once

#include <map>

#include "actors/jobs/serving/predictor_actor.hpp"

namespace troupe::detail {

/// The actor behind a call of `Predictor::load`, which lets that call be cancelled. It has the
/// model read and imported on the file thread, makes a predictor, and has its plan compiled. A load
/// that is withdrawn or stopped is answered once the work in progress has ended, which it does
/// early.
class ModelLoader final : public Service {
 public:
  explicit ModelLoader(Place place) : Service(std::move(place), "loader", Role::server) {}

  struct Load {
    Parent parent;
    ModelFile file;
    SessionOptions options;
    Reply<Predictor> reply;
  };
  struct Imported {
    RequestId id;
    std::exception_ptr error;
    PreparedModel model;
  };
  struct Compiled {
    RequestId id;
    std::exception_ptr error;
  };

  void on(Load& message);
  void on(Imported& message);
  void on(Compiled& message) { finish(message.id, message.error); }
  void on(Withdraw& message);
  void on(Stop& message);

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

 private:
  struct Loading {
    Load request;
    std::stop_source stop;
    Predictor predictor{};
    RequestId compilation = 0;  // A request to `predictor`.
  };

  static void cancel(Loading& loading);
  void finish(RequestId id, const std::exception_ptr& error);
  void finish_stopping();

  std::map<RequestId, Loading> loads_;
  bool is_stopping_ = false;
  emergency::Vector<Reply<void>> stop_replies_;
};

}  // namespace troupe::detail
