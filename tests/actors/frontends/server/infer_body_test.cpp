#include <fmt/core.h>
#include <gmock/gmock.h>
#include <random>

#include "actors/frontends/server/json.hpp"
#include "actors/frontends/server/protocol.hpp"
#include "tests/actors/frontends/server/complete.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using server::InferRequest;
using server::Json;
using testing::HasSubstr;

class InferBody : public testing::Test {
 protected:
  static std::string listed(std::string_view datatype, std::string_view shape,
                            std::string_view data) {
    return fmt::format(
        R"({{"inputs": [{{"data": {}, "name": "x", "datatype": "{}", "shape": {}}}]}})", data,
        datatype, shape);
  }

  InferRequest read(std::string json, std::optional<std::string_view> binary = {}) {
    server::Request request;
    if (binary) request.fields.emplace_back(server::json_length_field, std::to_string(json.size()));
    request.body = std::move(json.append(binary.value_or("")));
    return complete(server::read_infer_request(std::move(request)), &turns);
  }

  Tensor read_x(std::string_view datatype, std::string_view shape, std::string_view data) {
    return read(listed(datatype, shape, data)).inputs.at("x");
  }

  server::Response write(const Tensor& y, const InferRequest& request = {}) {
    const NamedTensors outputs{{"y", y}};
    return complete(server::write_infer_response(model, request, outputs), &turns);
  }

  /// Writes `y` in a response, and reads that as if it were a request.
  Tensor echo(const Tensor& y, bool is_binary, std::size_t padding = 0) {
    const server::Response response = write(y, {.wants_binary = is_binary});
    const std::size_t length =
        is_binary ? std::stoul(response.fields.at(0).second) : response.body.size();
    std::string json = response.body.substr(0, length) + std::string(padding, ' ');
    json.replace(json.find("outputs"), 3, "in");
    return read(json, response.body.substr(length)).inputs.at("y");
  }

  Json classes(const Tensor& y, std::int64_t count) {
    return Json::parse(write(y, {.outputs = {{"y", false, count}}}).body).at("outputs").at(0);
  }

  server::ModelInfo model{.name = "net", .version = "3"};
  std::size_t turns = 0;
};

TEST_F(InferBody, CarriesEveryValueOfEveryTypeExactly) {
  std::mt19937 random(1);
  for (const DType dtype : all_dtypes()) {
    const Tensor y = visit_dtype(dtype, [&]<class T>(T) {
      return Tensor::generate<T>({50, 100}, [&](std::span<T> out) {
        for (std::byte& byte : std::as_writable_bytes(out))
          byte = static_cast<std::byte>(random() % (dtype == boolean ? 2 : 256));
        out[0] = std::numeric_limits<T>::lowest();
        out[1] = std::numeric_limits<T>::max();
        // JSON has only one NaN.
        std::ranges::replace_if(
            out, [](T value) { return std::isnan(static_cast<double>(value)); }, out[0]);
      });
    });
    EXPECT_TRUE(is_same(echo(y, false), y)) << to_string(dtype);
    for (std::size_t padding = 0; padding < 8; ++padding)
      EXPECT_TRUE(is_same(echo(y, true, padding), y)) << to_string(dtype);
  }
  for (const Tensor& y : {scalar(1.5F), Tensor::full({i64, {2, 0}}, 0)}) {
    for (const bool is_binary : {false, true}) EXPECT_TRUE(is_same(echo(y, is_binary), y));
  }
}

TEST_F(InferBody, SpellsSpecialNumbersAsPythonDoes) {
  for (const char* datatype : {"FP16", "BF16", "FP32", "FP64"}) {
    const Tensor x = read_x(datatype, "[6]", "[NaN, Infinity, -Infinity, -0.0, 1e-999, -1e-999]");
    EXPECT_THAT(write(x).body, HasSubstr(R"("data":[NaN,Infinity,-Infinity,-0.0,0,-0.0])"));
  }
}

TEST_F(InferBody, RoundsAFloatOnce) {
  // As a double, this is exactly halfway between two floats, and would then round down to 1.
  EXPECT_EQ(read_x("FP32", "[]", "[1.00000005960464477539062500001]").item<float>(), 1 + 0x1p-23F);
  EXPECT_EQ(read_x("FP32", "[]", "[1e-45]").item<float>(), 0x1p-149F);
}

TEST_F(InferBody, TakesDataThatIsFlatOrNestedOrASingleNumber) {
  const Tensor wanted = tensor({1, 2, 3, -4}, {2, 2});
  EXPECT_TRUE(is_same(read_x("INT32", "[2,2]", "[1,2,3,-4]"), wanted));
  EXPECT_TRUE(is_same(read_x("INT32", "[ 2 ,\n2 ]", "[\r\n\t[1 , 2],\n [3,-4 ] ]"), wanted));
  EXPECT_TRUE(is_same(read_x("INT32", "[]", "7"), scalar(7)));
}

