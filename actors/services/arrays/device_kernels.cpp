#include "actors/services/arrays/device_kernels.hpp"

#include "actors/services/common/async_answer.hpp"
#include "engine/graph/node.hpp"
#include "engine/tensor/storage.hpp"

// The callbacks here move their tensors instead of copying them. Otherwise another thread could
// still hold a tensor after its op has answered, and the memory would be freed late.
namespace troupe::detail {
namespace {

/// Returns a reply that calls `then()` when it succeeds. If the reply fails or `then` throws,
/// `result` gets the error.
template <class Then>
Reply<void> followed_by(AsyncResult result, Then then) {
  return make_reply<void>([result = std::move(result), then = std::move(then)](
                              const std::exception_ptr& error, auto) mutable {
    try {
      Then last_use = std::move(then);
      if (error) std::rethrow_exception(error);
      last_use();
    } catch (...) {
      result.set_error(std::current_exception());
    }
  });
}

/// One execution of an op's GPU kernels. It keeps their operands and their result alive.
struct Launches {
  void issue(const Lowering& lowering, const DevicePlace& place) {
    device::Backend& backend = place.device->backend();
    const auto span = [](const Tensor& tensor) {
      return device::Span{mutable_data(tensor), tensor.type().bytes()};
    };
    const auto allocate = [&](Index bytes) {
      return allocate_tensor({u8, {bytes}}, place.ledger.get(), {"scratch"});
    };
    const Tensor scratch = allocate(lowering.scratch_bytes);
    for (const Lowering::Launch& launch : lowering.launches) {
      const std::unique_ptr<device::LibraryCall> call = backend.prepare(launch.kernel);
      const Tensor workspace = allocate(call ? call->workspace_bytes : 0);
      device::Arguments arguments = launch.bind([&](Index i) { return span(operands[i]); },
                                                span(output), mutable_data(scratch));
      if (may_refuse(launch.kernel)) {  // No op has two such kernels.
        refusal = allocate_tensor({i64, {2}}, place.ledger.get(), {"scratch"});
        backend.launch({i64, 2, device::Fill{}}, {.out = span(refusal)}, nullptr, nullptr);
        arguments.refusal = static_cast<device::Refusal*>(mutable_data(refusal));
        arguments.tag = 1 + (&launch - lowering.launches.data());
      }
      backend.launch(launch.kernel, arguments, call.get(), mutable_data(workspace));
    }
  }

  std::vector<Tensor> operands;
  Tensor output;
  Tensor refusal{};
};

}  // namespace

Kernel upload_kernel(const DevicePlace& place, Tensor contents) {
  // A single element, such as the 2 in `x * 2`, is written by a fill kernel. Unlike a transfer,
  // that needs no wait for the device.
  if (contents.size() == 1) {
    const KernelSetup setup{Operands({}), contents.type()};
    Lowering lowering(setup);
    lowering.add_elementwise(device::Fill{element_bits(contents)}, 0);
    return launch_kernel(place, contents.type(), std::move(lowering));
  }
  const auto transfer = std::make_shared<Transfer>();
  const auto copy =
      std::make_shared<Tensor>(transfer->add(std::move(contents), *place.ledger, place.origin));
  return {.start = [device = place.device, transfer, copy](auto /*operands*/, AsyncResult result) {
    auto answer = [result, value = std::move(*copy)]() mutable {
      result.set_value(std::move(value));
    };
    device->transfer(std::move(*transfer), followed_by(result, std::move(answer)));
  }};
}

void download(DeviceActor& device, Tensor contents, Reply<Tensor> reply) {
  try {
    Transfer transfer;
    Tensor copy = transfer.add(std::move(contents), *device.host()->memory, {"read"});
    device.transfer(std::move(transfer),
                    converting<void>(
                        reply, [copy = std::move(copy)](auto) mutable { return std::move(copy); }));
  } catch (...) {
    reply.fail(std::current_exception());
  }
}

Kernel launch_kernel(const DevicePlace& place, const TensorType& type, Lowering lowering) {
  const auto start = [place, type, lowered = std::make_shared<const Lowering>(std::move(lowering))](
                         std::vector<Tensor> operands, const AsyncResult& result) {
    auto call = std::make_shared<Launches>(
        Launches{std::move(operands), allocate_tensor(type, place.ledger.get(), place.origin)});
    auto issue = [place, lowered, call] { call->issue(*lowered, place); };
    auto check = [place, lowered, call = std::move(call), result] {
      Launches done = std::move(*call);
      done.operands.clear();
      if (!done.refusal) return result.set_value(std::move(done.output));
      auto check_refusal = [lowered, result, output = std::move(done.output)](
                               const std::exception_ptr& error, const Tensor& note) mutable {
        try {
          Tensor value = std::move(output);
          if (error) std::rethrow_exception(error);
          const std::span<const Index> tag_and_value = note.values<Index>();
          if (tag_and_value[0] != 0)
            lowered->launches[tag_and_value[0] - 1].refuse(tag_and_value[1]);
          result.set_value(std::move(value));
        } catch (...) {
          result.set_error(std::current_exception());
        }
      };
      download(*place.device, std::move(done.refusal),
               make_reply<Tensor>(std::move(check_refusal)));
    };
    bool may_block = false;
    for (const Lowering::Launch& launch : lowered->launches)
      may_block |= place.device->may_block(launch.kernel);
    hand_over(*place.device,
              DeviceActor::Submit{.issue = std::move(issue),
                                  .demand = {may_block, std::ssize(lowered->launches)},
                                  .kind = DeviceActor::Submit::Kind::ordered,
                                  .reply = followed_by(result, std::move(check))});
  };
  return {.start = start};
}

Kernel round_trip_kernel(const DevicePlace& place, const TensorType& type, Kernel on_host) {
  const auto start = [place, type, kernel = std::move(on_host)](std::vector<Tensor> operands,
                                                                const AsyncResult& result) {
    Transfer transfer;
    for (Tensor& operand : operands)
      operand = transfer.add(std::move(operand), *place.device->host()->memory, place.origin);
    const auto send_back = [=](const std::exception_ptr& error, Tensor value) {
      followed_by(result, [&] {
        require_result(type, value);
        upload_kernel(place, std::move(value)).start({}, result);
      }).answer(error, {});
    };
    // The kernel may be a user's code, so it runs as a separate runnable and cannot hold up the
    // device's actor.
    const auto compute = [=](const std::exception_ptr& error, auto) {
      place.device->execute(make_action([=] {
        const AsyncResult answer =
            AsyncResult(std::make_shared<AsyncAnswer>(result.stop_token(), send_back));
        followed_by(answer, [&] {
          kernel.start ? kernel.start(operands, answer)
                       : answer.set_value(compute_whole(kernel, operands, allocate_tensor(type)));
        }).answer(error, {});
      }));
    };
    place.device->transfer(std::move(transfer), make_reply<void>(compute));
  };
  return {.start = start};
}

}  // namespace troupe::detail
