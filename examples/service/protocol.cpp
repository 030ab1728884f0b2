#include "protocol.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include <troupe/runtime.hpp>

namespace service {
namespace {

using namespace troupe;
using nlohmann::json;

/// The protocol's name for an element type.
std::string datatype_of(DType dtype) {
  if (dtype == boolean) return "BOOL";
  if (dtype == bf16) return "BF16";
  const std::string kind = is_floating(dtype) ? "FP" : (is_unsigned(dtype) ? "UINT" : "INT");
  return kind + std::to_string(8 * size_of(dtype));
}

void require(bool holds, const std::string& fault) {
  if (!holds) throw Error(Errc::invalid_argument, fault);
}

std::string text_of(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

json describe(const std::string& name, DType dtype, const Shape& shape) {
  return {{"name", name},
          {"datatype", datatype_of(dtype)},
          {"shape", std::vector(shape.dims().begin(), shape.dims().end())}};
}

/// The entry `name` in the "parameters" of `owner`, or null if there is none.
const json* parameter(const json& owner, const char* name) {
  const auto all = owner.find("parameters");
  return all != owner.end() && all->contains(name) ? &all->at(name) : nullptr;
}

bool flag(const json& owner, const char* name, bool fallback) {
  const json* value = parameter(owner, name);
  return value != nullptr ? value->get<bool>() : fallback;
}

std::int64_t count_of(const json& value, const std::string& what) {
  require(value.is_number_unsigned() && value.get<std::int64_t>() >= 0,
          what + " must be a whole number that is not negative");
  return value.get<std::int64_t>();
}

TensorType type_of(const json& input) {
  const auto datatype = input.at("datatype").get<std::string>();
  const auto* known = std::ranges::find(
      dtype_table, datatype, [](const DTypeTraits& row) { return datatype_of(row.dtype); });
  require(known != dtype_table.end(),
          "the datatype " + datatype.substr(0, 20) + " is not supported");
  std::vector<std::int64_t> dims;
  for (const json& dim : input.at("shape").get_ref<const json::array_t&>())
    dims.push_back(count_of(dim, "a dimension"));
  return {known->dtype, Shape(dims)};
}

template <class T>
T element_of(const json& value) {
  bool fits = std::same_as<T, bool> ? value.is_boolean() : value.is_number();
  if constexpr (std::integral<T> && !std::same_as<T, bool>) {
    fits = value.is_number_unsigned()
               ? std::in_range<T>(value.get<std::uint64_t>())
               : value.is_number_integer() && std::in_range<T>(value.get<std::int64_t>());
  }
  if (!fits)
    throw Error(Errc::invalid_argument, "its data has an element that is not of its datatype");
  return static_cast<T>(value.get<std::conditional_t<Half<T>, double, T>>());
}

/// Appends the elements of `data`, which may be flat or nested up to a tensor's highest rank.
template <class T>
void add_elements(const json& data, int depth, std::vector<T>& elements) {
  if (!data.is_array() || depth > Shape::max_rank) {
    elements.push_back(element_of<T>(data));
    return;
  }
  for (const json& item : data) add_elements(item, depth + 1, elements);
}

Tensor listed_tensor(const TensorType& type, const json& data) {
  return visit_dtype(type.dtype, [&]<class T>(T) {
    std::vector<T> elements;
    add_elements(data, 0, elements);
    return tensor(elements, type.shape);
  });
}

Tensor binary_tensor(const TensorType& type, std::string_view bytes,
                     const std::shared_ptr<const Body>& body) {
  require(type.dtype != boolean ||
              bytes.find_first_not_of(std::string_view("\0\1", 2)) == std::string_view::npos,
          "it has a boolean that is neither 0 nor 1");
  if (reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(type.dtype) == 0)
    return Tensor::borrow(type, bytes.data(), body);
  return visit_dtype(type.dtype, [&]<class T>(T) {
    return Tensor::generate<T>(type.shape, [&](auto out) {
      bytes.copy(reinterpret_cast<char*>(out.data()), bytes.size());
    });
  });
}

/// If the input is binary, this removes its bytes from the front of `binary`.
Tensor read_input(const json& input, std::string_view& binary,
                  const std::shared_ptr<const Body>& body) {
  const TensorType type = type_of(input);
  const json* size = parameter(input, "binary_data_size");
  if (size == nullptr) return listed_tensor(type, input.at("data"));
  require(count_of(*size, "binary_data_size") == type.bytes() && type.bytes() <= std::ssize(binary),
          to_string(type) + " needs " + std::to_string(type.bytes()) + " bytes of binary data");
  return binary_tensor(
      type, std::exchange(binary, binary.substr(type.bytes())).substr(0, type.bytes()), body);
}

InferRequest read_request(const json& header, std::string_view binary,
                          const std::shared_ptr<const Body>& body) {
  InferRequest request{.wants_binary = flag(header, "binary_data_output", false)};
  if (header.contains("id")) request.id = header["id"].get<std::string>();
  if (const json* timeout = parameter(header, "timeout");
      timeout != nullptr && count_of(*timeout, "timeout") > 0)
    request.timeout.emplace(timeout->get<std::int64_t>());
  for (const json& input : header.at("inputs").get_ref<const json::array_t&>()) {
    const auto name = input.at("name").get<std::string>();
    try {
      require(request.inputs.emplace(name, read_input(input, binary, body)).second,
              "it is given twice");
    } catch (const Error&) {
      throw Error::blame("the input \"" + name + '"', std::current_exception());
    }
  }
  require(binary.empty(), "the body has binary data that no input takes");
  if (!header.contains("outputs")) return request;
  for (const json& output : header["outputs"].get_ref<const json::array_t&>())
    request.outputs.push_back(
        {output.at("name").get<std::string>(), flag(output, "binary_data", request.wants_binary)});
  return request;
}

/// Refuses deeply nested JSON, for which the parser would allocate a hundred bytes per bracket.
void require_shallow(std::string_view text) {
  constexpr int deepest = 32;
  bool is_quoted = false;
  int depth = 0;
  for (std::size_t i = 0; i < text.size() && depth >= 0 && depth <= deepest; ++i) {
    if (text[i] == '"') is_quoted = !is_quoted;
    if (is_quoted) {
      if (text[i] == '\\') ++i;
    } else if (text[i] == '[' || text[i] == '{') {
      ++depth;
    } else if (text[i] == ']' || text[i] == '}') {
      --depth;
    }
  }
  require(depth <= deepest, "the body is nested more than 32 deep");
}

/// Appends each element with the fewest digits that read back as the same number. NaN and the
/// infinities become null, because JSON cannot express them.
void add_data(std::string& text, const Tensor& tensor) {
  visit_dtype(tensor.dtype(), [&]<class T>(T) {
    for (const T value : tensor.values<T>()) {
      if (text.back() != '[') text += ',';
      if constexpr (std::same_as<T, bool>) {
        text += value ? "true" : "false";
      } else if (std::array<char, 32> digits{}; std::isfinite(static_cast<double>(value))) {
        text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), +value).ptr);
      } else {
        text += "null";
      }
    }
  });
}

}  // namespace

