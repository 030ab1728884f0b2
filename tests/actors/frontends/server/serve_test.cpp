#include <csignal>
#include <nlohmann/json.hpp>

#include "tests/actors/frontends/server/client.hpp"
#include "tests/support/models.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

class Serve : public testing::Test {
 protected:
  static constexpr const char* infer = "POST /v2/models/net/infer";

  HttpClient& start(std::vector<std::string> flags = {}, const std::filesystem::path& source = {}) {
    flags.insert(flags.begin(),
                 {TROUPE_PROGRAM, "serve",
                  scratch.write("net.onnx", read_file(source.empty() ? mlp.path : source)),
                  "--port", "0", "--threads", "1"});
    server.emplace(flags);
    EXPECT_TRUE(server->wait_for("is ready\n"));
    EXPECT_THAT(server->errors_so_far(), testing::StartsWith("http://127.0.0.1:"));
    port = std::stoi(server->errors_so_far().substr(17));
    return client.emplace(port);
  }

  json input(const json& changes = json::object()) const {
    json entry{{"name", "x"},
               {"datatype", "FP32"},
               {"shape", {7, 20}},
               {"data", as_doubles(mlp.inputs.at("x"))}};
    entry.merge_patch(changes);
    return {{"id", "a \"b\""}, {"inputs", {entry}}};
  }

  void expect_right(const HttpAnswer& answer) const {
    ASSERT_EQ(answer.status, 200) << answer.body;
    const json reply = json::parse(answer.body);
    EXPECT_EQ(reply.at("id"), "a \"b\"");
    const json& output = reply.at("outputs").at(0);
    const Tensor got = from_doubles(
        output.at("data"), {f32, Shape(output.at("shape").get<std::vector<std::int64_t>>())});
    EXPECT_TRUE(are_near({{output.at("name"), got}}, mlp.outputs));
  }

  ExportedModel mlp{"mlp"};
  Scratch scratch;
  std::optional<Child> server;
  std::uint16_t port = 0;
  std::optional<HttpClient> client;
};

TEST_F(Serve, AnswersHealthMetadataInferenceAndMetrics) {
  HttpClient& http = start({"--on-loop"});
  for (const std::string path :
       {"/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/n%65t/versions/1/ready"})
    EXPECT_EQ(http.ask("GET " + path).status, 200) << path;
  EXPECT_EQ(json::parse(http.ask("GET /v2/models/net").body).at("inputs"),
            R"([{"name": "x", "datatype": "FP32", "shape": [-1, 20]}])"_json);
  expect_right(http.ask(infer, input().dump()));
  const std::string metrics = http.ask("GET /metrics").body;
  EXPECT_THAT(
      metrics,
      HasSubstr("\ntroupe_requests_total{model=\"net\",version=\"1\",outcome=\"succeeded\"} 1\n"));
  EXPECT_THAT(
      metrics,
      HasSubstr("\ntroupe_request_seconds_bucket{model=\"net\",version=\"1\",le=\"50\"} 1\n"));
  EXPECT_EQ(http.ask("GET /v2/models/other").status, 404);
  EXPECT_EQ(http.ask("GET /v2/models/net/infer").status, 405);
}

TEST_F(Serve, TakesAndGivesBinaryTensors) {
  HttpClient& http = start();
  const auto bytes = mlp.inputs.at("x").bytes();
  json header = input({{"data", nullptr}, {"parameters", {{"binary_data_size", bytes.size()}}}});
  header["parameters"]["binary_data_output"] = true;
  for (std::string text = header.dump(); text.size() < header.dump().size() + 4;
       text += ' ') {  // Each alignment.
    const std::string field =
        "Inference-Header-Content-Length: " + std::to_string(text.size()) + "\r\n";
    const std::string body =
        text + std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    const HttpAnswer answer = http.ask(infer, body, field);
    ASSERT_EQ(answer.status, 200) << answer.body;
    const std::size_t length = answer.body.size() - sizeof(float[7][5]);  // NOLINT(*-c-arrays)
    EXPECT_THAT(answer.head,
                HasSubstr("Inference-Header-Content-Length: " + std::to_string(length)));
    const Tensor got = Tensor::generate<float>({7, 5}, [&](auto out) {
      answer.body.copy(reinterpret_cast<char*>(out.data()), out.size_bytes(), length);
    });
    EXPECT_TRUE(are_near({{"probabilities", got}}, mlp.outputs));
    EXPECT_EQ(http.ask(infer, body.substr(0, body.size() - 1), field).status, 400);
    EXPECT_EQ(http.ask(infer, body + 'x', field).status, 400);
  }
}

