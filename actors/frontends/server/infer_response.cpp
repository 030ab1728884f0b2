#include <array>
#include <cmath>

#include "actors/frontends/server/elements.hpp"
#include "actors/frontends/server/json.hpp"
#include "actors/frontends/server/protocol.hpp"
#include "actors/frontends/server/turns.hpp"

namespace troupe::server {
namespace {

constexpr std::int64_t typical_element_bytes = 12;  // Of a float, as text.
constexpr std::int64_t turn_elements = turn_bytes / 8;

/// One element of an output. A long double holds an element of any type exactly.
struct Score {
  long double value;
  std::int64_t index;

  /// Whether this is the better one. NaN is the worst, and a tie goes to the lower index.
  bool operator<(const Score& other) const {
    if (value > other.value || value < other.value) return value > other.value;
    return std::pair(std::isnan(value), index) < std::pair(std::isnan(other.value), other.index);
  }
};

Score score_at(const Tensor& tensor, std::int64_t index) {
  return visit_dtype(tensor.dtype(), [&]<class T>(T) {
    return Score{static_cast<long double>(+tensor.values<T>()[index]), index};
  });
}

/// Builds the body of one response.
class ResponseWriter {
 public:
  ResponseWriter(const ModelInfo& model, const InferRequest& request) : model_(model) {
    json_.reserve(256);
    json_ += R"({"model_name":)";
    append_quoted(json_, model.name);
    json_ += R"(,"model_version":)";
    append_quoted(json_, model.version);
    if (request.id) {
      json_ += R"(,"id":)";
      append_quoted(json_, *request.id);
    }
    json_ += R"(,"outputs":[)";
  }

  Task<> add_tensor(const std::string& name, const Tensor& tensor, bool is_binary) {
    begin_output(name, datatype_of(tensor.dtype()), tensor.shape().dims());
    if (is_binary) co_return end_binary_output(tensor);
    json_ += R"(,"data":[)";
    const std::int64_t size = tensor.size();
    if (size > turn_elements) json_.reserve(json_.size() + size * typical_element_bytes);
    for (std::int64_t begin = 0; begin < size; begin += turn_elements) {
      const std::int64_t end = std::min(size, begin + turn_elements);
      if (begin != 0) json_ += ',';
      append_elements(json_, tensor, begin, end);
      if (ends_turn(end - begin)) co_await next_turn();
    }
    json_ += "]}";
  }

  /// Adds the best scores of each row, as strings "SCORE:INDEX" or "SCORE:INDEX:LABEL".
  Task<> add_classes(const InferRequest::Output& wish, const Tensor& scores) {
    if (scores.dtype() == boolean)
      refuse("the output " + excerpt(wish.name) + " is BOOL, and so has no classification");
    const bool has_rows = model_.is_batched && scores.shape().rank() > 0;
    const std::int64_t rows = has_rows ? scores.shape()[0] : 1;
    const std::int64_t width = rows == 0 ? 0 : scores.size() / rows;
    const std::int64_t count = std::min(wish.classes, width);
    const std::array dims{rows, count};
    begin_output(wish.name, "BYTES", std::span(dims).last(has_rows ? 2 : 1));
    if (!wish.is_binary) json_ += R"(,"data":[)";

    const auto labels = model_.labels.find(wish.name);
    const auto strings = std::make_shared<std::string>();
    std::vector<Score> best;  // A heap with the worst on top, and then a list from best to worst.
    for (std::int64_t row = 0; row < scores.size(); row += width) {
      best.clear();
      for (std::int64_t i = row; i < row + width; ++i) {
        if (const Score score = score_at(scores, i); std::ssize(best) < count) {
          best.push_back(score);
          std::ranges::push_heap(best, std::less());
        } else if (score < best.front()) {
          std::ranges::pop_heap(best, std::less());
          best.back() = score;
          std::ranges::push_heap(best, std::less());
        }
        if (ends_turn(1)) co_await next_turn();
      }
      for (auto end = best.end(); end != best.begin(); --end) {
        std::pop_heap(best.begin(), end);
        if (ends_turn(1)) co_await next_turn();
      }
      for (const Score& score : best) {
        const std::size_t index = score.index - row;
        std::string text;
        append_elements(text, scores, score.index, score.index + 1);
        text += ':' + std::to_string(index);
        if (labels != model_.labels.end() && index < labels->second.size() &&
            !labels->second[index].empty())
          text += ':' + labels->second[index];
        wish.is_binary ? append_counted(*strings, text) : append_item(text);
        if (ends_turn(1)) co_await next_turn();
      }
    }
    if (wish.is_binary) {
      end_binary_output(Tensor::borrow({u8, {std::ssize(*strings)}}, strings->data(), strings));
    } else {
      json_ += "]}";
    }
  }

