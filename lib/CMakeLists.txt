add_library(trainplan_base STATIC)
trainplan_sources(trainplan_base base)
target_include_directories(trainplan_base PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
set_source_files_properties(base/version.cpp base/fmt_library.cpp PROPERTIES
  COMPILE_DEFINITIONS TRAINPLAN_VERSION="${PROJECT_VERSION}" SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(trainplan_base PRIVATE nlohmann_json::nlohmann_json)
if(fmt_VERSION MATCHES "^9[.]")
  # See base/fmt_library.cpp. Header-only fmt would do, at a second more for each file compiled.
  target_include_directories(trainplan_base SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  target_link_libraries(trainplan_base PUBLIC fmt::fmt-header-only)
endif()

# An object library, because features register themselves and nothing else refers to them.
add_library(trainplan_core OBJECT)
foreach(unit IN ITEMS flags input input/python input/document input/shell input/shell/launch input/shell/run input/shell/replay engine
                      job job/shape check check/code plan plan/fit plan/init report report/plan workspace server rules/megatron rules/megatron/model
                      rules/megatron/training rules/mindspeed rules/llm)
  trainplan_sources(trainplan_core ${unit})
endforeach()
trainplan_sources(trainplan_core check/tools)
trainplan_sources(trainplan_core rules/mindspeed/moe rules/mindspeed/memory)
trainplan_sources(trainplan_core rules/mindspeed/pipeline rules/mindspeed/tensor_parallel)
trainplan_release_tables(trainplan_core)
if(TRAINPLAN_STATIC AND YAML_ARCHIVE)
  set(yaml_library ${YAML_ARCHIVE})
else()
  set(yaml_library ${YAML_LIBRARY})
endif()
target_include_directories(trainplan_core SYSTEM PRIVATE ${YAML_INCLUDE_DIR})
target_link_libraries(trainplan_core PUBLIC trainplan_base ${yaml_library} Threads::Threads)

if(TRAINPLAN_VERIFY)
  add_subdirectory(verify)
endif()
