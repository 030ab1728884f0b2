#include "scorer.hpp"

#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_future.hpp>
#include <cmath>

#include <troupe/eigen.hpp>
#include <troupe/troupe.hpp>

namespace {

using namespace troupe;

Task<Tensor> score(const Runtime& runtime, std::string folder) {
  const Predictor model = co_await Predictor::async_load(runtime, folder + "/model.onnx");
  const Batcher batcher(runtime, model);
  const NamedTensors inputs{{"x", read_npy(folder + "/in_x.npy")}};
  const NamedTensors outputs = co_await batcher.async_run(inputs);
  co_return outputs.at("probabilities");
}

}  // namespace

double largest_error(const std::string& folder) {
  boost::asio::io_context loop;
  const Runtime runtime({.executor = loop.get_executor()});
  auto scored = boost::asio::co_spawn(loop, score(runtime, folder), boost::asio::use_future);
  loop.run();
  const Array wanted = runtime.memory().array(read_npy(folder + "/out_probabilities.npy"));
  const Array error = runtime.memory().array(scored.get()) - wanted;
  return as_vector<float>(error.read()).cwiseAbs().maxCoeff();
}
