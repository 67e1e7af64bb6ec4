cmake_minimum_required(VERSION 3.18...3.30)
project(baton_native LANGUAGES NONE)

# Where the kernels cannot be built the package still installs, and runs on the torch back end. Installers
# hide the output of a build that succeeds, so the reason goes into the package, for Baton to tell.
macro(go_without_kernels cause)
  message(WARNING "Baton's native kernels are not built (${cause}); `baton --version` says what to install.")
  set(record "${CMAKE_BINARY_DIR}/_unbuilt.py")
  file(WRITE "${record}" "CAUSE = \"${cause}\"\n")
  install(FILES "${record}" DESTINATION baton/kernels)
  return()
endmacro()

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  go_without_kernels(no-compiler)
endif()
enable_language(CXX)

# Some compilers take the flag for C++20 and lack its library.
if("cxx_std_20" IN_LIST CMAKE_CXX_COMPILE_FEATURES)
  try_compile(has_cxx20 "${CMAKE_BINARY_DIR}/probe" "${CMAKE_CURRENT_LIST_DIR}/probe.cpp" CXX_STANDARD 20)
endif()
if(NOT has_cxx20)
  go_without_kernels(old-compiler)
endif()

# scikit-build-core names the folder. FindPython stops with errors if the headers are not in it.
if(Python_INCLUDE_DIR AND NOT EXISTS "${Python_INCLUDE_DIR}/Python.h")
  go_without_kernels(no-headers)
endif()

include(engine.cmake)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
# A wheel for the stable ABI, which nanobind has from Python 3.12, loads on every later Python too.
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
nanobind_add_module(_native ${abi} bindings/module.cpp bindings/tower.cpp bindings/weights.cpp)
target_link_libraries(_native PRIVATE baton_engine)
install(TARGETS _native LIBRARY DESTINATION baton/kernels)
