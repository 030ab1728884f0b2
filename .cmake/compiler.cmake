# g++ before 13 destroys the temporaries of a co_await expression twice, with no warning, and clang
# before 16 cannot compile the headers. So the system's default compiler may not do.

# Before project(): if the user has named no compiler, takes the first of these that is installed.
# If there is none at all, `languages` is NONE, so that project() lets troupe say what is missing.
function(troupe_choose_compiler languages)
  set(${languages} CXX PARENT_SCOPE)
  if(CMAKE_TOOLCHAIN_FILE OR DEFINED ENV{CXX} OR DEFINED ENV{CMAKE_TOOLCHAIN_FILE})
    return()
  endif()
  if(CMAKE_CXX_COMPILER MATCHES "^clang\\+\\+-19$")  # As the presets name it.
    find_program(compiler ${CMAKE_CXX_COMPILER} NO_CACHE)
    if(NOT compiler)
      set(${languages} NONE PARENT_SCOPE)
    endif()
  endif()
  if(CMAKE_CXX_COMPILER)
    return()
  endif()
  find_program(compiler NO_CACHE NAMES
    clang++-19 clang++-20 clang++-21 clang++-22 g++-15 g++-14 g++-13 clang++-18 clang++-17 clang++-16)
  if(compiler)
    set(CMAKE_CXX_COMPILER ${compiler} CACHE FILEPATH "CXX compiler")
    return()
  endif()
  find_program(compiler NO_CACHE NAMES c++ g++ clang++)
  if(NOT compiler)
    set(${languages} NONE PARENT_SCOPE)
  endif()
endfunction()

# After project(): sets `result` to what is wrong with the compiler, or to nothing if it is safe.
function(troupe_compiler_fault result)
  set(${result} "" PARENT_SCOPE)
  if(NOT CMAKE_CXX_COMPILER_LOADED)
    set(fault "There is no C++ compiler")
  elseif(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    set(fault "g++ ${CMAKE_CXX_COMPILER_VERSION} miscompiles coroutines")
  elseif(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
    set(fault "clang ${CMAKE_CXX_COMPILER_VERSION} lacks parts of C++20")
  else()
    return()
  endif()
  string(APPEND fault ", and troupe needs clang 19, or g++ 13 or later.")
  if(SKBUILD AND DEFINED ENV{CXX})
    string(APPEND fault " Then unset CXX.")
  elseif(NOT SKBUILD)
    string(APPEND fault " Then run:\n  cmake --fresh -G '${CMAKE_GENERATOR}' "
      "-S ${CMAKE_SOURCE_DIR} -B ${CMAKE_BINARY_DIR} -DCMAKE_CXX_COMPILER=clang++-19")
  endif()
  set(${result} "${fault}" PARENT_SCOPE)
endfunction()
