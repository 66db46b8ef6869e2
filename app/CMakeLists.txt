# Both programs read their command lines with this.
add_library(trainplan_options STATIC)
trainplan_sources(trainplan_options options)
target_include_directories(trainplan_options PUBLIC options)
target_link_libraries(trainplan_options PRIVATE trainplan_base Boost::program_options)

add_executable(trainplan)
trainplan_sources(trainplan trainplan)
target_link_libraries(trainplan PRIVATE trainplan_core trainplan_options)
if(TRAINPLAN_STATIC AND YAML_ARCHIVE)
  target_link_options(trainplan PRIVATE -static LINKER:--gc-sections)
  # A static program otherwise sorts all its unwinding tables at the first throw, which takes longer than a whole check.
  # The start-up code skips the two calls if they resolve to nothing, and the linker's sorted table is used instead.
  target_link_options(trainplan PRIVATE LINKER:--eh-frame-hdr,--wrap=__register_frame_info,--wrap=__deregister_frame_info)
endif()

if(TRAINPLAN_VERIFY)
  add_subdirectory(verify)
endif()
