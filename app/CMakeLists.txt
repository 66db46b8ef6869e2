# Both programs read their command lines with this.
add_library(trainplan_options STATIC)
trainplan_sources(trainplan_options options)
target_include_directories(trainplan_options PUBLIC options)
target_link_libraries(trainplan_options PRIVATE trainplan_base Boost::program_options)

add_executable(trainplan)
trainplan_sources(trainplan trainplan)
target_link_libraries(trainplan PRIVATE trainplan_core trainplan_options)
set_source_files_properties(trainplan/block_cache.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(TRAINPLAN_STATIC AND YAML_CPP_ARCHIVE)
  target_link_options(trainplan PRIVATE -static LINKER:--gc-sections)
  # A static program otherwise sorts all its unwinding tables at the first throw, which takes longer than a whole check.
  # The start-up code skips the two calls if they resolve to nothing, and the linker's sorted table is used instead.
  target_link_options(trainplan PRIVATE LINKER:--eh-frame-hdr,--wrap=__register_frame_info,--wrap=__deregister_frame_info)
  # GNU ld and lld can add to their own layout; gold and mold cannot.
  include(CheckLinkerFlag)
  set(function_order ${PROJECT_SOURCE_DIR}/cmake/function_order.ld)
  check_linker_flag(CXX "LINKER:-T,${function_order}" TRAINPLAN_CAN_ORDER_FUNCTIONS)
  if(TRAINPLAN_CAN_ORDER_FUNCTIONS)
    target_link_options(trainplan PRIVATE "LINKER:-T,${function_order}" "LINKER:-Map=${CMAKE_CURRENT_BINARY_DIR}/trainplan.map")
    set_target_properties(trainplan PROPERTIES LINK_DEPENDS ${function_order})
  endif()
endif()

if(TRAINPLAN_VERIFY)
  add_subdirectory(verify)
endif()
