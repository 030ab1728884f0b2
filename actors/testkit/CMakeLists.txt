add_library(troupe_testkit STATIC
  chooser.cpp disk.cpp explore.cpp fault_list.cpp faults.cpp faulty_files.cpp
  gradient_check.cpp history.cpp matchers.cpp memory_disk.cpp race_detector.cpp reports.cpp
  simulated_gpu.cpp stage.cpp stage_host.cpp stage_state.cpp stepper.cpp summaries.cpp)
set_target_properties(troupe_testkit PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(troupe_testkit PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_link_libraries(troupe_testkit PUBLIC troupe_actors GTest::gmock)
troupe_use_privately(troupe_testkit troupe_build_options fmt::fmt)
add_library(troupe::testkit ALIAS troupe_testkit)
