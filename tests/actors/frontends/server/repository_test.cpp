#include <unistd.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/use_future.hpp>
#include <csignal>

#include "actors/frontends/server/routes.hpp"
#include "actors/frontends/server/server.hpp"
#include "tests/actors/frontends/server/served_folder.hpp"

namespace troupe::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class ModelRepository : public ServedFolder {
 protected:
  static std::string input(const std::string& shape = "[1, 3]",
                           const std::string& data = "[1, 3, 2]", const std::string& more = "") {
    return R"({"inputs": [{"name": "x", "datatype": "FP32", "shape": )" + shape + R"(, "data": )" +
           data + "}]" + more + "}";
  }

  /// What the model at `path` multiplies by, or minus the status if it fails.
  double factor_of(const std::string& path) {
    const HttpAnswer answer = post("/v2/models/" + path + "/infer", input());
    if (answer.status != 200) return -answer.status;
    return Json::parse(answer.body).at("outputs").at(0).at("data").at(0);
  }

  Json index(const std::string& body = "") {
    return Json::parse(post("/v2/repository/index", body).body);
  }

  /// Serves a model that never answers, and sends it a request.
  HttpClient& start_endless_request() {
    write("endless/1/model.onnx", read_file(data_file("onnx_cases/endless/model.onnx")));
    start({"--deadline-ms", "600000"});
    stuck.emplace(port).send(HttpClient::request(
        "POST /v2/models/endless/infer",
        R"({"inputs": [{"name": "x", "datatype": "FP32", "shape": [], "data": [1]},
                       {"name": "go", "datatype": "BOOL", "shape": [], "data": [true]}]})"));
    wait_for_metric(R"(requests_running{model="endless",version="1"})", 1);
    return *stuck;
  }

  std::optional<HttpClient> stuck;
};

TEST_F(ModelRepository, ServesTheLatestVersionUnlessThePolicySaysOtherwise) {
  for (const int version : {1, 2, 10})
    write_model("net/" + std::to_string(version), static_cast<float>(version));
  for (const char* other : {"net/011", "net/12x", ".hidden/1"}) write_model(other, 99);
  start();
  EXPECT_EQ(factor_of("net"), 10);
  EXPECT_EQ(factor_of("net/versions/10"), 10);
  EXPECT_EQ(factor_of("net/versions/2"), -404);
  EXPECT_EQ(index(), R"([{"name": "net", "version": "10", "state": "READY", "reason": ""}])"_json);

  for (const auto& [policy, versions] : {std::pair("all {}", R"(["1", "2", "10"])"),
                                         {"latest { num_versions: 2 }", R"(["2", "10"])"},
                                         {"specific { versions: [2, 1] }", R"(["1", "2"])"}}) {
    write("net/config.pbtxt", std::string("version_policy { ") + policy + " }");
    ASSERT_EQ(load("net").status, 200);
    EXPECT_EQ(get("/v2/models/net").at("versions"), Json::parse(versions));
    EXPECT_EQ(factor_of("net/versions/2"), 2);
  }
  EXPECT_EQ(factor_of("net"), 2);
  write("net/config.pbtxt", "version_policy { specific { versions: 3 } }");
  EXPECT_THAT(load("net"), is_refusal(400, "no folder for version 3"));
  EXPECT_EQ(factor_of("net/versions/1"), 1);
}

TEST_F(ModelRepository, ANewVersionTakesOverOnlyIfItLoads) {
  write_model("net/1", 1);
  start();
  write("net/2/model.onnx", "damaged");
  EXPECT_THAT(load("net"), is_refusal(400, "2/model.onnx"));
  EXPECT_TRUE(server->wait_for("keeping the old model net: "));
  EXPECT_EQ(factor_of("net"), 1);
  write_model("net/2", 2);
  write_model("added/1", 7);
  server->signal(SIGHUP);
  ASSERT_TRUE(server->wait_for("unloaded net version 1\n"));
  EXPECT_EQ(factor_of("net"), 2);
  EXPECT_EQ(factor_of("added"), 7);
}

TEST_F(ModelRepository, AModelThatFailsTakesNoOtherDown) {
  write("broken/1/model.onnx", "damaged");
  write_model("good/1", 2);
  start_endless_request();
  EXPECT_EQ(factor_of("good"), 2);
  EXPECT_EQ(factor_of("broken"), -404);
  EXPECT_EQ(get("/v2/health/ready").at("ready"), true);
  EXPECT_EQ(client->ask("GET /v2/models/broken/ready").status, 404);
  EXPECT_EQ(index().at(0).at("state"), "UNAVAILABLE");
  EXPECT_THAT(index().at(0).at("reason").get<std::string>(), HasSubstr("not an ONNX model"));
  EXPECT_EQ(index(R"({"ready": true})").size(), 2);

  const std::string tree = get("/v2/actors").dump();
  EXPECT_THAT(tree, HasSubstr(R"("kind":"batcher","mailbox":1,"path":"endless/batcher-v1")"));
  EXPECT_THAT(tree, HasSubstr(R"("path":"good/session-v1")"));
  EXPECT_THAT(tree, Not(HasSubstr("broken")));
}

