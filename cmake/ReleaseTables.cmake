# trainplan_release_tables(TARGET) generates the tables of stacks and flags from releases/, for TARGET and its users to
# include. It does so while configuring, so that editors and linters find them before anything is built.
function(trainplan_release_tables target)
  find_program(TRAINPLAN_PYTHON python3 REQUIRED)
  set(scripts ${PROJECT_SOURCE_DIR}/scripts)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  file(GLOB_RECURSE data CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/releases/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
    ${data} ${scripts}/release_tables.py ${scripts}/release_files.py)
  execute_process(
    COMMAND ${TRAINPLAN_PYTHON} -B ${scripts}/release_tables.py ${PROJECT_SOURCE_DIR}/releases ${generated}/releases
    COMMAND_ERROR_IS_FATAL ANY)
  target_include_directories(${target} PUBLIC ${generated})
endfunction()
