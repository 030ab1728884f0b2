# Each pytest file is one test of CTest's, so that the files run in parallel and none can hang.
find_package(Python 3.11 QUIET COMPONENTS Interpreter)
file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  string(REGEX REPLACE "^test_" "Python." name ${name})
  add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest ${file})
  set_tests_properties(${name} PROPERTIES TIMEOUT 180 ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endforeach()
