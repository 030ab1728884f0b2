#include "actors/cluster/message.hpp"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "engine/tensor/access.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

// Copying this much costs less than one more transfer.
constexpr std::size_t small_tensor_bytes = 2048;
constexpr std::size_t roomy_head_bytes = std::size_t{16} << 20U;

// A head is a protocol buffer. A dtype and its dimensions, or else nothing, make a tensor's layout.
namespace field {
enum : std::uint8_t {
  topic = 1,
  id,
  name,
  signature,
  number,
  text,
  layout,
  elements,  // Of the tensor before.
  body,      // Its elements come apart.
  error_code,
  error_subject,
  error_message,  // Ends an error.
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

std::optional<TensorType> decode_layout(protozero::pbf_reader& in) {
  const auto packed = in.get_packed_int64();
  const std::vector<std::int64_t> layout(packed.begin(), packed.end());
  if (layout.at(0) < 0) return std::nullopt;
  return TensorType{static_cast<DType>(layout[0]), Shape(std::span(layout).subspan(1))};
}

void fill(const Tensor& tensor, protozero::data_view elements) {
  if (elements.size() != tensor.bytes().size())
    fail(Errc::bad_format, "{} has come with {} bytes", tensor.type(), elements.size());
  std::copy_n(elements.data(), elements.size(), static_cast<char*>(TensorAccess::data(tensor)));
}

}  // namespace

Error as_error(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& ours) {
    return ours;
  } catch (...) {
    return Error::blame({}, thrown);
  }
}

void Cargo::add(const NamedTensors& named) {
  for (const auto& [name, tensor] : named) {
    texts.push_back(name);
    tensors.push_back(tensor);
  }
}

NamedTensors Cargo::named() const {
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
  for (const std::int64_t number : message.cargo.numbers) out.add_sint64(field::number, number);
  for (const std::string& text : message.cargo.texts) out.add_string(field::text, text);
  for (const std::exception_ptr& error : message.cargo.errors) encode_error(out, error);
  for (const Tensor& tensor : message.cargo.tensors) {
    std::vector<std::int64_t> layout{tensor ? static_cast<int>(tensor.dtype()) : -1};
    if (tensor) std::ranges::copy(tensor.shape().dims(), std::back_inserter(layout));
    out.add_packed_int64(field::layout, layout.begin(), layout.end());
    if (!tensor || tensor.size() == 0) continue;
    const std::span<const std::byte> bytes = tensor.bytes();
    if (bytes.size() <= small_tensor_bytes && head.size() < roomy_head_bytes) {
      out.add_bytes(field::elements, reinterpret_cast<const char*>(bytes.data()), bytes.size());
    } else {
      out.add_bool(field::body, true);
      bodies.push_back(tensor);
    }
  }
  return head;
}

Message decode_head(std::string_view head, const TensorPlacer& place, std::vector<Tensor>& bodies) {
  Message message;
  Cargo& cargo = message.cargo;
  const auto last_tensor = [&] { return cargo.tensors.at(cargo.tensors.size() - 1); };
  Errc code = Errc::failed;
  std::string subject;
  for (protozero::pbf_reader in(head.data(), head.size()); in.next();) {
    switch (in.tag()) {
      case field::topic: message.topic = static_cast<Topic>(in.get_int32()); break;
      case field::id: message.id = in.get_int64(); break;
      case field::name: message.name = in.get_string(); break;
      case field::signature: message.signature = in.get_string(); break;
      case field::number: cargo.numbers.push_back(in.get_sint64()); break;
      case field::text: cargo.texts.push_back(in.get_string()); break;
      case field::layout: {
        const std::optional<TensorType> type = decode_layout(in);
        cargo.tensors.push_back(type ? place(message, *type) : Tensor());
        break;
      }
      case field::elements: fill(last_tensor(), in.get_view()); break;
      case field::body:
        in.skip();
        bodies.push_back(last_tensor());
        break;
      case field::error_code: code = static_cast<Errc>(in.get_int32()); break;
      case field::error_subject: subject = in.get_string(); break;
      case field::error_message:
        cargo.errors.push_back(decode_error(code, subject, in.get_string()));
        break;
      default: in.skip();
    }
  }
  return message;
}

}  // namespace troupe::detail
