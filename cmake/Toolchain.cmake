# Compiler settings that every target shares.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

# Rules and table rows name only the fields that they need.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(TRAINPLAN_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # g++ 12 reports both falsely inside std::string and std::variant when it optimizes (GCC bugs 105651, 80635).
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # Clang blames each caller of std::stable_sort for a deprecated call inside libstdc++ 12.
  add_compile_options(-Wno-deprecated-declarations)
endif()

if(TRAINPLAN_FUZZ)
  set(TRAINPLAN_SANITIZE ON)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
if(TRAINPLAN_SANITIZE)
  set(TRAINPLAN_STATIC OFF)
  add_compile_definitions(TRAINPLAN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
set(Boost_USE_STATIC_LIBS ${TRAINPLAN_STATIC})
