cmake_minimum_required(VERSION 3.22)
project(trainplan VERSION 0.1.0 DESCRIPTION "Validator and planner for Megatron and MindSpeed launches" LANGUAGES C CXX)

option(TRAINPLAN_TESTS "Build the tests" ON)
option(TRAINPLAN_VERIFY "Build trainplan-verify, which needs OpenBLAS and Highway" ON)
option(TRAINPLAN_STATIC "Link the linter statically, so that it can be copied into any container" ON)
option(TRAINPLAN_UNITY "Compile each layer as one unit: a much faster clean build, and a slower one after an edit" ON)
option(TRAINPLAN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TRAINPLAN_FUZZ "Link the fuzzers with libFuzzer, which needs Clang" OFF)
option(TRAINPLAN_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Sources.cmake)
include(cmake/ReleaseTables.cmake)

find_package(Boost 1.74 REQUIRED COMPONENTS program_options)
find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)
find_path(YAML_INCLUDE_DIR yaml.h REQUIRED)
if(TRAINPLAN_STATIC)
  find_library(YAML_ARCHIVE libyaml.a)
endif()
find_library(YAML_LIBRARY yaml REQUIRED)

add_subdirectory(lib)
add_subdirectory(app)

if(TRAINPLAN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Install.cmake)
