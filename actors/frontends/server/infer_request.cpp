#include <fmt/core.h>
#include <array>
#include <charconv>
#include <cstring>

#include "actors/frontends/server/elements.hpp"
#include "actors/frontends/server/json.hpp"
#include "actors/frontends/server/protocol.hpp"
#include "actors/frontends/server/turns.hpp"

namespace troupe::server {
namespace {

// The outline is parsed in one turn. This is room for about two thousand inputs and outputs.
constexpr std::size_t max_outline_bytes = 256 << 10;

/// A request's JSON with the arrays of its tensors, which are nearly all of its bytes, set apart.
/// Each array that is a member of an input is replaced by `[N]`, where N is its number.
class Outline {
 public:
  explicit Outline(std::string_view json) : json_(json) {}

  /// Reads for one turn, and returns whether it has finished.
  bool read_some() {
    for (const std::size_t pause = std::min(json_.size(), at_ + 8 * turn_bytes); at_ < pause;
         ++at_) {
      const char c = json_[at_];
      if (c == '"') {
        is_quoted_ = !is_quoted_;
      } else if (c < '[') {  // Digits and commas.
        continue;
      } else if (is_quoted_) {
        if (c == '\\') ++at_;
      } else if (c == '[' || c == '{') {
        if (++depth_ > max_json_depth) refuse_deep_nesting();
        if (depth_ == member_depth && c == '[') begin_array();
      } else if ((c == ']' || c == '}') && depth_-- == member_depth && is_in_array_) {
        arrays_.push_back(json_.substr(copied_, at_ + 1 - copied_));
        copied_ = at_ + 1;
        is_in_array_ = false;
      }
    }
    if (at_ < json_.size()) return false;
    if (is_in_array_) refuse("the body is not JSON: an array is not closed");
    copy_up_to(json_.size());
    return true;
  }

  const std::string& text() const { return text_; }

  /// The text of the array that `member`, in the tree of `text()`, stands for.
  std::string_view array(const Json& member) const {
    return arrays_.at(member.front().get<std::size_t>());
  }

 private:
  static constexpr std::int64_t member_depth = 4;  // As in {"inputs": [{"data": [

  void begin_array() {
    copy_up_to(at_);
    text_ += '[';
    text_ += std::to_string(arrays_.size());
    text_ += ']';
    is_in_array_ = true;
  }

  void copy_up_to(std::size_t end) {
    if (text_.size() + (end - copied_) > max_outline_bytes)
      refuse(fmt::format("apart from its tensors' data, the body is over the limit of {} bytes",
                         max_outline_bytes));
    text_ += json_.substr(copied_, end - copied_);
    copied_ = end;
  }

