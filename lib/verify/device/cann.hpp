#pragma once

#include <array>
#include <string>

#include "base/error.hpp"
#include "verify/device/backend.hpp"

/// The part of CANN's C interface that verify calls, declared here so that no CANN headers are needed to build.
/// Handles are opaque pointers, enums are ints, and every status is 0 on success.
namespace trainplan::verify {

/// There is no CANN runtime, or it sees no device.
struct NoNpu : Error {
  NoNpu(std::string brief, const std::string& message) : Error(message), summary(std::move(brief)) {}
  std::string summary;
};

namespace acl {

/// Both a data type and a format.
inline constexpr int k_undefined = -1;
inline constexpr int k_float = 0;
inline constexpr int k_float16 = 1;
inline constexpr int k_int32 = 3;
inline constexpr int k_bf16 = 27;
inline constexpr int k_format_nd = 2;
inline constexpr int k_host_to_device = 1;
inline constexpr int k_device_to_host = 2;
inline constexpr int k_malloc_huge_first = 0;
inline constexpr int k_hbm_memory = 1;
inline constexpr int k_register_mapped = 0;
inline constexpr int k_attribute_va_flag = 3;
inline constexpr int k_capability_vector_cores = 1;
inline constexpr int k_attribute_vector_cores = 201;
/// The cubeMathType that forbids a lower precision.
inline constexpr std::int8_t k_keep_dtype = 0;
inline constexpr int k_on_host_compile_independent = 2;
inline constexpr int k_option_precision_mode = 0;
inline constexpr int k_option_jit_compile = 10;
inline constexpr int k_system_engine = 0;
inline constexpr int k_system_compiler = 0;

inline constexpr int k_repeated_init = 100002;
inline constexpr int k_stream_timeout = 507046;

struct MallocAttribute {
  int attribute;
  /// A union of 8 bytes, aligned as its widest member, a uint32_t.
  std::array<std::uint32_t, 2> value;
};

struct MallocConfig {
  MallocAttribute* attributes;
  std::size_t count;
};

}  // namespace acl

namespace hccl {

inline constexpr int k_fp16 = 3;
inline constexpr int k_fp32 = 4;
inline constexpr int k_bf16 = 11;
inline constexpr int k_sum = 0;

using RootInfo = std::array<std::uint8_t, 4108>;

}  // namespace hccl

/// A function of a CANN library, with its name for messages.
template <typename Signature>
struct Symbol {
  const char* name;
  Signature* call = nullptr;
};

struct Cann {
  /// Loads the runtime, from $ASCEND_HOME_PATH if that is set. Throws NoNpu if there is none, and Error if it lacks
  /// a function.
  Cann();
  /// Throws Error.
  void load(Ability ability, const Hardware& hardware);

  using Handle = void*;
  /// The second phase of every operator: workspace, its size, executor and stream.
  using Launch = int(void*, std::uint64_t, Handle, Handle);

  Symbol<int(const char*)> init{"aclInit"};
  Symbol<int()> finalize{"aclFinalize"};
  Symbol<const char*()> recent_error{"aclGetRecentErrMsg"};
  Symbol<const char*()> soc_name{"aclrtGetSocName"};
  Symbol<int(std::uint32_t*)> device_count{"aclrtGetDeviceCount"};
  Symbol<int(std::int32_t)> set_device{"aclrtSetDevice"};
  Symbol<int(std::int32_t)> reset_device{"aclrtResetDevice"};
  Symbol<int(Handle*)> current_context{"aclrtGetCurrentContext"};
  Symbol<int(Handle)> set_context{"aclrtSetCurrentContext"};
  Symbol<int(int, std::size_t*, std::size_t*)> memory_info{"aclrtGetMemInfo"};
  /// A release may have either of these two.
  Symbol<int(std::uint32_t, int, std::int64_t*)> device_info{"aclrtGetDeviceInfo"};
  Symbol<int(std::uint32_t, int, std::int64_t*)> device_capability{"aclGetDeviceCapability"};

  Symbol<int(Handle*)> create_stream{"aclrtCreateStream"};
  Symbol<int(Handle)> destroy_stream{"aclrtDestroyStream"};
  Symbol<int(Handle, std::int32_t)> synchronize_stream{"aclrtSynchronizeStreamWithTimeout"};
  Symbol<int(Handle*)> create_event{"aclrtCreateEvent"};
  Symbol<int(Handle)> destroy_event{"aclrtDestroyEvent"};
  Symbol<int(Handle, Handle)> record_event{"aclrtRecordEvent"};
  Symbol<int(Handle, Handle)> wait_event{"aclrtStreamWaitEvent"};
  Symbol<int(float*, Handle, Handle)> elapsed_milliseconds{"aclrtEventElapsedTime"};

