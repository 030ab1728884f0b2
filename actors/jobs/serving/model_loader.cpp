#include "actors/jobs/serving/model_loader.hpp"

#include "actors/jobs/serving/ask.hpp"
#include "actors/services/arrays/scope_ledger.hpp"

namespace troupe::detail {

void ModelLoader::on(Load& message) {
  if (is_stopping_) return;
  const RequestId id = message.reply.id();
  const std::stop_source stop;
  auto ledger = make_ledger(ledger_of(message.options.memory, *host(), Device::cpu()));
  auto read = [file = std::move(message.file), token = stop.get_token(), ledger] {
    return PreparedModel::read(file, token, ledger);
  };
  loads_.emplace(id, Loading{std::move(message), stop});
  auto imported = make_reply<PreparedModel>(
      [self = shared(*this), id](std::exception_ptr error, PreparedModel model) {
        send(*self, Imported{id, std::move(error), std::move(model)});
      });
  scheduler().run_blocking(answering(imported, std::move(read)));
}

void ModelLoader::on(Imported& message) {
  Loading& loading = loads_.at(message.id);
  if (message.error || loading.stop.stop_requested()) return finish(message.id, message.error);
  try {
    loading.predictor = PredictorActor::start(loading.request.parent, std::move(message.model),
                                              loading.request.options);
  } catch (...) {
    return finish(message.id, std::current_exception());
  }
  PredictorActor& predictor = PredictorActor::of(loading.predictor);
  loading.compilation = ask<std::vector<Tensor>>(
      *this, predictor, true, [&](auto& reply) { predictor.compile(std::move(reply)); },
      [id = message.id](std::exception_ptr error, const std::vector<Tensor>& /*none*/) {
        return Compiled{id, std::move(error)};
      });
}

void ModelLoader::finish(RequestId id, const std::exception_ptr& error) {
  {
    auto entry = loads_.extract(id);
    Loading& loading = entry.mapped();
    if (error || loading.stop.stop_requested()) {
      loading.predictor = {};
      loading.request.reply.fail(loading.stop.stop_requested() ? cancelled_error() : error);
    } else {
      loading.request.reply.succeed(std::move(loading.predictor));
    }
  }
  finish_stopping();
}

void ModelLoader::cancel(Loading& loading) {
  loading.stop.request_stop();
  if (loading.predictor) PredictorActor::of(loading.predictor).withdraw(loading.compilation);
}

void ModelLoader::on(Withdraw& message) {
  if (const auto found = loads_.find(message.id); found != loads_.end()) cancel(found->second);
}

void ModelLoader::on(Stop& message) {
  is_stopping_ = true;
  for (auto& [id, loading] : loads_) cancel(loading);
  stop_replies_.push_back(std::move(message.reply));
  finish_stopping();
}

void ModelLoader::finish_stopping() {
  if (!loads_.empty()) return;
  for (Reply<void>& reply : std::exchange(stop_replies_, {})) reply.succeed();
}

}  // namespace troupe::detail
