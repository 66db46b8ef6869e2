find_package(doctest 2.4 REQUIRED)

add_library(test_main STATIC main.cpp)
target_link_libraries(test_main PUBLIC doctest::doctest)
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_compile_options(test_main PRIVATE -O0)

add_executable(unit_tests)
trainplan_sources(unit_tests base flags input)
trainplan_sources(unit_tests rules engine)
trainplan_sources(unit_tests check job plan report workspace properties support)
target_include_directories(unit_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(unit_tests PRIVATE test_main trainplan_core nlohmann_json::nlohmann_json)
# Optimizing the tests themselves costs far more time than it saves.
target_compile_options(unit_tests PRIVATE -O0)
add_test(NAME unit COMMAND unit_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

add_subdirectory(conformance)
add_subdirectory(recorder)
add_subdirectory(cli)
add_subdirectory(fuzz)
if(TRAINPLAN_VERIFY)
  add_subdirectory(verify)
endif()
