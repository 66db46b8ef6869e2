#include "verify/device/ascend_backend.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "verify/device/ascend_device.hpp"

namespace trainplan::verify {
namespace {

class AscendBackend final : public Backend {
public:
  AscendBackend(const BackendOptions& options, const Placement& placement)
      : m_timeout_seconds(options.timeout_seconds) {
    count_devices();
    try {
      choose_first_device(placement);
      describe_device();
      if (options.vector_cores.value_or(m_hardware.vector_cores) != m_hardware.vector_cores) {
        throw Error(fmt::format("--vector-cores is {}, but {} has {}: leave it out, or use --backend cpu",
                                *options.vector_cores, m_hardware.device_name, m_hardware.vector_cores));
      }
    } catch (const std::runtime_error& error) {
      if (m_contexts[m_first_device] != nullptr) {
        m_cann.reset_device.call(m_first_device);
      }
      m_cann.finalize.call();
      throw Error(error.what());
    }
  }

  const Hardware& hardware() const override { return m_hardware; }
  void require(Ability ability) override { m_cann.load(ability, m_hardware); }

  std::unique_ptr<Device> open(std::size_t local_rank) override {
    bind_thread(m_first_device + static_cast<int>(local_rank));
    return open_ascend_device(m_cann, m_hardware, m_timeout_seconds);
  }

  void close() override {
    try {
      for (int device = 0; std::cmp_less(device, m_contexts.size()); ++device) {
        if (m_contexts[device] != nullptr) {
          bind_thread(device);
          m_cann.call(m_cann.reset_device, device);
        }
      }
      m_cann.call(m_cann.finalize);
    } catch (const DeviceError& error) {
      throw Error(error.what());
    }
  }

private:
  /// As in a job, a device is set once and stays so to the end. A reset would also drop the kernels and the state
  /// that the operator libraries and HCCL keep for it.
  void bind_thread(int device) {
    Cann::Handle& context = m_contexts.at(device);
    if (context != nullptr) {
      m_cann.call(m_cann.set_context, context);
    } else {
      m_cann.call(m_cann.set_device, device);
      m_cann.call(m_cann.current_context, &context);
    }
  }

  /// Without a driver the runtime still loads, against stubs, so only this shows that an NPU exists.
  void count_devices() {
    std::uint32_t count = 0;
    std::string cause = "its count is 0";
    const int status = m_cann.init.call(nullptr);
    try {
      m_cann.check(m_cann.init.name, status == acl::k_repeated_init ? 0 : status);
      m_cann.call(m_cann.device_count, &count);
    } catch (const DeviceError& error) {
      count = 0;
      cause = error.what();
    }
    if (count == 0) {
      if (status == 0) {
        m_cann.finalize.call();
      }
      throw NoNpu("CANN finds no device",
                  fmt::format("CANN finds no device ({}): install the Ascend driver and check `npu-smi info`; in a "
                              "container, pass in /dev/davinci*",
                              cause));
    }
    m_hardware.devices = count;
    m_contexts.resize(count);
  }

  void choose_first_device(const Placement& placement) {
    const bool launcher_chose = m_hardware.devices == 1 && std::getenv("ASCEND_RT_VISIBLE_DEVICES") != nullptr;
    if (launcher_chose) {
      return;
    }
    if (placement.processes_on_host > m_hardware.devices) {
      throw Error(fmt::format("{} processes run on a host with {}: start at most one for each device",
                              placement.processes_on_host,
                              counted(static_cast<long long>(m_hardware.devices), "device")));
    }
    m_first_device = static_cast<int>(placement.index_on_host);
  }

  void describe_device() {
    bind_thread(m_first_device);
    std::int64_t cores = 0;
    std::size_t total_bytes = 0;
    if (m_cann.device_info.call != nullptr) {
      m_cann.call(m_cann.device_info, m_first_device, acl::k_attribute_vector_cores, &cores);
    } else {
      m_cann.call(m_cann.device_capability, m_first_device, acl::k_capability_vector_cores, &cores);
    }
    m_cann.call(m_cann.memory_info, acl::k_hbm_memory, &m_hardware.free_device_bytes, &total_bytes);
    const char* name = m_cann.soc_name.call();
    m_hardware.device_name = name != nullptr ? name : "Ascend";
    m_hardware.vector_cores = static_cast<std::size_t>(cores);
  }

  Cann m_cann;
  Hardware m_hardware{.kind = BackendKind::ascend};
  double m_timeout_seconds;
  int m_first_device = 0;
  /// By device, and null until it is set. Only one thread at a time uses each.
  std::vector<Cann::Handle> m_contexts;
};

}  // namespace

std::shared_ptr<Backend> open_ascend_backend(const BackendOptions& options, const Placement& placement) {
  return std::make_shared<AscendBackend>(options, placement);
}

}  // namespace trainplan::verify
