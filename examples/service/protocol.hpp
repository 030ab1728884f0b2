#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <troupe/signature.hpp>

// The bodies of the Open Inference Protocol (KServe v2), with its extension for binary tensors.
namespace service {

struct InferRequest {
  struct Output {
    std::string name;
    bool is_binary = false;
  };

  std::optional<std::string> id;
  troupe::NamedTensors inputs;
  std::vector<Output> outputs;  ///< If it is empty, the client wants every output.
  bool wants_binary = false;
  std::optional<std::chrono::microseconds> timeout;
};

/// A request's or a response's body: JSON, followed by the bytes of any binary tensors.
struct Body {
  std::string bytes;
  std::optional<std::size_t> json_length;  ///< Unset if the whole body is JSON.
};

/// Throws a `troupe::Error` that says what is wrong with a bad request. Binary tensors point into
/// `body` without a copy where they can.
InferRequest parse_request(const std::shared_ptr<const Body>& body);
Body write_response(const std::string& model, const InferRequest& request,
                    const troupe::NamedTensors& outputs);
/// Whether a request to load a model sets the parameter `force`. `body` may be empty.
bool is_forced_load(std::string_view body);

std::string server_metadata();
std::string model_metadata(const std::string& model, const std::vector<troupe::Port>& inputs,
                           const std::vector<troupe::Port>& outputs);
std::string error_body(const std::string& message);

}  // namespace service
