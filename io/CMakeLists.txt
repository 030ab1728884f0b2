find_package(nlohmann_json 3.11 REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)
find_path(ISAL_INCLUDE_DIR isa-l/crc.h REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)

troupe_add_layer(io
  datasets/idx.cpp
  events/event.cpp events/event_file.cpp events/event_reader.cpp events/graph.cpp
  events/histogram.cpp events/image.cpp
  files/checks.cpp files/file.cpp files/file_system.cpp files/unpacker.cpp
  safetensors/checkpoint.cpp safetensors/checkpoint_series.cpp safetensors/safetensors.cpp
  trace/trace_file.cpp)
target_include_directories(troupe_io SYSTEM PRIVATE ${ISAL_INCLUDE_DIR} ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(troupe_io
  PUBLIC troupe_engine
  PRIVATE Boost::headers fmt::fmt nlohmann_json::nlohmann_json PNG::PNG ZLIB::ZLIB ${ISAL_LIBRARY})
