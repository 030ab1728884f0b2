#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <troupe/signature.hpp>

#include "actors/frontends/server/message.hpp"

// The bodies of `infer` in the Open Inference Protocol, with Triton's extensions for binary tensors
// and for classification. Large bodies are read and written in short turns of the event loop.
namespace troupe::server {

/// The header field that gives the length of a body's JSON, if binary tensors follow it.
inline constexpr const char* json_length_field = "Inference-Header-Content-Length";

struct InferRequest {
  struct Output {
    std::string name;
    bool is_binary = false;
    /// If it is not 0, the client wants this many of the highest scores, in place of the tensor.
    std::int64_t classes = 0;
  };

  std::optional<std::string> id{};
  NamedTensors inputs{};
  std::vector<Output> outputs{};  ///< If it is empty, the client wants every output.
  bool wants_binary = false;      ///< For every output, if `outputs` is empty.
  std::optional<std::chrono::microseconds> timeout{};
};

/// What an answer needs to know of the model that gave it.
struct ModelInfo {
  std::string name;
  std::string version = "1";
  /// Whether the first axis of each output is a batch. As in Triton, each row of an output is then
  /// classified by itself. Otherwise the whole output is one list of scores.
  bool is_batched = true;
  /// For `classification`: the names of the classes, for those outputs that have them.
  std::map<std::string, std::vector<std::string>> labels{};
};

/// The protocol's name for an element type, such as "FP32".
std::string_view datatype_of(DType dtype);

/// Throws an `Error` that says what is wrong with a bad request. Binary tensors point into the
/// request's body without a copy where they can.
Task<InferRequest> read_infer_request(Request request);
/// Throws `Errc::invalid_argument` if `request` asks for an output that is not in `outputs`. The
/// references must stay valid until it completes.
Task<Response> write_infer_response(const ModelInfo& model, const InferRequest& request,
                                    const NamedTensors& outputs);

}  // namespace troupe::server