TEST_F(InferBody, RefusesAnElementThatItsTypeCannotHold) {
  for (const auto& [datatype, element] : {std::pair("FP32", "1e39"),
                                          {"FP32", "-3.5e38"},
                                          {"FP64", "1e309"},
                                          {"FP16", "65520"},
                                          {"BF16", "3.4e38"},
                                          {"INT8", "128"},
                                          {"UINT8", "256"},
                                          {"INT32", "-2147483649"},
                                          {"INT64", "9223372036854775808"},
                                          {"UINT64", "18446744073709551616"}}) {
    EXPECT_FAILS(Errc::invalid_argument, fmt::format("\"{}\" is out of range", element),
                 read_x(datatype, "[1]", fmt::format("[{}]", element)));
  }
  for (const auto& [datatype, element] : {std::pair("UINT8", "-1"),
                                          {"INT32", "1.5"},
                                          {"INT32", "1e3"},
                                          {"INT32", "NaN"},
                                          {"FP32", "null"},
                                          {"FP32", "true"},
                                          {"FP32", "\"1\""},
                                          {"FP32", "0x10"},
                                          {"FP32", "1e"},
                                          {"FP32", "{}"},
                                          {"BOOL", "1"},
                                          {"BOOL", "truer"}}) {
    EXPECT_FAILS(Errc::invalid_argument, "is not of its datatype",
                 read_x(datatype, "[1]", fmt::format("[{}]", element)))
        << element;
  }
}

TEST_F(InferBody, NamesWhatIsWrongWithARequest) {
  const std::string x = R"("name": "x", "datatype": "UINT8", "shape": [2])";
  const auto with = [&](const std::string& rest) { return R"({"inputs": [{)" + x + rest + "}]}"; };
  for (const auto& [body, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "not JSON"},
           {R"({"inputs": []} x)", "not JSON"},
           {std::string("{\"inputs\": []}\0x", 16), "NUL"},
           {R"({"inputs": [], "id": 1})", "\"id\" must be a string"},
           {R"({"inputs": [], "id": 1e999})", "out of range"},
           {R"({"inputs": [], "id": ")" + std::string(300'000, 'a') + "\"}", "262144 bytes"},
           {R"({"inputs": {}})", "list of objects"},
           {R"({"inputs": [], "outputs": ["y"]})", "list of objects"},
           {R"({"inputs": [], "parameters": {"timeout": -1}})", "\"timeout\" must be"},
           {with(""), "either \"data\" or"},
           {with(R"(, "data": [1, 2], "parameters": {"binary_data_size": 2})"), "either"},
           {with(R"(, "data": [1, 2]}, {)" + x), "given twice"},
           {with(R"(, "parameters": {"binary_data_size": 3})"), "needs 2 bytes"},
           {with(R"(, "parameters": {"binary_data_size": 2})"), "only 0 left"},
           {listed("FP32", "[3]", "[1,    2]"), "\"x\": f32[3] has 3 elements, but its data has 2"},
           {listed("FP32", "[1]", "[1, 2]"), "its data has more"},
           {listed("FP32", "[1000000000000]", "[1]"), "its data has fewer"},
           {listed("FP32", "[2]", "[1 2]"), "comma is missing"},
           {listed("FP32", "[2]", "[1, 2,]"), "not of its datatype"},
           {listed("FP32", "[1]", "[[1]}"), "comma is missing"},
           {listed("FP32", "[1]", "[[[[[[[[[1]]]]]]]]]"), "more than 8 deep"},
           {listed("FP32", "[1,1,1,1,1,1,1,1,1]", "[1]"), "more than 8 dimensions"},
           {listed("FP32", "[[1]]", "[1]"), "list of numbers"},
           {listed("FP32", "1", "[1]"), "list of numbers"},
           {listed("BYTES", "[1]", R"(["]"])"), "\"BYTES\" is not supported"}})
    EXPECT_FAILS(Errc::invalid_argument, cause, read(body)) << body.substr(0, 200);
  const std::string flags = R"({"inputs": [{"name": "x", "datatype": "BOOL", "shape": [2],
                                            "parameters": {"binary_data_size": 2}}]})";
  EXPECT_FAILS(Errc::invalid_argument, "neither 0 nor 1", read(flags, "\1\2"));
  EXPECT_FAILS(Errc::invalid_argument, "no input takes", read(flags, "\1\1\1"));
  EXPECT_FAILS(Errc::invalid_argument, "without JSON", read("", "\1\1"));
}

TEST_F(InferBody, RefusesByNameEachParameterThatItDoesNotHonour) {
  for (const auto& [place, name] : {std::pair("", "priority"),
                                    {"", "sequence_id"},
                                    {"", "classification"},
                                    {"/inputs/0", "shared_memory_region"},
                                    {"/outputs/0", "shared_memory_byte_size"}}) {
    Json request = Json::parse(listed("FP32", "[1]", "[1]"));
    request["outputs"] = {{{"name", "y"}}};
    request[Json::json_pointer(place)]["parameters"][name] = 1;
    EXPECT_FAILS(Errc::invalid_argument, fmt::format("\"{}\" is not supported", name),
                 read(request.dump()));
  }
}

