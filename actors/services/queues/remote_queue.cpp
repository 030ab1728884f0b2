#include "actors/services/queues/queue_service.hpp"

// The protocol between a queue and its proxies on other ranks. The first number of a request is a
// `QueueRequest`. Records are sent as one number for each record, which is its count of tensors,
// together with the tensors of all the records in order.
namespace troupe::detail {
namespace {

enum QueueRequest : std::uint8_t { asks_to_push, asks_to_pop, asks_to_close };

Payload with_records(Payload payload, std::span<Record> records) {
  for (Record& record : records) {
    payload.numbers.push_back(std::ssize(record));
    std::ranges::move(record, std::back_inserter(payload.tensors));
  }
  return payload;
}

std::vector<Record> records_of(std::span<const std::int64_t> sizes, std::vector<Tensor>& tensors) {
  std::vector<Record> records;
  auto next = std::make_move_iterator(tensors.begin());
  for (const std::int64_t size : sizes) {
    records.emplace_back(next, next + size);
    next += size;
  }
  return records;
}

class RemoteQueue final : public Proxy<QueueService> {
 public:
  RemoteQueue(Place place, Location location)
      : Proxy(std::move(place), "queue", std::move(location)) {}

  void submit(Push push) override {
    call(with_records({.numbers = {asks_to_push}}, push.records()), awaiting_receipt(push.reply),
         push.deadline);
  }

  void submit(Pop pop) override {
    const auto one = [](Payload payload) { return std::move(payload.tensors); };
    const auto many = [](Payload payload) { return records_of(payload.numbers, payload.tensors); };
    call({.numbers = {asks_to_pop, pop.least, pop.most}},
         pop.reply.one ? converting<Payload>(pop.reply.one, one)
                       : converting<Payload>(pop.reply.many, many),
         pop.deadline);
  }

  void submit(Close close) override {
    Payload request{.numbers = {asks_to_close}};
    if (close.error) request.errors = {close.error};
    call(std::move(request), {});
  }
};

}  // namespace

std::shared_ptr<QueueService> launch_remote_queue(const Parent& parent, std::string name,
                                                  Location location) {
  return launch<RemoteQueue>(parent, std::move(name), std::move(location));
}

CallHandler call_handler_for(QueueService& queue) {
  const auto serve = [&queue](int caller, Payload& request, Reply<Payload>& reply) {
    constexpr Clock::Time never = Clock::Time::max();  // The calling rank enforces the deadline.
    const std::span<const std::int64_t> details = std::span(request.numbers).subspan(1);
    const auto packed = [](std::vector<Record> records) { return with_records({}, records); };
    switch (request.numbers[0]) {
      case asks_to_push:
        queue.submit(
            QueueService::Push{records_of(details, request.tensors), never, giving_receipt(reply)});
        break;
      case asks_to_pop:
        queue.submit(QueueService::Pop{details[0],
                                       details[1],
                                       never,
                                       {.many = converting<std::vector<Record>>(reply, packed)}});
        break;
      default:
        queue.submit(QueueService::Close{
            request.errors.empty() ? nullptr : blamed_on_rank(caller, request.errors[0])});
    }
  };
  return {serve, shared(queue)};
}

}  // namespace troupe::detail
