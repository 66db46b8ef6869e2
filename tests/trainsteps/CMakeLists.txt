find_package(Python3 3.11 COMPONENTS Interpreter)
if(Python3_FOUND AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME trainsteps COMMAND Python3::Interpreter -B -m unittest trainsteps.test_search
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(trainsteps PROPERTIES ENVIRONMENT "TRAINPLAN=$<TARGET_FILE:trainplan>")
endif()
