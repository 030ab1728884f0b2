cmake_minimum_required(VERSION 3.25)
project(troupe VERSION 0.1.0 DESCRIPTION "An asynchronous tensor engine" LANGUAGES CXX)

option(TROUPE_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  # Kernels ask for -O3 themselves. Elsewhere it only costs build time.
  string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(CCACHE_PROGRAM ccache)
  if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
  endif()
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Boost 1.81 REQUIRED)
find_package(fmt REQUIRED)
# For troupe::testkit. A parent project's own copy is used, if it has one.
if(PROJECT_IS_TOP_LEVEL OR TROUPE_BUILD_TESTS)
  find_package(GTest 1.12 REQUIRED CONFIG)
elseif(NOT TARGET GTest::gmock)
  find_package(GTest 1.12 QUIET CONFIG GLOBAL)
endif()

add_library(troupe_warnings INTERFACE)
target_compile_options(troupe_warnings INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers
  $<$<BOOL:${TROUPE_WARNINGS_AS_ERRORS}>:-Werror>)

# For troupe's own sources, which name private headers by their path from the top.
add_library(troupe_build_options INTERFACE)
target_link_libraries(troupe_build_options INTERFACE troupe_warnings)
target_compile_features(troupe_build_options INTERFACE cxx_std_20)
target_compile_options(troupe_build_options INTERFACE -fno-semantic-interposition)
target_include_directories(troupe_build_options INTERFACE ${PROJECT_SOURCE_DIR})

function(troupe_add_layer name)
  add_library(troupe_${name} STATIC ${ARGN})
  target_compile_features(troupe_${name} PUBLIC cxx_std_20)
  target_include_directories(troupe_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/include)
  target_link_libraries(troupe_${name} PRIVATE troupe_build_options)
endfunction()

add_subdirectory(kernels)
add_subdirectory(engine)
add_subdirectory(io)
add_subdirectory(actors)

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(tests/bench)
endif()
if(TROUPE_BUILD_TESTS)
  enable_testing()
  set(TROUPE_TEST_TIMEOUT 60)
  if(CMAKE_CXX_FLAGS MATCHES sanitize)
    set(TROUPE_TEST_TIMEOUT 300)
  endif()
  set(TROUPE_TEST_ENVIRONMENT TSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/support/tsan.supp)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