TEST_F(ModelRepository, RefusesToStartIfNoModelLoads) {
  write_model("net", 1);
  Child refused({TROUPE_PROGRAM, "serve", scratch / "models", "--port", "0"});
  const Exit end = refused.finish();
  EXPECT_EQ(end.status, 2);
  EXPECT_THAT(end.err, HasSubstr("cannot load net: there is no folder for a version"));
  EXPECT_EQ(Child({TROUPE_PROGRAM, "serve", scratch / "models/net", "--port", "0"}).finish().status,
            2);
}

TEST_F(ModelRepository, AnUnloadFreesTheMemoryAndSighupLeavesItUnloaded) {
  write_model("net/1", 2, 1 << 20);
  write_model("other/1", 3);
  start();
  EXPECT_GE(metric(R"(model_memory_bytes{model="net"})"), 1 << 20);
  EXPECT_EQ(unload("net", R"({"parameters": {"unload_dependents": false}})").status, 200);
  EXPECT_LT(metric("memory_bytes"), 1 << 10);
  EXPECT_THAT(get("/v2/actors").dump(), Not(HasSubstr("net")));
  server->signal(SIGHUP);
  ASSERT_TRUE(server->wait_for("swapped in other"));
  EXPECT_EQ(factor_of("net"), -404);
  EXPECT_EQ(index().at(0).at("reason"), "unloaded");
  EXPECT_EQ(load("net").status, 200);
  EXPECT_EQ(factor_of("net"), 2);
}

TEST_F(ModelRepository, AnUnloadWaitsForAcceptedRequests) {
  start_endless_request();
  HttpClient unloading(port);
  unloading.send(HttpClient::request("POST /v2/repository/models/endless/unload"));
  while (index().at(0).at("state") != "UNLOADING") {
  }
  EXPECT_THAT(load("endless"), is_refusal(503, "already being"));
  EXPECT_THAT(get("/v2/actors").dump(), HasSubstr("its model"));
  stuck.reset();
  EXPECT_EQ(unloading.receive().status, 200);
}

TEST_F(ModelRepository, ALoadThatDoesNotFitIsRefusedAndTheOldVersionGoesOn) {
  write_model("a/1", 1, 2 << 20);
  write_model("b/1", 2, 2 << 20);
  start({"--max-memory", "5M"});
  EXPECT_EQ(metric("memory_limit_bytes"), 5 << 20);
  write_model("a/2", 5, 2 << 20);
  EXPECT_THAT(load("a"), is_refusal(503, "is limited to 5242880"));
  EXPECT_EQ(factor_of("a"), 1);
  ASSERT_EQ(unload("b").status, 200);
  EXPECT_EQ(load("a").status, 200);
  EXPECT_EQ(factor_of("a"), 5);
}

TEST_F(ModelRepository, ANameNeverReachesOutsideTheFolder) {
  write_model("net/1", 1);
  write_model("../outside/1", 2);
  start();
  for (const std::string& name :
       std::vector<std::string>{"../outside", "..%2Foutside", "net/../../outside", ".", "..",
                                "net%00", (scratch / "outside").string()})
    EXPECT_THAT(load(name), is_refusal(404, "there is no model")) << name;
  write("net/config.pbtxt", R"(default_model_filename: "../../../outside/1/model.onnx")");
  EXPECT_THAT(load("net"), is_refusal(400, "must stay inside"));
}

// Nothing listens here, since tests use only loopback.
TEST(ServerRoutes, BeyondLoopbackLoadingNeedsItsFlag) {
  const auto may_load = [](const char* host, bool flag) {
    return server::ServerOptions{.address = {asio::ip::make_address(host), 0},
                                 .allows_loading = flag}
        .clients_may_load();
  };
  EXPECT_TRUE(may_load("127.0.0.1", false) && may_load("::1", false) && may_load("::", true));
  EXPECT_FALSE(may_load("0.0.0.0", false) || may_load("::", false));

  asio::io_context loop;
  const Runtime runtime({.threads = 1});
  server::Log log(STDERR_FILENO);
  server::Repository repository(loop.get_executor(), runtime, {.defaults = {.name = "net"}}, log);
  server::Routes routes(runtime, repository, {.allows_loading = false});
  const auto ask = [&](server::http::verb method, const std::string& target) {
    return asio::co_spawn(loop, routes.answer({method, target}), asio::use_future);
  };
  auto live = ask(server::http::verb::get, "/v2/health/live");
  auto ready = ask(server::http::verb::get, "/v2/health/ready");
  auto load = ask(server::http::verb::post, "/v2/repository/models/net/load");
  auto unload = ask(server::http::verb::post, "/v2/repository/models/net/unload");
  loop.poll();
  EXPECT_EQ(live.get().status, server::http::status::ok);
  EXPECT_EQ(ready.get().status, server::http::status::service_unavailable);
  routes.open();
  loop.run();
  EXPECT_EQ(load.get().status, server::http::status::forbidden);
  EXPECT_EQ(unload.get().status, server::http::status::forbidden);
}

