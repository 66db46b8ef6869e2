find_path(OPENBLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas-pthread openblas REQUIRED)
find_library(OPENBLAS_LIBRARY openblas REQUIRED)
find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
find_library(HIGHWAY_LIBRARY hwy REQUIRED)

option(TRAINPLAN_MPI "Let trainplan-verify run under mpirun and srun, if MPI is installed" ON)
if(TRAINPLAN_MPI)
  find_package(MPI COMPONENTS C)
endif()

# The numerical code is too slow to use without optimization, even in a debug build.
add_library(trainplan_numerics STATIC)
trainplan_sources(trainplan_numerics hans numeric)
target_include_directories(trainplan_numerics SYSTEM PRIVATE ${OPENBLAS_INCLUDE_DIR} ${HIGHWAY_INCLUDE_DIR})
target_link_libraries(trainplan_numerics PRIVATE trainplan_base Threads::Threads ${OPENBLAS_LIBRARY} ${HIGHWAY_LIBRARY})
target_compile_options(trainplan_numerics PRIVATE -O2)
# Highway includes this file once for each instruction set.
set_source_files_properties(hans/kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(trainplan_verify STATIC session.cpp)
trainplan_sources(trainplan_verify checks consistency device input ranks report run)
target_link_libraries(trainplan_verify
  PUBLIC trainplan_numerics trainplan_base Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

if(TRAINPLAN_MPI AND MPI_C_FOUND)
  target_link_libraries(trainplan_verify PRIVATE MPI::MPI_C)
  target_compile_definitions(trainplan_verify PRIVATE TRAINPLAN_HAS_MPI OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  set_target_properties(trainplan_verify PROPERTIES TRAINPLAN_MPIEXEC "${MPIEXEC_EXECUTABLE}")
endif()
