#include "engine/ops/summary.hpp"

#include <algorithm>
#include <cstring>

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/tensor/storage.hpp"

// A fetched summary is a u8 vector that holds a header, the tag and the operand's bytes. So a plan
// knows its size, and merging summaries is concatenation. The `SummaryWriter` does the costly work
// of counting a histogram's buckets and compressing an image.
namespace troupe {
namespace detail {
namespace {

using Kind = Summary::Kind;

struct Header {
  static constexpr std::uint64_t expected_mark = 0x7972616D6D757354;

  std::uint64_t mark = expected_mark;
  std::int64_t kind = 0;
  std::int64_t dtype = 0;
  std::uint64_t tag_bytes = 0;
  std::uint64_t rank = 0;
  std::array<std::int64_t, Shape::max_rank> dims{};
};

class Pack final : public Builtin {
 public:
  Pack(Kind kind, const std::string& tag)
      : Builtin("summary", {{"tag", tag}}), kind_(kind), tag_(tag) {}

  TensorType infer(const Operands& in) const override {
    const Shape& shape = in[0].shape;
    if (kind_ == Kind::scalar && !dims_agree(shape.size(), 1)) {
      fail(Errc::shape_mismatch, "{} is not one number", in[0]);
    }
    if (kind_ == Kind::image && shape.rank() != 2 && shape.rank() != 3) {
      fail(Errc::shape_mismatch, "{} is not [height, width] or [height, width, channels]", in[0]);
    }
    const auto lead = static_cast<Index>(sizeof(Header) + tag_.size());
    return {u8, {shape.is_known() ? lead + in[0].bytes() : any_dim}};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const TensorType& type = setup.in[0];
    Header header{.kind = static_cast<std::int64_t>(kind_),
                  .dtype = static_cast<std::int64_t>(type.dtype),
                  .tag_bytes = tag_.size(),
                  .rank = type.shape.dims().size()};
    std::ranges::copy(type.shape.dims(), header.dims.begin());
    const auto pack = [this, header, bytes = type.bytes()](const KernelCall& call) {
      char* out = static_cast<char*>(call.output_data());
      std::memcpy(out, &header, sizeof header);
      std::memcpy(std::ranges::copy(tag_, out + sizeof header).out, call.input_data(0), bytes);
    };
    return {.compute = keep(setup, pack), .cost = memory_cost(2 * type.bytes())};
  }

  DeviceSupport device_support() const override { return DeviceSupport::none; }

 private:
  Kind kind_;
  std::string tag_;
};

Value add_summary(Kind kind, const Graph& scope, std::string_view name, const Arg& value) {
  GraphData& graph = *scope.impl();
  const std::string tag = qualified(*scope.prefix(), name);
  Node node = describe(std::make_shared<const Pack>(kind, tag), {value});
  if (node.graph != &graph || graph.is_imperative()) {
    reject("summary", value,
           make_error(Errc::invalid_argument, "\"{}\" is not of this graph", value.name()));
  }
  node.prefix = scope.prefix();
  const std::lock_guard lock(graph.summaries().mutex);
  if (graph.summaries().by_tag.contains(tag)) {
    reject("summary", value,
           make_error(Errc::already_exists,
                      "the graph already has the tag \"{}\". Graph::scope keeps equal names apart",
                      tag));
  }
  Value summary = graph.add(std::move(node));
  graph.summaries().by_tag.emplace(tag, &node_of(summary));
  return summary;
}

}  // namespace

std::vector<Summary> unpack_summaries(const Tensor& packed) {
  std::span<const std::byte> rest = packed.bytes();
  const auto require = [&](bool condition) {
    if (!condition) fail(Errc::invalid_argument, "{} is not a fetched summary", packed.type());
  };
  const auto take = [&](std::uint64_t bytes) {
    require(bytes <= rest.size());
    return std::exchange(rest, rest.subspan(bytes)).data();
  };
  require(packed.dtype() == u8);
  std::vector<Summary> summaries;
  while (!rest.empty()) {
    Header header;
    std::memcpy(&header, take(sizeof header), sizeof header);
    const auto kind = static_cast<Kind>(header.kind);
    const auto dtype = static_cast<DType>(header.dtype);
    require(header.mark == Header::expected_mark && kind <= Kind::image &&
            dtype <= dtype_table.back().dtype && header.rank <= Shape::max_rank);
    const TensorType type{dtype, Shape(std::span(header.dims).first(header.rank))};
    const auto* tag = reinterpret_cast<const char*>(take(header.tag_bytes));
    const std::byte* elements = take(type.bytes());
    summaries.push_back(
        {kind, {tag, header.tag_bytes}, copy_to_tensor(type, elements, nullptr, {})});
  }
  return summaries;
}

}  // namespace detail

using namespace detail;

Value summary::scalar(const Graph& scope, std::string_view name, const Arg& value) {
  return add_summary(Kind::scalar, scope, name, value);
}

Value summary::histogram(const Graph& scope, std::string_view name, const Arg& values) {
  return add_summary(Kind::histogram, scope, name, values);
}

Value summary::image(const Graph& scope, std::string_view name, const Arg& pixels) {
  return add_summary(Kind::image, scope, name, pixels);
}

Value Graph::summaries(std::string_view name) const {
  if (data_->is_imperative()) fail(Errc::invalid_argument, "arrays have no summaries");
  const std::string prefix = name.empty() ? *prefix_ : qualified(*prefix_, name);
  SummaryRegistry& all = data_->summaries();
  const std::lock_guard lock(all.mutex);
  std::vector<Value> parts;
  for (auto at = all.by_tag.lower_bound(prefix);
       at != all.by_tag.end() && at->first.starts_with(prefix); ++at) {
    if (name.empty() || at->first == prefix || at->first[prefix.size()] == '/') {
      parts.push_back(handle_of(*at->second));
    }
  }
  // The result is cached, since a caller that asks at every step must not grow the graph, or cause
  // a new plan each time.
  auto& [count, merged] = all.merged[prefix];
  if (merged == nullptr || count != parts.size()) {
    merged = &node_of(parts.empty() ? constant(allocate_tensor({u8, {0}})) : concat(parts, 0));
    count = parts.size();
  }
  return handle_of(*merged);
}

}  // namespace troupe
