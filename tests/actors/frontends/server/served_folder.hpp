#pragma once

#include <nlohmann/json.hpp>

#include "tests/actors/frontends/server/client.hpp"
#include "tests/support/models.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {

/// Runs `troupe serve` on a folder of models that the test writes.
class ServedFolder : public testing::Test {
 protected:
  using Json = nlohmann::json;

  /// Writes a model that multiplies `x: f32[?, 3]` by `factor`, and that also holds a table of
  /// `weight_bytes`.
  void write_model(const std::string& folder, float factor, std::int64_t weight_bytes = 0) const {
    const Graph graph;
    const Value x = graph.input("x", f32, {any_dim, 3});
    Signature signature{{{"x", x}}, {{"y", x * factor}}};
    if (weight_bytes > 0) {
      const Value table = graph.constant(Tensor::full({f32, {weight_bytes / 4}}, 1));
      signature.outputs.push_back({"z", gather(table, cast(x, i64))});
    }
    create_directories(scratch / ("models/" + folder));
    write_onnx(scratch / ("models/" + folder + "/model.onnx"), signature, {});
  }
  void write(const std::string& name, std::string_view text) const {
    scratch.write("models/" + name, text);
  }

  void start(std::vector<std::string> flags = {}) {
    flags.insert(flags.begin(),
                 {TROUPE_PROGRAM, "serve", scratch / "models", "--port", "0", "--threads", "1"});
    server.emplace(flags);
    ASSERT_TRUE(server->wait_for("/v2 is ready\n")) << server->errors_so_far();
    port = std::stoi(server->errors_so_far().substr(server->errors_so_far().find(':', 5) + 1));
    client.emplace(port);
  }

  Json get(const std::string& path) { return Json::parse(client->ask("GET " + path).body); }
  HttpAnswer post(const std::string& path, const std::string& body = "") {
    return client->ask("POST " + path, body);
  }
  HttpAnswer load(const std::string& name, const std::string& body = "") {
    return post("/v2/repository/models/" + name + "/load", body);
  }
  HttpAnswer unload(const std::string& name, const std::string& body = "") {
    return post("/v2/repository/models/" + name + "/unload", body);
  }

  /// The sample of that name and those labels, or NaN if there is none.
  double metric(const std::string& sample) {
    const std::string page = client->ask("GET /metrics").body;
    const std::size_t at = page.find("\ntroupe_" + sample + ' ');
    return at == std::string::npos ? std::nan("") : std::stod(page.substr(at + sample.size() + 9));
  }
  void wait_for_metric(const std::string& sample, double value) {
    while (metric(sample) != value) {
    }
  }

  Scratch scratch;
  std::optional<Child> server;
  std::uint16_t port = 0;
  std::optional<HttpClient> client;
};

MATCHER_P2(is_refusal, status, cause, "") {
  *result_listener << arg.status << ' ' << arg.body;
  return arg.status == status &&
         nlohmann::json::parse(arg.body).value("error", "").find(cause) != std::string::npos;
}

}  // namespace troupe::test