  Symbol<int(void**, std::size_t, int)> malloc_device{"aclrtMalloc"};
  Symbol<int(void*)> free_device{"aclrtFree"};
  Symbol<int(void**, std::size_t)> malloc_host{"aclrtMallocHost"};
  Symbol<int(void*)> free_host{"aclrtFreeHost"};
  Symbol<int(void*, std::size_t, const void*, std::size_t, int)> copy{"aclrtMemcpy"};
  Symbol<int(void*, std::size_t, const void*, std::size_t, int, Handle)> copy_async{"aclrtMemcpyAsync"};
  Symbol<int(void*, std::size_t, std::int32_t, std::size_t, Handle)> fill_async{"aclrtMemsetAsync"};
  /// Optional.
  Symbol<int(void**, std::uint64_t, acl::MallocConfig*)> malloc_host_configured{"aclrtMallocHostWithCfg"};
  Symbol<int(void*, std::uint64_t, int, void**)> register_host{"aclrtHostRegister"};
  Symbol<int(void*)> unregister_host{"aclrtHostUnregister"};

  Symbol<Handle(const std::int64_t*, std::uint64_t, int, const std::int64_t*, std::int64_t, int, const std::int64_t*,
                std::uint64_t, void*)>
    create_tensor{"aclCreateTensor"};
  Symbol<int(Handle)> destroy_tensor{"aclDestroyTensor"};
  Symbol<int(Handle, Handle, bool, bool, Handle, Handle, Handle, std::uint64_t*, Handle*)> prepare_hans_encode{
    "aclnnHansEncodeGetWorkspaceSize"};
  Symbol<Launch> hans_encode{"aclnnHansEncode"};
  Symbol<int(Handle, Handle, Handle, Handle, bool, Handle, std::uint64_t*, Handle*)> prepare_hans_decode{
    "aclnnHansDecodeGetWorkspaceSize"};
  Symbol<Launch> hans_decode{"aclnnHansDecode"};
  Symbol<int(Handle, Handle, Handle, std::int8_t, std::uint64_t*, Handle*)> prepare_matmul{
    "aclnnMatmulGetWorkspaceSize"};
  Symbol<Launch> matmul{"aclnnMatmul"};
  Symbol<int(Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, bool, bool,
             std::uint64_t*, Handle*)>
    prepare_adamw{"aclnnApplyAdamWGetWorkspaceSize"};
  Symbol<Launch> adamw{"aclnnApplyAdamW"};

  Symbol<Handle(int, int, const std::int64_t*, int)> create_description{"aclCreateTensorDesc"};
  Symbol<void(Handle)> destroy_description{"aclDestroyTensorDesc"};
  Symbol<int(Handle, int)> set_placement{"aclSetTensorPlaceMent"};
  Symbol<Handle(void*, std::size_t)> create_data_buffer{"aclCreateDataBuffer"};
  Symbol<int(Handle)> destroy_data_buffer{"aclDestroyDataBuffer"};
  Symbol<Handle()> create_attributes{"aclopCreateAttr"};
  Symbol<void(Handle)> destroy_attributes{"aclopDestroyAttr"};
  Symbol<int(Handle, const char*, std::uint8_t)> set_boolean_attribute{"aclopSetAttrBool"};
  Symbol<int(int, const char*)> set_compile_option{"aclSetCompileopt"};
  Symbol<int(const char*, int, const Handle*, const Handle*, int, const Handle*, const Handle*, Handle, int, int,
             const char*, Handle)>
    compile_and_execute{"aclopCompileAndExecute"};

  Symbol<int(hccl::RootInfo*)> root_info{"HcclGetRootInfo"};
  Symbol<int(std::uint32_t, const hccl::RootInfo*, std::uint32_t, Handle*)> create_communicator{"HcclCommInitRootInfo"};
  Symbol<int(Handle)> destroy_communicator{"HcclCommDestroy"};
  Symbol<int(void*, void*, std::uint64_t, int, Handle, Handle)> all_gather{"HcclAllGather"};
  Symbol<int(void*, void*, std::uint64_t, int, int, Handle, Handle)> reduce_scatter{"HcclReduceScatter"};
  Symbol<int(void*, void*, std::uint64_t, int, int, Handle, Handle)> all_reduce{"HcclAllReduce"};
  Symbol<int(void*, void*, std::uint64_t, int, std::uint32_t, Handle, Handle)> scatter{"HcclScatter"};
  Symbol<int(void*, std::uint64_t, int, std::uint32_t, Handle, Handle)> send{"HcclSend"};
  Symbol<int(void*, std::uint64_t, int, std::uint32_t, Handle, Handle)> receive{"HcclRecv"};

  /// Throws DeviceError unless the status is 0.
  void check(const char* function, int status) const;

  template <typename Signature>
  void call(const Symbol<Signature>& symbol, auto... arguments) const {
    check(symbol.name, symbol.call(arguments...));
  }

  /// For a function that returns a new object, or null.
  template <typename Signature>
  Handle create(const Symbol<Signature>& symbol, auto... arguments) const {
    Handle object = symbol.call(arguments...);
    check(symbol.name, object != nullptr ? 0 : -1);
    return object;
  }

private:
  void load_graph_engine();
  /// The first library of the list that exists. Throws Error.
  Handle open_library(std::initializer_list<const char*> names, std::string_view remedy) const;

  /// Ends in a slash, or is empty where the dynamic loader's own search finds the libraries.
  std::string m_folder;
  Handle m_runtime = nullptr;
};

}  // namespace trainplan::verify
