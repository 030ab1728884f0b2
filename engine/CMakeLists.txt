find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

troupe_add_layer(engine
  autodiff/gradients.cpp
  decoding/batched_decoder.cpp decoding/decoder.cpp decoding/language_model.cpp
  decoding/mask_probe.cpp decoding/plain_decoder.cpp
  decoding/step_analysis.cpp decoding/step_builder.cpp decoding/step_ops.cpp
  device/device_workspace.cpp device/pinned.cpp device/place.cpp device/transfer.cpp
  graph/graph.cpp graph/node.cpp graph/op.cpp graph/signature.cpp graph/subgraph.cpp
  graph/substitute.cpp graph/symbolic.cpp graph/symbols.cpp
  batching/axis_search.cpp batching/length_formula.cpp batching/row_analysis.cpp
  batching/row_control.cpp
  memory/bind_memory.cpp memory/ledger.cpp memory/process.cpp
  nn/attention.cpp nn/init.cpp nn/layers.cpp nn/recurrent_layers.cpp
  ops/along_axis.cpp
  ops/attention.cpp
  ops/attention_kernels.cpp
  ops/binary.cpp
  ops/bits.cpp
  ops/builtin.cpp
  ops/concat.cpp
  ops/control.cpp
  ops/control_gradients.cpp
  ops/convolution.cpp
  ops/convolution_kernels.cpp
  ops/cumulative.cpp
  ops/gather.cpp
  ops/half.cpp
  ops/loss.cpp
  ops/lowering.cpp
  ops/matmul.cpp
  ops/matrices.cpp
  ops/normalize.cpp
  ops/operand.cpp
  ops/packing.cpp
  ops/pairwise_coupling.cpp
  ops/pool.cpp
  ops/quantized/division.cpp
  ops/quantized/integer_product.cpp
  ops/quantized/levels.cpp
  ops/quantized/weight_product.cpp
  ops/random.cpp
  ops/recurrent.cpp
  ops/recurrent_expansion.cpp
  ops/recurrent_kernels.cpp
  ops/reduce.cpp
  ops/region.cpp
  ops/rotary.cpp
  ops/row_norm.cpp
  ops/sampling.cpp
  ops/selection.cpp
  ops/signal.cpp
  ops/size.cpp
  ops/sizes.cpp
  ops/sorting.cpp
  ops/strided.cpp
  ops/summary.cpp
  ops/tree_ensemble.cpp
  ops/tuple_op.cpp
  ops/unary.cpp
  ops/update.cpp
  ops/view.cpp
  optim/global_norm.cpp optim/optimizer.cpp optim/schedule.cpp
  plan/bind.cpp plan/compiler.cpp plan/constant_folder.cpp plan/control_run.cpp plan/drafter.cpp
  plan/execution.cpp plan/fold_cache.cpp plan/fuse.cpp plan/interpreter.cpp plan/memory.cpp
  plan/needs.cpp plan/op_plan.cpp
  plan/plan.cpp plan/row_group.cpp plan/schedule.cpp plan/simplifier.cpp
  plan/specialize.cpp plan/stages.cpp plan/variable_access.cpp plan/variable_table.cpp
  plan/working_memory.cpp plan/workspace.cpp
  rl/classic_control.cpp rl/distribution.cpp rl/normalizer.cpp rl/ppo_loss.cpp rl/targets.cpp
  tensor/dlpack.cpp tensor/error.cpp tensor/shape.cpp tensor/tensor.cpp)
target_include_directories(troupe_engine SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
troupe_compile_by_folder(troupe_engine)
target_link_libraries(troupe_engine PUBLIC troupe_kernels)
troupe_use_privately(troupe_engine Boost::headers fmt::fmt)
target_precompile_headers(troupe_engine PRIVATE
  <algorithm> <functional> <map> <memory> <mutex> <ranges> <stop_token> <string> <unordered_map>
  <variant> <vector> <boost/intrusive/list.hpp> <fmt/core.h>)

# An error names the line of the user's program that built the failing op. A layer calls this for
# each of its folders that builds ops on the user's behalf, so that errors skip the lines there.
function(troupe_hide_source_lines folder)
  set_property(TARGET troupe_engine APPEND PROPERTY TROUPE_HIDDEN_FOLDERS "\"${folder}/\"")
endfunction()
target_compile_definitions(troupe_engine PRIVATE
  "TROUPE_HIDDEN_FOLDERS=$<JOIN:$<TARGET_PROPERTY:TROUPE_HIDDEN_FOLDERS>,$<COMMA>>")
troupe_hide_source_lines(engine)
