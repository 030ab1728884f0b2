# .ci/wheel gives this project to pip in place of troupe's own. It compiles nothing, and installs
# the package that is in the build folder BUILT, with the licences in the folder LICENSES.
cmake_minimum_required(VERSION 3.25)
project(wheel LANGUAGES NONE)

install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${CMAKE_COMMAND}]]
  --install [[${BUILT}]] --component python --strip --prefix \"\${CMAKE_INSTALL_PREFIX}\")"
  COMPONENT python)
install(DIRECTORY ${LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT python)