  bool has_binary_data() const { return !binary_.empty(); }

  /// The response, without its binary data.
  Response take_json() {
    json_ += "]}";
    return json_response(http::status::ok, std::move(json_));
  }

  Task<> append_binary_data(Response& response) const {
    response.content_type = "application/octet-stream";
    response.fields.emplace_back(json_length_field, std::to_string(response.body.size()));
    std::size_t size = response.body.size();
    for (const Tensor& tensor : binary_) size += tensor.bytes().size();
    response.body.reserve(size);
    for (const Tensor& tensor : binary_) {
      const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes().data()),
                                   tensor.bytes().size());
      for (std::size_t done = 0; done < bytes.size(); done += turn_copy_bytes) {
        if (done != 0) co_await next_turn();
        response.body += bytes.substr(done, turn_copy_bytes);
      }
    }
  }

 private:
  /// Counts work on some elements, and returns whether the turn is over.
  bool ends_turn(std::int64_t elements) {
    elements_in_turn_ += elements;
    return elements_in_turn_ >= turn_elements && std::exchange(elements_in_turn_, 0) != 0;
  }

  void separate() {
    if (json_.back() != '[') json_ += ',';
  }

  void append_item(std::string_view text) {
    separate();
    append_quoted(json_, text);
  }

  /// Appends an element of the type BYTES: its length, in four little-endian bytes, and its text.
  static void append_counted(std::string& bytes, std::string_view text) {
    for (unsigned shift = 0; shift < 32; shift += 8)
      bytes += static_cast<char>(text.size() >> shift);
    bytes += text;
  }

  void begin_output(std::string_view name, std::string_view datatype,
                    std::span<const std::int64_t> dims) {
    separate();
    json_ += R"({"name":)";
    append_quoted(json_, name);
    json_ += R"(,"datatype":")";
    json_ += datatype;
    json_ += R"(","shape":[)";
    for (const std::int64_t dim : dims) {
      separate();
      json_ += std::to_string(dim);
    }
    json_ += ']';
  }

  void end_binary_output(Tensor tensor) {
    json_ += R"(,"parameters":{"binary_data_size":)" + std::to_string(tensor.bytes().size()) + "}}";
    binary_.push_back(std::move(tensor));
  }

  const ModelInfo& model_;
  std::string json_;
  std::vector<Tensor> binary_;
  std::int64_t elements_in_turn_ = 0;
};

}  // namespace

Task<Response> write_infer_response(const ModelInfo& model, const InferRequest& request,
                                    const NamedTensors& outputs) {
  ResponseWriter writer(model, request);
  if (request.outputs.empty()) {
    for (const auto& [name, tensor] : outputs)
      co_await writer.add_tensor(name, tensor, request.wants_binary);
  }
  for (auto wish = request.outputs.begin(); wish != request.outputs.end(); ++wish) {
    const auto found = outputs.find(wish->name);
    if (found == outputs.end()) refuse("the model has no output " + excerpt(wish->name));
    if (std::ranges::find(request.outputs, wish->name, &InferRequest::Output::name) != wish)
      refuse("the output " + excerpt(wish->name) + " is asked for twice");
    if (wish->classes > 0) {
      co_await writer.add_classes(*wish, found->second);
    } else {
      co_await writer.add_tensor(wish->name, found->second, wish->is_binary);
    }
  }
  Response response = writer.take_json();
  if (writer.has_binary_data()) co_await writer.append_binary_data(response);
  co_return response;
}

}  // namespace troupe::server
