#include "actors/frontends/server/metadata.hpp"

#include <troupe/runtime.hpp>

#include "actors/frontends/server/json.hpp"
#include "actors/frontends/server/protocol.hpp"

namespace troupe::server {

bool is_forced_load(std::string_view body) {
  if (body.empty()) return false;
  const Json request = parse_object(body);
  return flag_of(parameters_of(request, {"force"}), "force", false);
}

std::string server_metadata() {
  return to_text({{"name", "troupe"},
                  {"version", version()},
                  {"extensions", Json::array({"binary_tensor_data", "classification"})}});
}

std::string model_metadata(const std::string& model, const std::vector<Port>& inputs,
                           const std::vector<Port>& outputs) {
  const auto list = [](const std::vector<Port>& ports) {
    Json all = Json::array();
    for (const Port& port : ports) {
      const Shape shape = port.shape.value_or(Shape{any_dim});
      all.push_back({{"name", port.name},
                     {"datatype", datatype_of(port.dtype)},
                     {"shape", std::vector(shape.dims().begin(), shape.dims().end())}});
    }
    return all;
  };
  return to_text({{"name", model},
                  {"versions", {"1"}},
                  {"platform", "onnx_onnxv1"},
                  {"inputs", list(inputs)},
                  {"outputs", list(outputs)}});
}

}  // namespace troupe::server