TEST_F(ModelRepository, AModelIsServedWhileOthersAreStillLoading) {
  write_model("net/1", 2);
  asio::io_context loop;
  const Runtime runtime({.threads = 1});
  server::Log log(STDERR_FILENO);
  server::Repository repository(loop.get_executor(), runtime,
                                {scratch / "models", true, {}, 1 << 20}, log);
  server::Routes routes(runtime, repository, {});
  const auto status_of = [&](const char* name) -> Task<int> {
    const server::Request request{
        server::http::verb::post, std::string("/v2/models/") + name + "/infer", {}, input()};
    const server::Response response = co_await routes.answer(request);
    co_return static_cast<int>(response.status);
  };
  const auto ask = [&]() -> Task<> {
    co_await repository.load("net", {});
    EXPECT_EQ(co_await status_of("net"), 200);
    EXPECT_EQ(co_await status_of("later"), 503);
    repository.stop();
  };
  auto done = asio::co_spawn(loop, ask(), asio::use_future);
  loop.run();
  done.get();
  log.discard();
}

TEST_F(ModelRepository, ClassifiesEachRowUnlessTheConfigurationDescribesNoBatch) {
  write_model("net/1", 2);
  write("net/labels.txt", "ant\rbee\rcat");
  start();
  const auto classes = [&](const char* config) {
    write("net/config.pbtxt", config);
    EXPECT_EQ(load("net").status, 200);
    const std::string wish = R"(, "outputs": [{"name": "y", "parameters": {"classification": 1}}])";
    const HttpAnswer answer =
        post("/v2/models/net/infer", input("[2, 3]", "[1, 2, 3, 6, 5, 4]", wish));
    return Json::parse(answer.body).at("outputs").at(0).at("data");
  };
  EXPECT_EQ(classes(""), R"(["6:2", "12:0"])"_json);
  EXPECT_EQ(classes(R"(output { name: "y" label_filename: "labels.txt" })"),
            R"(["6:2:cat", "12:0:ant"])"_json);
  EXPECT_EQ(classes(R"(output { name: "y" dims: [2, 3] })"), R"(["12:3"])"_json);
  EXPECT_THAT(post("/v2/models/net/infer", input()),
              is_refusal(500, "the shape [2, 3], but it is"));
}

TEST_F(ModelRepository, RefusesParametersThatItWouldNotHonour) {
  write_model("net/1", 1);
  start();
  EXPECT_THAT(load("net", R"({"parameters": {"config": "{}"}})"), is_refusal(400, "config"));
  EXPECT_THAT(load("net", R"({"force": true})"), is_refusal(400, "force"));
  EXPECT_THAT(unload("net", R"({"parameters": {"now": true}})"), is_refusal(400, "now"));
  EXPECT_THAT(post("/v2/repository/index", R"({"all": true})"), is_refusal(400, "all"));
  const std::string infer = "/v2/models/net/infer";
  EXPECT_THAT(post(infer + "?timeout=1", input()), is_refusal(400, "timeout=1"));
  EXPECT_THAT(post(infer, input("[1, 3]", "[1, 3, 2]", R"(, "timeout": 1)")),
              is_refusal(400, "timeout"));
  EXPECT_THAT(post(infer, input("[1, 3]", "[1, 3, 2]",
                                R"(, "outputs": [{"name": "y", "classification": 1}])")),
              is_refusal(400, "classification"));
  EXPECT_THAT(post("/v2/models/net/generate", R"({"input_ids": [1]})"),
              is_refusal(400, "not a language model"));
  EXPECT_THAT(client->ask("POST /v2/repository/models/net/unload", "", "Origin: null\r\n"),
              is_refusal(403, "web page"));
  EXPECT_EQ(factor_of("net"), 1);
}