TEST_F(InferBody, TakesANullFieldAsAbsent) {
  const InferRequest bare = read(R"({"id": null, "parameters": null, "outputs": null, "inputs": [
      {"name": "x", "datatype": "FP32", "shape": [1], "parameters": null, "data": [1]}]})");
  EXPECT_FALSE(bare.id || bare.timeout || bare.wants_binary || !bare.outputs.empty());
  const InferRequest nested = read(R"({"inputs": [], "parameters": {"priority": null},
      "outputs": [{"name": "y", "parameters": {"classification": null}}]})");
  EXPECT_EQ(nested.outputs.at(0).classes, 0);
}

TEST_F(InferBody, GivesTheOutputsThatWereAskedForInThatOrder) {
  const InferRequest request = read(R"({"id": "a \"[\\", "inputs": [],
      "parameters": {"binary_data_output": true, "timeout": 5},
      "outputs": [{"name": "c"}, {"name": "b", "parameters": {"binary_data": false}}, {"name": "a"}]})");
  EXPECT_EQ(request.timeout, std::chrono::microseconds(5));
  const NamedTensors outputs{{"a", scalar<std::uint8_t>('A')},
                             {"b", tensor({0.1F, 2.F})},
                             {"c", scalar<std::uint8_t>('C')},
                             {"unwanted", scalar(1)}};
  const server::Response response = complete(server::write_infer_response(model, request, outputs));
  const std::size_t length = std::stoul(response.fields.at(0).second);
  EXPECT_EQ(response.body.substr(length), "CA");
  EXPECT_EQ(Json::parse(response.body.substr(0, length)), Json::parse(R"(
      {"model_name": "net", "model_version": "3", "id": "a \"[\\", "outputs": [
        {"name": "c", "datatype": "UINT8", "shape": [], "parameters": {"binary_data_size": 1}},
        {"name": "b", "datatype": "FP32", "shape": [2], "data": [0.1, 2]},
        {"name": "a", "datatype": "UINT8", "shape": [], "parameters": {"binary_data_size": 1}}]})"));
  EXPECT_FAILS(Errc::invalid_argument, "no output \"z\"", write(scalar(1), {.outputs = {{"z"}}}));
  EXPECT_FAILS(Errc::invalid_argument, "twice", write(scalar(1), {.outputs = {{"y"}, {"y"}}}));
}

TEST_F(InferBody, ClassifiesEachRowOrTheWholeOutput) {
  model.labels["y"] = {"a \"cat\"", "", "bird"};
  const Tensor y = tensor({1.1F, 3.3F, 0.5F, 2.4F, 7.F, NAN, 7.F, -INFINITY}, {2, 2, 2});
  EXPECT_EQ(classes(y, 2), Json::parse(R"({"name": "y", "datatype": "BYTES", "shape": [2, 2],
      "data": ["3.3:1", "2.4:3", "7:0:a \"cat\"", "7:2:bird"]})"));
  const Json all = classes(y.rows(1, 2), 9);
  EXPECT_EQ(all.at("shape"), Json({1, 4}));
  EXPECT_EQ(all.at("data").at(2), "-Infinity:3");
  EXPECT_EQ(all.at("data").at(3), "NaN:1");
  EXPECT_EQ(classes(Tensor::full({f32, {3, 0}}, 0), 1).at("shape"), Json({3, 0}));

  model = {.name = "net", .is_batched = false};
  EXPECT_EQ(classes(y, 3).at("shape"), Json::array({3}));
  EXPECT_EQ(classes(y, 3).at("data"), Json({"7:4", "7:6", "3.3:1"}));
  EXPECT_EQ(classes(tensor({INT64_MAX - 1, INT64_MAX}), 1).at("data").at(0),
            "9223372036854775807:1");
  EXPECT_THAT(write(tensor({1, 5, 10, 4}), {.outputs = {{"y", true, 2}}}).body,
              testing::EndsWith(std::string(":15}}]}\4\0\0\00010:2\3\0\0\0005:1", 22)));
  EXPECT_FAILS(Errc::invalid_argument, "no classification", classes(scalar(true), 1));
}

TEST_F(InferBody, ReadsAndWritesALargeBodyInManyTurns) {
  const Tensor y = Tensor::full({i32, {1 << 20}}, 123);
  write(y);
  EXPECT_GT(turns, 100);
  EXPECT_TRUE(is_same(echo(y, false), y));
  EXPECT_GT(turns, 100);
  EXPECT_EQ(classes(y.reshape({1, 1 << 20}), 2).at("data").back(), "123:1");
  EXPECT_GT(turns, 100);
}

}  // namespace
}  // namespace troupe::test
