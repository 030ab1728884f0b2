#include "io/onnx/split_file.hpp"

#include <protozero/pbf_writer.hpp>

#include "engine/memory/ledger.hpp"
#include "io/onnx/format.hpp"
#include "io/onnx/wire.hpp"

namespace troupe::detail::onnx {

Content content_of(Content message, std::uint64_t field) {
  struct Rule {
    Content message;
    std::uint8_t field;
    Content content;
  };
  static constexpr auto rules = std::to_array<Rule>({
      {Content::model, model_field::graph, Content::graph},
      {Content::model, model_field::function, Content::function},
      {Content::function, function_field::node, Content::node},
      {Content::graph, graph_field::node, Content::node},
      {Content::graph, graph_field::initializer, Content::tensor},
      {Content::node, node_field::attribute, Content::attribute},
      {Content::attribute, attribute_field::tensor, Content::tensor},
      {Content::attribute, attribute_field::graph, Content::graph},
      {Content::tensor, tensor_field::raw, Content::raw},
  });
  for (const Rule& rule : rules) {
    if (rule.message == message && rule.field == field) return rule.content;
  }
  return Content::other;
}

namespace {

class FileSplitter {
 public:
  FileSplitter(File& file, std::stop_token stop, Ledger* ledger)
      : file_(file), stop_(std::move(stop)), ledger_(ledger) {}

  SplitFile run() && {
    std::string message = read_fields(Content::model, file_.size(), 0);
    return {std::move(message), std::move(blobs_)};
  }

 private:
  static constexpr Index least_blob_bytes = 16 * Index{1024};
  static constexpr Index longest_header = Index{2} * protozero::max_varint_length;
  static constexpr int deepest_message = 16;

  struct Header {
    std::uint64_t field = 0;
    Index bytes = 0;  // Of the key, and of a length or an integer after it.
    Index payload = 0;
  };

  /// The header of the next field, or nothing if the field is damaged or has over `left` bytes.
  std::optional<Header> peek_header(Index left) {
    if (std::ssize(buffer_) - used_ < longest_header) {
      buffer_.erase(0, std::exchange(used_, 0));
      const std::size_t kept = buffer_.size();
      buffer_.resize(least_blob_bytes);
      buffer_.resize(kept + file_.read(std::as_writable_bytes(std::span(buffer_).subspan(kept))));
    }
    const char* const begin = buffer_.data() + used_;
    const char* const end = buffer_.data() + buffer_.size();
    const char* at = begin;
    try {
      const std::uint64_t key = protozero::decode_varint(&at, end);
      std::uint64_t payload = 0;
      switch (static_cast<WireType>(key & 7U)) {
        case WireType::varint: protozero::skip_varint(&at, end); break;
        case WireType::length_delimited: payload = protozero::decode_varint(&at, end); break;
        case WireType::fixed32: payload = 4; break;
        case WireType::fixed64: payload = 8; break;
        default: return std::nullopt;
      }
      if (std::cmp_greater(payload, left - (at - begin))) return std::nullopt;
      return Header{key >> 3U, at - begin, static_cast<Index>(payload)};
    } catch (const protozero::exception&) {
      return std::nullopt;
    }
  }

  void read_into(std::span<std::byte> to) {
    constexpr std::size_t most_at_once = std::size_t{16} << 20U;
    const std::size_t buffered = buffer_.copy(reinterpret_cast<char*>(to.data()), to.size(), used_);
    used_ += static_cast<Index>(buffered);
    for (to = to.subspan(buffered); !to.empty();) {
      if (stop_.stop_requested()) fail(Errc::cancelled, "reading was cancelled");
      const std::size_t count = file_.read(to.first(std::min(to.size(), most_at_once)));
      if (count == 0) fail(Errc::bad_format, "it was cut short while it was being read");
      to = to.subspan(count);
    }
  }

  void append(std::string& out, Index bytes) {
    out.resize(out.size() + bytes);
    read_into(std::as_writable_bytes(std::span(out).last(bytes)));
  }

  std::string read_fields(Content message, Index left, int depth) {
    std::string out;
    while (left >= least_blob_bytes && depth < deepest_message) {
      const std::optional<Header> header = peek_header(left);
      if (!header) break;
      const auto [field, bytes, payload] = *header;
      left -= bytes + payload;
      const Content content =
          payload < least_blob_bytes ? Content::other : content_of(message, field);
      if (content == Content::other) {
        append(out, bytes + payload);
        continue;
      }
      used_ += bytes;
      const auto tag = static_cast<protozero::pbf_tag_type>(field);
      if (content != Content::raw) {
        protozero::pbf_writer(out).add_message(tag, read_fields(content, payload, depth + 1));
        continue;
      }
      protozero::pbf_writer(out).add_uint64(tag, blobs_.size());
      const Tensor& blob =
          blobs_.emplace_back(allocate_tensor({u8, {payload}}, ledger_, {"weights"}));
      read_into({static_cast<std::byte*>(mutable_data(blob)), blob.bytes().size()});
    }
    append(out, left);
    return out;
  }

  File& file_;
  std::stop_token stop_;
  Ledger* ledger_;
  std::string buffer_;  // Bytes that were read ahead, of which the first `used_` are done with.
  Index used_ = 0;
  std::vector<Tensor> blobs_;
};

}  // namespace

SplitFile read_split(File& file, const std::stop_token& stop, Ledger* ledger) {
  return FileSplitter(file, stop, ledger).run();
}

}  // namespace troupe::detail::onnx
