set(cases ${PROJECT_SOURCE_DIR}/tests/data/conformance/cases.tar.xz)
file(ARCHIVE_EXTRACT INPUT ${cases} DESTINATION ${CMAKE_CURRENT_BINARY_DIR}/cases)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cases})

add_executable(conformance_tests conformance_test.cpp)
target_link_libraries(conformance_tests PRIVATE test_main trainplan_core nlohmann_json::nlohmann_json)
target_compile_definitions(conformance_tests PRIVATE
  CASES="${CMAKE_CURRENT_BINARY_DIR}/cases/" RELEASES="${PROJECT_SOURCE_DIR}/releases/"
  REPRODUCED="${PROJECT_SOURCE_DIR}/lib/report/reference/reproduced_rules.inc")
add_test(NAME conformance COMMAND conformance_tests)
