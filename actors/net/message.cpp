#include "actors/net/message.hpp"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "actors/core/scheduler/errors.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

// Tensors up to this size travel inside the head, since copying one costs less than another
// transfer. Once a head has reached `inline_limit_bytes`, no more are put in it.
constexpr std::size_t small_tensor_bytes = 2048;
constexpr std::size_t inline_limit_bytes = std::size_t{16} << 20U;

// A head is a protocol buffer with these fields. A tensor's `layout` is its dtype and then its
// dimensions, or just -1 for a null tensor.
namespace field {
enum : std::uint8_t {
  topic = 1,
  id,
  name,
  signature,
  number,
  text,
  layout,
  elements,  // The bytes of the tensor whose layout came just before.
  body,      // In place of `elements`: they follow in transfers of their own.
  error_code,
  error_subject,
  error_message,  // The last field of each error.
};
}  // namespace field

void encode_error(protozero::pbf_writer& out, const std::exception_ptr& thrown) {
  const Error error = as_error(thrown);
  out.add_int32(field::error_code, static_cast<int>(error.code()));
  out.add_string(field::error_subject,
                 error.subject().empty() ? "" : with_line(error.subject(), error.where()));
  out.add_string(field::error_message, error.message());
}

std::exception_ptr decode_error(Errc code, std::string subject, std::string message) {
  const std::exception_ptr bare = std::make_exception_ptr(Error(code, std::move(message)));
  return subject.empty() ? bare : std::make_exception_ptr(Error::blame(std::move(subject), bare));
}

constexpr std::uint32_t number_field(std::uint8_t tag) {
  return protozero::tag_and_type(tag, protozero::pbf_wire_type::varint);
}

constexpr std::uint32_t bytes_field(std::uint8_t tag) {
  return protozero::tag_and_type(tag, protozero::pbf_wire_type::length_delimited);
}

[[noreturn]] void refuse_head(std::string_view why) {
  fail(Errc::bad_format, "a message is damaged: {}", why);
}

template <class Enum>
Enum enum_up_to(Enum last, std::int64_t number) {
  if (number < 0 || number > static_cast<std::int64_t>(last))
    refuse_head("its topic, a type or an error code is unknown");
  return static_cast<Enum>(number);
}

/// Decodes one tensor, with `in` at its layout. The tensor is allocated only after the next field
/// has been checked, so that a truncated head allocates nothing for it.
Tensor decode_tensor(protozero::pbf_reader& in, const Message& message, const TensorPlacer& place,
                     std::vector<Tensor>& bodies) {
  const auto packed = in.get_packed_int64();
  const std::vector<std::int64_t> layout(packed.begin(), packed.end());
  if (layout.empty()) refuse_head("a tensor has no type");
  if (layout[0] < 0) return {};
  const TensorType type{enum_up_to(dtype_table.back().dtype, layout[0]),
                        Shape(std::span(layout).subspan(1))};
  if (!type.shape.is_known()) refuse_head("a tensor has a negative dimension");
  if (type.shape.size() == 0) return place(message, type);

  const std::uint32_t next = in.next() ? in.tag_and_type() : 0;
  if (next == number_field(field::body)) {
    in.skip();
    return bodies.emplace_back(place(message, type));
  }
  const protozero::data_view view =
      next == bytes_field(field::elements) ? in.get_view() : protozero::data_view();
  const std::string_view elements(view.data(), view.size());
  if (std::ssize(elements) != type.bytes())
    refuse_head(fmt::format("{} has come with {} bytes", type, elements.size()));
  if (type.dtype == boolean && std::ranges::any_of(elements, [](unsigned char c) { return c > 1; }))
    refuse_head("a boolean is neither 0 nor 1");
  Tensor tensor = place(message, type);
  std::ranges::copy(elements, static_cast<char*>(mutable_data(tensor)));
  return tensor;
}

Message decode_fields(protozero::pbf_reader in, const TensorPlacer& place,
                      std::vector<Tensor>& bodies) {
  Message message;
  Payload& payload = message.payload;
  Errc code = Errc::failed;
  std::string subject;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case number_field(field::topic):
        message.topic = enum_up_to(Topic::end, in.get_int64());
        break;
      case number_field(field::id): message.id = in.get_int64(); break;
      case bytes_field(field::name): message.name = in.get_string(); break;
      case bytes_field(field::signature): message.signature = in.get_string(); break;
      case number_field(field::number): payload.numbers.push_back(in.get_sint64()); break;
      case bytes_field(field::text): payload.texts.push_back(in.get_string()); break;
      case bytes_field(field::layout):
        payload.tensors.push_back(decode_tensor(in, message, place, bodies));
        break;
      case number_field(field::error_code): code = enum_up_to(Errc::failed, in.get_int64()); break;
      case bytes_field(field::error_subject): subject = in.get_string(); break;
      case bytes_field(field::error_message):
        payload.errors.push_back(decode_error(code, std::exchange(subject, {}), in.get_string()));
        break;
      default:
        if (in.tag() <= field::error_message) refuse_head("a field is out of place");
        in.skip();
    }
  }
  return message;
}

}  // namespace

void Payload::add(const NamedTensors& named) {
  for (const auto& [name, tensor] : named) {
    texts.push_back(name);
    tensors.push_back(tensor);
  }
}

NamedTensors Payload::named() const {
  NamedTensors all;
  for (std::size_t i = 0; i < tensors.size(); ++i)
    all.emplace(texts.at(texts.size() - tensors.size() + i), tensors[i]);
  return all;
}

std::string encode_head(const Message& message, std::vector<Tensor>& bodies) {
  std::string head;
  protozero::pbf_writer out(head);
  out.add_int32(field::topic, static_cast<int>(message.topic));
  out.add_int64(field::id, message.id);
  out.add_string(field::name, message.name);
  out.add_string(field::signature, message.signature);
  for (const std::int64_t number : message.payload.numbers) out.add_sint64(field::number, number);
  for (const std::string& text : message.payload.texts) out.add_string(field::text, text);
  for (const std::exception_ptr& error : message.payload.errors) encode_error(out, error);
  for (const Tensor& tensor : message.payload.tensors) {
    std::vector<std::int64_t> layout{tensor ? static_cast<int>(tensor.dtype()) : -1};
    if (tensor) std::ranges::copy(tensor.shape().dims(), std::back_inserter(layout));
    out.add_packed_int64(field::layout, layout.begin(), layout.end());
    if (!tensor || tensor.size() == 0) continue;
    const std::span<const std::byte> bytes = tensor.bytes();
    if (bytes.size() <= small_tensor_bytes && head.size() < inline_limit_bytes) {
      out.add_bytes(field::elements, reinterpret_cast<const char*>(bytes.data()), bytes.size());
    } else {
      out.add_bool(field::body, true);
      bodies.push_back(tensor);
    }
  }
  return head;
}

Message decode_head(std::string_view head, const TensorPlacer& place, std::vector<Tensor>& bodies) {
  try {
    return decode_fields({head.data(), head.size()}, place, bodies);
  } catch (const protozero::exception&) {
    refuse_head("it is cut short, or is no protocol buffer");
  }
}

}  // namespace troupe::detail