TEST_F(ModelRepository, TheConfigurationShapesRequestsAndAnswers) {
  write_model("net/1", 2, 64);
  write("net/labels.txt",
        "\xEF\xBB\xBF"
        "ant\r\nbee\r\ncat");
  write("net/config.pbtxt", R"(
    max_batch_size: 2
    input { name: "x" data_type: TYPE_FP32 dims: [1, 3] reshape { shape: [3] } }
    output { name: "y" dims: [3, 1] reshape { shape: [3] } label_filename: "labels.txt" }
    dynamic_batching { preferred_batch_size: 2 })");
  start();
  EXPECT_TRUE(server->wait_for("have no effect: preferred_batch_size\n"));
  EXPECT_EQ(get("/v2/models/net").at("outputs"),
            R"([{"name": "y", "datatype": "FP32", "shape": [-1, 3, 1]}])"_json);
  const Json config = get("/v2/models/net/versions/1/config");
  EXPECT_EQ(config.at("max_batch_size"), 2);
  EXPECT_EQ(config.at("input").at(0).at("dims"), "[1, 3]"_json);

  const std::string route = "/v2/models/net/infer";
  EXPECT_EQ(
      Json::parse(post(route, input("[2, 1, 3]", "[1, 2, 3, 4, 5, 6]")).body).at("outputs"),
      R"([{"name": "y", "datatype": "FP32", "shape": [2, 3, 1], "data": [2, 4, 6, 8, 10, 12]}])"_json);
  EXPECT_THAT(
      post(route, input("[1, 1, 3]", "[1, 3, 2]",
                        R"(, "outputs": [{"name": "y", "parameters": {"classification": 1}}])"))
          .body,
      HasSubstr(":1:bee\""));
  EXPECT_THAT(post(route, input()), is_refusal(400, "must have the shape"));
  EXPECT_THAT(post(route, input("[3, 1, 3]", "[1, 1, 1, 1, 1, 1, 1, 1, 1]")),
              is_refusal(400, "max_batch_size is 2"));

  const Json stats = get("/v2/models/net/stats").at("model_stats").at(0);
  EXPECT_EQ(stats.at("inference_count"), 3);
  EXPECT_EQ(stats.at("execution_count"), 2);
  EXPECT_EQ(stats.at("inference_stats").at("success").at("count"), 2);
  EXPECT_EQ(stats.at("inference_stats").at("fail").at("count"), 2);
  EXPECT_EQ(get("/v2/models/stats").at("model_stats").at(0).at("last_inference"),
            stats.at("last_inference"));
}

TEST_F(ModelRepository, RefusesAConfigurationThatDoesNotDescribeTheModel) {
  write("net/latin.txt", "caf\xE9");
  write_model("net/1", 1);
  start();
  for (const auto& [text, cause] :
       {std::pair(R"(input { name: "w" })", "not among the model's: x: f32"),
        {R"(input { name: "x" data_type: TYPE_INT32 })", "has x: i32"},
        {R"(output { name: "y" dims: [-1, 4] })", "but the model has y"},
        {R"(input { name: "x" optional: true })", "the model needs it"},
        {R"(output { name: "y" label_filename: "none.txt" })", "none.txt"},
        {R"(output { name: "y" label_filename: "latin.txt" })", "not text in UTF-8"},
        {"\nsequence_batching {}", "config.pbtxt: line 2: sequence_batching is not supported"}}) {
    write("net/config.pbtxt", text);
    EXPECT_THAT(load("net"), is_refusal(400, cause));
  }
}

TEST_F(ModelRepository, LogsAFailedRequestOnOneLine) {
  write_model("n\"et/1", 1);
  start();
  EXPECT_EQ(post("/v2/models/a%0Ab%1B/infer").status, 404);
  EXPECT_TRUE(
      server->wait_for(R"( 404 POST /v2/models/a%0Ab%1B/infer: there is no model "a\x0ab\x1b")"));
  EXPECT_EQ(metric(R"(batches_total{model="n\"et",version="1"})"), 0);
}

TEST_F(ModelRepository, StaysLiveWhileNobodyReadsItsLog) {
  write_model("net/1", 1);
  start();
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(post('/' + std::string(200, 'a')).status, 404);
  EXPECT_EQ(get("/v2/health/live").at("live"), true);
}

TEST_F(ModelRepository, ASecondSignalEndsASlowStop) {
  start_endless_request();
  server->signal(SIGTERM);
  ASSERT_TRUE(server->wait_for("stopping"));
  EXPECT_EQ(HttpClient(port).ask("GET /v2/health/live").status, 200);
  EXPECT_EQ(HttpClient(port).ask("GET /v2/health/ready").status, 503);
  server->signal(SIGINT);
  EXPECT_EQ(server->finish().status, 128 + SIGINT);
}

}  // namespace
}  // namespace troupe::test
