#pragma once

#include <string>

#include "verify/device/device.hpp"
#include "verify/ranks/link.hpp"

namespace trainplan::verify {

/// What a check needs beyond memory, streams and copies. An older CANN may have only some of them.
enum class Ability { hans, mapped_memory, matmul, adamw, collectives };

enum class BackendKind { automatic, ascend, cpu };

struct BackendOptions {
  BackendKind kind = BackendKind::automatic;
  /// The chip whose HANS output the CPU reproduces.
  std::optional<std::size_t> vector_cores;
  double timeout_seconds = 300;
};

struct Hardware {
  BackendKind kind = BackendKind::cpu;
  std::string device_name;
  /// Why `auto` chose the CPU.
  std::string reason;
  std::size_t vector_cores = 0;
  /// Both are 0 on the CPU, where any number of ranks share the host's memory.
  std::size_t devices = 0;
  std::size_t free_device_bytes = 0;

  std::string_view backend_name() const { return kind == BackendKind::ascend ? "ascend" : "cpu"; }
  /// From this chip on, torch_npu calls only aclnn operators, and no longer those of the graph engine.
  bool is_ascend_950() const { return device_name.starts_with("Ascend950"); }
  /// What stands behind torch_npu.npu_apply_adam_w here.
  std::string_view adamw_kernel() const {
    return kind == BackendKind::cpu ? "the formula of ApplyAdamW"
           : is_ascend_950()        ? "aclnnApplyAdamW"
                                    : "the ApplyAdamW operator";
  }
};

class Backend {
public:
  virtual ~Backend() = default;

  virtual const Hardware& hardware() const = 0;
  /// Loads what the ability needs, before any device is opened. Throws Error, with what to install.
  virtual void require(Ability ability) = 0;
  /// Binds the calling thread to the device for one of this process's ranks, which count from 0.
  virtual std::unique_ptr<Device> open(std::size_t local_rank) = 0;
  /// Resets the devices, after every rank has closed its own. Throws Error.
  virtual void close() = 0;
};

/// Throws Error if the back end that was asked for, or the NPU that this machine has, cannot be used.
std::shared_ptr<Backend> open_backend(const BackendOptions& options, const Placement& placement);

}  // namespace trainplan::verify
