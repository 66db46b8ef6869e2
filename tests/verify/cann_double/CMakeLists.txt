add_library(cann_double SHARED ${PROJECT_SOURCE_DIR}/lib/verify/numeric/dtype.cpp)
trainplan_sources(cann_double .)
target_include_directories(cann_double PRIVATE .. ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(cann_double PRIVATE reference_hans Threads::Threads)
target_compile_options(cann_double PRIVATE ${stand_in_options})

add_custom_target(cann_double_layouts)

# cann_library(LAYOUT NAME PART...) makes cann/LAYOUT/lib64/libNAME.so, which exports just those parts of the double.
function(cann_library layout name)
  set(target cann_${layout}_${name})
  add_library(${target} SHARED exports.c)
  list(TRANSFORM ARGN PREPEND EXPORT_)
  target_compile_definitions(${target} PRIVATE ${ARGN})
  target_link_libraries(${target} PRIVATE cann_double)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cann/${layout}/lib64)
  add_dependencies(cann_double_layouts ${target})
endfunction()

# CANN 9.0.
cann_library(split acl_rt RUNTIME NEWER_RUNTIME)
cann_library(split acl_mdl DESCRIPTIONS)
cann_library(split acl_op_executor ATTRIBUTES)
cann_library(split acl_op_compiler COMPILER)
cann_library(split nnopbase TENSORS)
cann_library(split opapi_math HANS)
cann_library(split opapi_nn NETWORK)
cann_library(split hcomm COMMUNICATORS)
cann_library(split hccl COLLECTIVES)
target_link_libraries(cann_split_hccl PRIVATE cann_split_hcomm)
target_link_options(cann_split_hccl PRIVATE LINKER:--no-as-needed)

# Earlier releases.
cann_library(single ascendcl RUNTIME DESCRIPTIONS ATTRIBUTES)
cann_library(single acl_op_compiler COMPILER)
cann_library(single nnopbase TENSORS)
cann_library(single opapi HANS NETWORK)
cann_library(single hccl COMMUNICATORS COLLECTIVES)

# CANN 8.1, which has no HANS, here with its HCCL and its operator compiler left out too.
cann_library(old ascendcl RUNTIME)
cann_library(old nnopbase TENSORS)
cann_library(old opapi NETWORK)
