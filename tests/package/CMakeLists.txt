# A project outside troupe: a shared library that embeds it, and a program that knows only that.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

if(TROUPE_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(troupe GIT_REPOSITORY ${TROUPE_GIT_URL} GIT_TAG ${TROUPE_GIT_TAG})
  FetchContent_MakeAvailable(troupe)
elseif(TROUPE_SOURCE)
  add_subdirectory(${TROUPE_SOURCE} troupe)
else()
  find_package(troupe 0.1 REQUIRED COMPONENTS testkit)
endif()

find_package(Eigen3 3.4 REQUIRED NO_MODULE)

add_library(scorer SHARED scorer.cpp)
target_link_libraries(scorer PRIVATE troupe::troupe Eigen3::Eigen)
target_link_options(scorer PRIVATE LINKER:--no-undefined)
add_executable(host host.cpp)
target_link_libraries(host PRIVATE scorer)

add_executable(staged staged.cpp)
target_link_libraries(staged PRIVATE troupe::testkit)

add_executable(old-compiler old_compiler.cpp)
target_link_libraries(old-compiler PRIVATE troupe::troupe)

add_executable(ranks ranks.cpp)
target_link_libraries(ranks PRIVATE troupe::troupe)