InferRequest parse_request(const std::shared_ptr<const Body>& body) {
  const std::string_view bytes = body->bytes;
  const std::size_t length = body->json_length.value_or(bytes.size());
  require(length <= bytes.size(), "Inference-Header-Content-Length is more than the body has");
  require_shallow(bytes.substr(0, length));
  try {
    return read_request(json::parse(bytes.substr(0, length)), bytes.substr(length), body);
  } catch (const json::exception& error) {
    throw Error(Errc::invalid_argument, "the body is not an inference request: " +
                                            std::string(error.what()).substr(0, 300));
  }
}

Body write_response(const std::string& model, const InferRequest& request,
                    const NamedTensors& outputs) {
  NamedTensors unsent = outputs;
  std::vector<InferRequest::Output> wanted = request.outputs;
  for (const auto& [name, output] : outputs) {
    if (request.outputs.empty()) wanted.push_back({name, request.wants_binary});
  }
  Body body{R"({"model_name":)" + text_of(model) +
            (request.id ? R"(,"id":)" + text_of(*request.id) : "") + R"(,"outputs":[)"};
  std::vector<Tensor> binary;
  for (const auto& [name, is_binary] : wanted) {
    const auto found = unsent.extract(name);
    require(!found.empty(), "the model has no output \"" + name + "\", or it is asked for twice");
    const Tensor& output = found.mapped();
    json entry = describe(name, output.dtype(), output.shape());
    if (is_binary)
      entry["parameters"]["binary_data_size"] = binary.emplace_back(output).type().bytes();
    body.bytes += (body.bytes.back() == '[' ? "" : ",") + text_of(entry);
    if (is_binary) continue;
    body.bytes.replace(body.bytes.size() - 1, 1, R"(,"data":[)");
    add_data(body.bytes, output);
    body.bytes += "]}";
  }
  body.bytes += "]}";
  if (!binary.empty()) body.json_length = body.bytes.size();
  for (const Tensor& output : binary)
    body.bytes.append(reinterpret_cast<const char*>(output.bytes().data()), output.bytes().size());
  return body;
}

bool is_forced_load(std::string_view body) {
  if (body.empty()) return false;
  require_shallow(body);
  try {
    return flag(json::parse(body), "force", false);
  } catch (const json::exception& error) {
    throw Error(Errc::invalid_argument,
                std::string("the body is not a request to load a model: ") + error.what());
  }
}

std::string server_metadata() {
  return text_of(
      {{"name", "troupe"}, {"version", version()}, {"extensions", {"binary_tensor_data"}}});
}

std::string model_metadata(const std::string& model, const std::vector<Port>& inputs,
                           const std::vector<Port>& outputs) {
  const auto list = [](const std::vector<Port>& ports) {
    json all = json::array();
    for (const Port& port : ports)
      all.push_back(describe(port.name, port.dtype, port.shape.value_or(Shape{any_dim})));
    return all;
  };
  return text_of({{"name", model},
                  {"versions", {"1"}},
                  {"platform", "onnx_onnxv1"},
                  {"inputs", list(inputs)},
                  {"outputs", list(outputs)}});
}

std::string error_body(const std::string& message) { return text_of({{"error", message}}); }

}  // namespace service
