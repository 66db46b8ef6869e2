#include "verify/device/cann.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "base/file.hpp"
#include "base/text.hpp"

namespace trainplan::verify {
namespace {

constexpr std::string_view k_toolkit_remedy =
  "install the CANN toolkit and source its set_env.sh, such as /usr/local/Ascend/cann/set_env.sh";
constexpr std::string_view k_operators_remedy = "install CANN's operator package for this chip and source set_env.sh";
constexpr std::string_view k_newer_remedy =
  "install CANN 8.5 or later, with the operator package for this chip, and source its set_env.sh";

/// Libraries are never closed: CANN's keep threads of their own.
void* load_library(const std::string& path) {
  return ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
}

std::string library_folder() {
  for (const char* variable : {"ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"}) {
    if (const char* root = std::getenv(variable); root != nullptr && *root != '\0') {
      return std::string(root) + "/lib64/";
    }
  }
  if (load_library("libacl_rt.so") != nullptr || load_library("libascendcl.so") != nullptr) {
    return "";
  }
  for (const char* folder : {"/usr/local/Ascend/cann/lib64/", "/usr/local/Ascend/ascend-toolkit/latest/lib64/"}) {
    if (is_directory(folder)) {
      return folder;
    }
  }
  return "";
}

template <typename Signature>
bool find_symbol(void* library, Symbol<Signature>& symbol) {
  symbol.call = reinterpret_cast<Signature*>(::dlsym(library, symbol.name));
  return symbol.call != nullptr;
}

void require_symbol(bool is_found, const char* name) {
  if (!is_found) {
    throw Error(fmt::format("this CANN has no {}: {}", name, k_newer_remedy));
  }
}

void bind_symbols(void* library, auto&... symbols) {
  (require_symbol(find_symbol(library, symbols), symbols.name), ...);
}

constexpr int k_out_of_memory = 207001;
constexpr int k_hccl_out_of_memory = 24;

using Meaning = std::pair<int, std::string_view>;

constexpr std::array<Meaning, 7> k_acl_meanings = {{
  {107001, "no such device"},
  {161002, "invalid argument"},
  {k_out_of_memory, "out of memory"},
  {507035, "a vector core faulted"},
  {561003, "the operator package for this chip is not installed"},
  {561112, "the operator package for this chip is not installed"},
  {561107, "ASCEND_OPP_PATH is not set: source set_env.sh"},
}};

/// HcclResult. Its names are what HCCL's logs and manuals use.
constexpr std::array<Meaning, 24> k_hccl_meanings = {{
  {1, "HCCL_E_PARA: an argument is wrong"},
  {2, "HCCL_E_PTR: a pointer is null"},
  {3, "HCCL_E_MEMORY: memory could not be allocated or copied"},
  {4, "HCCL_E_INTERNAL: a fault inside HCCL"},
  {5, "HCCL_E_NOT_SUPPORT: this chip or release cannot do it"},
  {6, "HCCL_E_NOT_FOUND: a resource is missing"},
  {7, "HCCL_E_UNAVAIL: a resource is taken, perhaps a port by another job"},
  {8, "HCCL_E_SYSCALL: a system call failed"},
  {9, "HCCL_E_TIMEOUT: another rank did not answer in time"},
  {10, "HCCL_E_OPEN_FILE_FAILURE: a file could not be opened"},
  {11, "HCCL_E_TCP_CONNECT: no connection between the hosts; see HCCL_SOCKET_IFNAME and HCCL_IF_IP"},
  {12, "HCCL_E_ROCE_CONNECT: no connection between the devices"},
  {13, "HCCL_E_TCP_TRANSFER: a transfer between the hosts failed"},
  {14, "HCCL_E_ROCE_TRANSFER: a transfer between the devices failed"},
  {15, "HCCL_E_RUNTIME: a call to the runtime failed"},
  {16, "HCCL_E_DRV: a call to the driver failed"},
  {17, "HCCL_E_PROFILING: a call to the profiler failed"},
  {18, "HCCL_E_CCE: a call to CCE failed"},
  {19, "HCCL_E_NETWORK: a call to the network layer failed"},
  {20, "HCCL_E_AGAIN: it is busy for now"},
  {21, "HCCL_E_REMOTE: the other end reported a failure"},
  {22, "HCCL_E_SUSPENDING: the communicator is suspended"},
  {23, "HCCL_E_OPRETRY_FAIL: the operation could not be retried"},
  {k_hccl_out_of_memory, "HCCL_E_OOM: out of memory; see HCCL_BUFFSIZE"},
}};

std::string meaning_in(std::span<const Meaning> meanings, int status) {
  const auto found = std::ranges::find(meanings, status, &Meaning::first);
  return found != meanings.end() ? fmt::format(" ({})", found->second) : "";
}

}  // namespace

Cann::Cann() : m_folder(library_folder()) {
  try {
    m_runtime = open_library({"libacl_rt.so", "libascendcl.so"}, k_toolkit_remedy);
  } catch (const Error& error) {
    throw NoNpu("no CANN runtime could be loaded", error.what());
  }
  bind_symbols(m_runtime, init, finalize, recent_error, soc_name, device_count, set_device, reset_device,
               current_context, set_context, memory_info, create_stream, destroy_stream, synchronize_stream,
               create_event, destroy_event, record_event, wait_event, elapsed_milliseconds, malloc_device, free_device,
               malloc_host, free_host, copy, copy_async, fill_async);
  find_symbol(m_runtime, malloc_host_configured);
  if (!find_symbol(m_runtime, device_info)) {
    bind_symbols(m_runtime, device_capability);
  }
}

void Cann::load(Ability ability, const Hardware& hardware) {
  const auto operators = [&](const char* library) {
    bind_symbols(open_library({"libnnopbase.so"}, k_toolkit_remedy), create_tensor, destroy_tensor);
    // The single library of older releases must not be mixed with those that replaced it.
    const bool is_split = is_regular_file(m_folder + "libopapi_math.so") ||
                          is_regular_file(m_folder + "libopapi_nn.so");
    return is_split ? open_library({library}, k_operators_remedy)
                    : open_library({library, "libopapi.so"}, k_operators_remedy);
  };
  switch (ability) {
    case Ability::hans:
      bind_symbols(operators("libopapi_math.so"), prepare_hans_encode, hans_encode, prepare_hans_decode, hans_decode);
      break;
    case Ability::mapped_memory:
      bind_symbols(m_runtime, register_host, unregister_host);
      break;
    case Ability::matmul:
      bind_symbols(operators("libopapi_nn.so"), prepare_matmul, matmul);
      break;
    case Ability::adamw:
      if (hardware.is_ascend_950()) {
        bind_symbols(operators("libopapi_nn.so"), prepare_adamw, adamw);
      } else {
        load_graph_engine();
      }
      break;
    case Ability::collectives:
      // Newer releases keep the communicator calls in libhcomm.so, which this one links to.
      bind_symbols(open_library({"libhccl.so"}, k_toolkit_remedy), root_info, create_communicator, destroy_communicator,
                   all_gather, reduce_scatter, all_reduce, scatter, send, receive);
      break;
  }
}

void Cann::load_graph_engine() {
  bind_symbols(open_library({"libacl_op_compiler.so"}, k_toolkit_remedy), set_compile_option, compile_and_execute);
  bind_symbols(open_library({"libacl_op_executor.so", "libascendcl.so"}, k_toolkit_remedy), create_attributes,
               destroy_attributes, set_boolean_attribute);
  bind_symbols(open_library({"libacl_mdl.so", "libascendcl.so"}, k_toolkit_remedy), create_description,
               destroy_description, set_placement);
  bind_symbols(m_runtime, create_data_buffer, destroy_data_buffer);
}

void Cann::check(const char* function, int status) const {
  if (status == 0) {
    return;
  }
  const bool is_hccl = std::string_view(function).starts_with("Hccl");
  std::string message = fmt::format("{} returned {}{}", function, status,
                                    is_hccl ? meaning_in(k_hccl_meanings, status) : meaning_in(k_acl_meanings, status));
  if (const char* detail = recent_error.call(); detail != nullptr && !trim(detail).empty()) {
    std::string line;
    for (const std::string_view word : split_words(detail)) {
      line.append(" ").append(word);
    }
    message += ":" + abridged(line, 500);
  }
  if (status == (is_hccl ? k_hccl_out_of_memory : k_out_of_memory)) {
    throw DeviceOutOfMemory(message);
  }
  throw DeviceError(message);
}

Cann::Handle Cann::open_library(std::initializer_list<const char*> names, std::string_view remedy) const {
  for (const char* name : names) {
    if (Handle library = load_library(m_folder + name)) {
      return library;
    }
    if (!m_folder.empty() && is_regular_file(m_folder + name)) {
      const char* cause = ::dlerror();
      throw Error(
        fmt::format("{}{} cannot be loaded ({}): source CANN's set_env.sh, and check that the driver is "
                    "installed",
                    m_folder, name, cause != nullptr ? cause : "no reason given"));
    }
  }
  const std::vector<std::string> wanted(names.begin(), names.end());
  throw Error(fmt::format("there is no {} in {}: {}", join_prose(wanted, "or"),
                          m_folder.empty() ? "the library path" : m_folder, remedy));
}

}  // namespace trainplan::verify