TEST_F(Serve, AnswersBadInputWith400AndItsCause) {
  HttpClient& http = start();
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{", "parse error"},
      {"[]", "must be a JSON object"},
      {"{}", "not an inference request"},
      {std::string(100'000, '[') + std::string(100'000, ']'), "nested more than 32 deep"},
      {R"({"inputs": []})", "was not given"},
      {input({{"name", "z"}}).dump(), "no input"},
      {input({{"shape", {14, 10}}}).dump(), "f32[batch, 20]"},
      {input({{"shape", {1'000'000'000, 20}}}).dump(), "its data has fewer"},
      {input({{"shape", {-1, 20}}}).dump(), "not negative"},
      {input({{"datatype", "BYTES"}}).dump(), "BYTES"},
      {input({{"datatype", "INT32"}}).dump(), "not of its datatype"},
      {input({{"shape", {1}}, {"data", {"a"}}}).dump(), "not of its datatype"}};
  for (const auto& [body, cause] : cases) {
    const HttpAnswer answer = http.ask(infer, body);
    EXPECT_EQ(answer.status, 400) << cause;
    EXPECT_THAT(json::parse(answer.body).at("error").get<std::string>(), HasSubstr(cause));
  }
  expect_right(http.ask(infer, input().dump()));
  http.send("not HTTP\r\n\r\n");
  EXPECT_EQ(http.receive().status, 400);
}

TEST_F(Serve, LimitsBodies) {
  HttpClient& http = start({"--max-body-bytes", "1000"});
  EXPECT_EQ(http.ask(infer, std::string(1001, ' ')).status, 413);
}

TEST_F(Serve, TakesAndGivesEveryTypeOfNumber) {
  const Graph graph;
  Signature signature;
  json inputs;
  using Names = std::initializer_list<std::pair<DType, std::string>>;
  for (const auto& [dtype, name] : Names{{f16, "FP16"},
                                         {bf16, "BF16"},
                                         {i8, "INT8"},
                                         {i16, "INT16"},
                                         {u16, "UINT16"},
                                         {u32, "UINT32"},
                                         {u64, "UINT64"}}) {
    const Value x = graph.input(name, dtype, {1});
    signature.inputs.push_back({name, x});
    signature.outputs.push_back({"twice " + name, x + x});
    inputs.push_back({{"name", name}, {"datatype", name}, {"shape", {1}}, {"data", {100}}});
  }
  write_onnx(scratch / "types.onnx", signature, {});
  const HttpAnswer answer =
      start({}, scratch / "types.onnx").ask(infer, json{{"inputs", inputs}}.dump());
  ASSERT_EQ(answer.status, 200) << answer.body;
  const json outputs = json::parse(answer.body).at("outputs");
  ASSERT_EQ(outputs.size(), inputs.size());
  for (const json& output : outputs) {
    const std::string datatype = output.at("datatype");
    EXPECT_EQ(output.at("name"), "twice " + datatype);
    EXPECT_EQ(output.at("data").at(0), datatype == "INT8" ? -56 : 200);
  }
}

TEST_F(Serve, ClosesAnIdleConnection) { EXPECT_EQ(start({"--idle-ms", "1"}).receive().status, 0); }

TEST_F(Serve, AnswersOverloadWith503AndAMissedDeadlineWith504) {
  start({"--max-waiting", "1", "--deadline-ms", "600000"},
        data_file("onnx_cases/endless/model.onnx"));
  const auto endless = [](int timeout) {
    return R"({"inputs": [{"name": "x", "datatype": "FP32", "shape": [], "data": [1]},
                          {"name": "go", "datatype": "BOOL", "shape": [], "data": [true]}],
               "parameters": {"timeout": )" +
           std::to_string(timeout) + "}}";
  };
  EXPECT_EQ(client->ask(infer, endless(1000)).status, 504);
  std::deque<HttpClient> stuck;
  for (const char* gauge : {"running", "waiting"}) {
    stuck.emplace_back(port).send(HttpClient::request(infer, endless(0)));
    while (client->ask("GET /metrics")
               .body.find(std::string("\ntroupe_requests_") + gauge +
                          R"({model="net",version="1"} 1)") == std::string::npos) {
    }
  }
  EXPECT_EQ(client->ask(infer, endless(0)).status, 503);
}

TEST_F(Serve, SwapsOnSighupAndKeepsTheOldModelIfTheNewIsBad) {
  HttpClient& http = start();
  scratch.write("net.onnx", "damaged");
  server->signal(SIGHUP);
  ASSERT_TRUE(server->wait_for("keeping the old model"));
  EXPECT_EQ(http.ask("POST /v2/repository/models/net/load").status, 400);
  expect_right(http.ask(infer, input().dump()));
  scratch.write("net.onnx", read_file(ExportedModel("resnet").path));
  const std::string load = "POST /v2/repository/models/net/load";
  EXPECT_THAT(http.ask(load, "{}").body, HasSubstr("cannot serve the present clients"));
  EXPECT_EQ(http.ask(load, R"({"parameters": {"force": "yes"}})").status, 400);
  expect_right(http.ask(infer, input().dump()));
  EXPECT_EQ(http.ask(load, R"({"parameters": {"force": true}})").status, 200);
  EXPECT_THAT(http.ask("GET /v2/models/net").body, HasSubstr("image"));
  server->signal(SIGHUP);
  EXPECT_TRUE(server->wait_for("swapped"));
}

TEST_F(Serve, SaysHowItJoinsRequestsOrWhyItCannot) {
  start();
  EXPECT_TRUE(server->wait_for("requests are joined along axis 0 of \"x\"\n"));
  Child padded(
      {TROUPE_PROGRAM, "serve", mlp.path, "--port", "0", "--pad", "x=0", "--pad-axis", "0"});
  EXPECT_TRUE(padded.wait_for("each request runs alone: the input x: f32[batch, 20] has no open"));
  padded.signal(SIGTERM);
  EXPECT_EQ(padded.finish().status, 0);
}

TEST_F(Serve, RefusesToStartOnABatchAxisThatIsNotOpen) {
  Child refused({TROUPE_PROGRAM, "serve", mlp.path, "--port", "0", "--batch-axis", "1"});
  EXPECT_TRUE(refused.wait_for("the batch axis 1 must be open"));
  EXPECT_EQ(refused.finish().status, 2);
}

TEST_F(Serve, AnswersEveryRequestThatHasBegunBeforeSigterm) {
  HttpClient& idle = start();
  const std::string request = HttpClient::request(infer, input().dump());
  std::deque<HttpClient> clients;
  for (int i = 0; i < 20; ++i)
    clients.emplace_back(port).send(i == 0 ? request.substr(0, 100) : request);
  expect_right(clients[1].receive());
  server->signal(SIGTERM);
  EXPECT_EQ(idle.receive().status, 0);
  clients[0].send(request.substr(100));
  EXPECT_EQ(clients[0].receive().status, 503);
  for (int i = 2; i < 20; ++i) {
    if (const HttpAnswer answer = clients[i].receive(); answer.status != 503) expect_right(answer);
  }
  clients.clear();
  EXPECT_EQ(server->finish().status, 0);
}

}  // namespace
}  // namespace troupe::test