  std::string_view json_;
  std::string text_;
  std::vector<std::string_view> arrays_;
  std::size_t at_ = 0;
  std::size_t copied_ = 0;  // All before this is in `text_` or in `arrays_`.
  std::int64_t depth_ = 0;
  bool is_quoted_ = false;
  bool is_in_array_ = false;
};

std::size_t json_length_of(const Request& request) {
  const std::optional<std::string_view> text = request.field(json_length_field);
  if (!text) return request.body.size();
  std::size_t length = 0;
  const auto [end, fault] = std::from_chars(text->begin(), text->end(), length);
  if (fault != std::errc() || end != text->end())
    refuse(fmt::format("{} is not a count", json_length_field));
  if (length > request.body.size())
    refuse(fmt::format("{} is more than the body has", json_length_field));
  if (length == 0)
    refuse(fmt::format("{} is 0, but a request without JSON is not supported", json_length_field));
  return length;
}

/// The list of objects that is the member `name`. It is empty if there is no such member.
std::span<const Json> objects_of(const Json& header, std::string_view name) {
  const Json* list = find_member(&header, name);
  if (list == nullptr) return {};
  if (!list->is_array() || !std::ranges::all_of(*list, &Json::is_object))
    refuse(excerpt(name) + " must be a list of objects");
  return list->get_ref<const Json::array_t&>();
}

TensorType type_of(const Json& input, const Outline& outline) {
  const std::string& datatype = string_of(&input, "datatype");
  const auto* known = std::ranges::find(
      dtype_table, datatype, [](const DTypeTraits& row) { return datatype_of(row.dtype); });
  if (known == dtype_table.end()) refuse("the datatype " + excerpt(datatype) + " is not supported");

  const Json* shape = find_member(&input, "shape");
  if (shape == nullptr || !shape->is_array() ||
      outline.array(*shape).find('[', 1) != std::string_view::npos)
    refuse("\"shape\" must be a list of numbers");
  std::array<std::int64_t, Shape::max_rank> dims{};
  ElementReader reader(outline.array(*shape), i64, dims.data(), Shape::max_rank);
  while (!reader.read_some()) {
  }
  if (reader.count() > Shape::max_rank)
    refuse(fmt::format("its shape has more than {} dimensions", Shape::max_rank));
  if (std::ranges::min(dims) < 0) refuse("a dimension must be a whole number that is not negative");
  return {known->dtype, Shape(std::span(dims).first(reader.count()))};
}

/// Memory for the elements of a tensor, which is not touched until they are written.
std::shared_ptr<void> allocate(const TensorType& type) {
  // NOLINTNEXTLINE(*-c-arrays)
  return std::make_shared_for_overwrite<std::uint64_t[]>(type.bytes() / sizeof(std::uint64_t) + 1);
}

Task<Tensor> listed_tensor(TensorType type, std::string_view array) {
  const std::int64_t size = type.shape.size();
  const auto refuse_count = [&](const std::string& count) {
    refuse(fmt::format("{} has {} elements, but its data has {}", to_string(type), size, count));
  };
  // An element takes a digit and a comma, so a shape alone cannot make the server allocate.
  if (size > std::ssize(array) / 2) refuse_count("fewer");
  const std::shared_ptr<void> elements = allocate(type);
  ElementReader reader(array, type.dtype, elements.get(), size);
  while (!reader.read_some()) co_await next_turn();
  if (reader.count() != size)
    refuse_count(reader.count() > size ? "more" : std::to_string(reader.count()));
  co_return Tensor::borrow(type, elements.get(), elements);
}

/// `bytes` are a part of `body`.
Task<Tensor> binary_tensor(TensorType type, std::string_view bytes,
                           std::shared_ptr<const std::string> body) {
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(type.dtype) == 0;
  if (is_aligned && type.dtype != boolean) co_return Tensor::borrow(type, bytes.data(), body);
  const std::shared_ptr<void> elements = allocate(type);
  for (std::size_t done = 0; done < bytes.size(); done += turn_copy_bytes) {
    if (done != 0) co_await next_turn();
    const std::string_view part = bytes.substr(done, turn_copy_bytes);
    if (type.dtype == boolean && std::ranges::any_of(part, [](unsigned char c) { return c > 1; }))
      refuse("it has a boolean that is neither 0 nor 1");
    part.copy(static_cast<char*>(elements.get()) + done, part.size());
  }
  co_return Tensor::borrow(type, elements.get(), elements);
}

/// Removes the bytes of a binary input from the front of `binary`, and returns them.
std::string_view take_bytes(std::string_view& binary, const TensorType& type, std::int64_t size) {
  if (size != type.bytes())
    refuse(fmt::format("{} needs {} bytes of binary data, but binary_data_size is {}",
                       to_string(type), type.bytes(), size));
  if (size > std::ssize(binary))
    refuse(fmt::format("it needs {} bytes of binary data, but the body has only {} left", size,
                       binary.size()));
  return std::exchange(binary, binary.substr(size)).substr(0, size);
}

/// All but the inputs.
InferRequest read_settings(const Json& header) {
  // A client may repeat the name and the version, which the path decides.
  require_only(header, {"id", "inputs", "model_name", "model_version", "outputs", "parameters"});
  const Json* parameters = parameters_of(header, {"binary_data_output", "timeout"});
  InferRequest request{.wants_binary = flag_of(parameters, "binary_data_output", false)};
  if (find_member(&header, "id") != nullptr) request.id = string_of(&header, "id");
  if (const std::int64_t timeout = count_of(parameters, "timeout", 0); timeout > 0)
    request.timeout.emplace(timeout);
  for (const Json& output : objects_of(header, "outputs")) {
    require_only(output, {"name", "parameters"});
    const Json* wishes = parameters_of(output, {"binary_data", "classification"});
    request.outputs.push_back({string_of(&output, "name"),
                               flag_of(wishes, "binary_data", request.wants_binary),
                               count_of(wishes, "classification", 0)});
  }
  return request;
}

}  // namespace

std::string_view datatype_of(DType dtype) {
  switch (dtype) {
    case f16: return "FP16";
    case bf16: return "BF16";
    case f32: return "FP32";
    case f64: return "FP64";
    case i8: return "INT8";
    case i16: return "INT16";
    case i32: return "INT32";
    case i64: return "INT64";
    case u8: return "UINT8";
    case u16: return "UINT16";
    case u32: return "UINT32";
    case u64: return "UINT64";
    case boolean: break;
  }
  return "BOOL";
}

Task<InferRequest> read_infer_request(Request request) {
  const std::size_t json_length = json_length_of(request);
  const auto body = std::make_shared<const std::string>(std::move(request.body));
  std::string_view binary = std::string_view(*body).substr(json_length);
  Outline outline(std::string_view(*body).substr(0, json_length));
  while (!outline.read_some()) co_await next_turn();
  const Json header = parse_object(outline.text());
  if (find_member(&header, "inputs") == nullptr)
    refuse("the body is not an inference request: it has no \"inputs\"");

  InferRequest parsed = read_settings(header);
  std::int64_t bytes_in_turn = 0;
  for (const Json& input : objects_of(header, "inputs")) {
    if (std::cmp_greater(bytes_in_turn, turn_bytes)) {
      bytes_in_turn = 0;
      co_await next_turn();
    }
    const std::string& name = string_of(&input, "name");
    try {
      Tensor& tensor = parsed.inputs[name];
      if (tensor) refuse("it is given twice");
      require_only(input, {"data", "datatype", "name", "parameters", "shape"});
      const TensorType type = type_of(input, outline);
      const std::int64_t size =
          count_of(parameters_of(input, {"binary_data_size"}), "binary_data_size", -1);
      const Json* data = find_member(&input, "data");
      if ((size >= 0) == (data != nullptr))
        refuse(R"(it must have either "data" or the parameter "binary_data_size")");
      if (data == nullptr) {
        tensor = co_await binary_tensor(type, take_bytes(binary, type, size), body);
      } else if (data->is_array()) {
        tensor = co_await listed_tensor(type, outline.array(*data));
      } else {
        const std::string single = '[' + to_text(*data) + ']';
        tensor = co_await listed_tensor(type, single);
      }
      bytes_in_turn += type.bytes();
    } catch (const Error& error) {
      throw Error(error.code(), "the input " + excerpt(name) + ": " + error.message());
    }
  }
  if (!binary.empty()) refuse("the body has binary data that no input takes");
  co_return parsed;
}

}  // namespace troupe::server
