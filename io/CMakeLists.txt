if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.11 REQUIRED)
endif()
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
find_path(CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)
find_path(ISAL_INCLUDE_DIR isa-l/crc.h REQUIRED)
find_library(MINIZIP_LIBRARY minizip REQUIRED)
find_path(MINIZIP_INCLUDE_DIR minizip/unzip.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)

troupe_add_layer(io
  arrays/array_file.cpp arrays/elements.cpp arrays/idx.cpp arrays/npy.cpp arrays/npz.cpp
  datasets/catalog.cpp datasets/classes.cpp datasets/collector.cpp datasets/columns.cpp
  datasets/dataset.cpp datasets/from_arrays.cpp datasets/from_examples.cpp datasets/from_table.cpp
  events/event.cpp events/event_directories.cpp events/event_file.cpp events/event_reader.cpp
  events/graph.cpp events/histogram.cpp events/hyperparameters.cpp events/image.cpp events/summary_reader.cpp
  datasets/column_plan.cpp datasets/row_view.cpp datasets/shards.cpp datasets/sources.cpp
  datasets/table_file.cpp
  files/checks.cpp files/file.cpp files/file_system.cpp files/spool.cpp files/stream.cpp
  files/formats.cpp files/zip.cpp
  onnx/call.cpp onnx/import.cpp onnx/import_budget.cpp onnx/importer.cpp onnx/loop.cpp
  onnx/model.cpp onnx/node_order.cpp onnx/padded_loop.cpp onnx/proto.cpp onnx/resolve.cpp
  onnx/scan.cpp onnx/scope.cpp onnx/sequence.cpp onnx/split_file.cpp onnx/tensor_reader.cpp
  onnx/standalone.cpp onnx/trainable.cpp onnx/value_folder.cpp
  onnx/decoder_config.cpp onnx/layout.cpp onnx/provenance.cpp
  onnx/ops/convolution.cpp onnx/ops/elementwise.cpp onnx/ops/indexing.cpp
  onnx/ops/normalization.cpp onnx/ops/products.cpp onnx/ops/recurrent.cpp
  onnx/ops/reductions.cpp onnx/ops/resizing.cpp onnx/ops/selection.cpp onnx/ops/sequences.cpp
  onnx/ops/regions.cpp onnx/ops/shaping.cpp onnx/parameters.cpp
  onnx/ops/attention.cpp
  onnx/ops/linear_attention.cpp
  onnx/ops/random.cpp
  onnx/ops/bits.cpp
  onnx/ops/ngrams.cpp
  onnx/ops/sampling.cpp
  onnx/ops/signal.cpp
  onnx/ops/pooling.cpp onnx/ops/window.cpp
  onnx/microsoft/attention.cpp onnx/microsoft/fused.cpp onnx/microsoft/grouped_attention.cpp
  onnx/microsoft/norms.cpp
  onnx/ml/linear.cpp onnx/ml/outputs.cpp onnx/ml/preprocessing.cpp onnx/ml/scores.cpp
  onnx/ml/support_vectors.cpp onnx/ml/trees.cpp
  onnx/patterns/activations.cpp onnx/patterns/attention.cpp onnx/patterns/norms.cpp
  onnx/patterns/recognize.cpp onnx/patterns/rotary.cpp onnx/patterns/term.cpp
  records/examples.cpp
  onnx/quantized/blocks.cpp onnx/quantized/linear.cpp onnx/quantized/operators.cpp
  onnx/quantized/products.cpp
  onnx/export/axis_names.cpp onnx/export/control.cpp onnx/export/elementwise.cpp
  onnx/export/form.cpp onnx/export/graph_writer.cpp onnx/export/indexing.cpp onnx/export/layers.cpp
  onnx/export/node_writer.cpp onnx/export/recurrent.cpp onnx/export/reductions.cpp
  onnx/export/sampling.cpp onnx/export/shaping.cpp onnx/export/write_onnx.cpp
  safetensors/checkpoint.cpp safetensors/checkpoint_series.cpp safetensors/header.cpp
  safetensors/safetensors.cpp
  tables/cell_reader.cpp tables/numbers.cpp tables/table_layout.cpp tables/text.cpp
  trace/trace_file.cpp)
troupe_compile_by_folder(troupe_io)
troupe_hide_source_lines(io/onnx)
target_include_directories(troupe_io SYSTEM PRIVATE
  ${CSV_INCLUDE_DIR} ${ISAL_INCLUDE_DIR} ${MINIZIP_INCLUDE_DIR} ${PROTOZERO_INCLUDE_DIR}
  ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(troupe_io PUBLIC troupe_engine)
troupe_use_privately(troupe_io Boost::headers fmt::fmt nlohmann_json::nlohmann_json
  PNG::PNG ZLIB::ZLIB ${CSV_LIBRARY} ${ISAL_LIBRARY} ${MINIZIP_LIBRARY} ${UTF8PROC_LIBRARY})
