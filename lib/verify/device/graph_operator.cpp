#include "verify/device/graph_operator.hpp"

#include <memory>
#include <mutex>
#include <vector>

namespace trainplan::verify {
namespace {

/// The inputs or outputs of one call. The engine copies what it needs of them, so they need not outlast it.
class Operands {
public:
  explicit Operands(const Cann& cann) : m_cann(cann) {}
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;

  ~Operands() {
    for (Cann::Handle description : descriptions) {
      m_cann.destroy_description.call(description);
    }
    for (Cann::Handle buffer : buffers) {
      m_cann.destroy_data_buffer.call(buffer);
    }
  }

  void add_tensor(const Buffer& tensor) {
    add(acl::k_float, {static_cast<std::int64_t>(tensor->bytes / sizeof(float))}, acl::k_format_nd, tensor->address,
        tensor->bytes);
  }

  /// It stays on the host, and is no part of what is compiled.
  void add_scalar(float& value) {
    add(acl::k_float, {}, acl::k_format_nd, &value, sizeof value);
    m_cann.call(m_cann.set_placement, descriptions.back(), acl::k_on_host_compile_independent);
  }

  void add_absent() { add(acl::k_undefined, {}, acl::k_undefined, nullptr, 0); }
  int count() const { return static_cast<int>(buffers.size()); }

  std::vector<Cann::Handle> descriptions;
  std::vector<Cann::Handle> buffers;

private:
  void add(int type, const std::vector<std::int64_t>& shape, int format, void* data, std::size_t bytes) {
    descriptions.push_back(
      m_cann.create(m_cann.create_description, type, static_cast<int>(shape.size()), shape.data(), format));
    buffers.push_back(m_cann.create(m_cann.create_data_buffer, data, bytes));
  }

  const Cann& m_cann;
};

}  // namespace

void queue_apply_adamw(const Cann& cann, const AdamwStep& step, Cann::Handle stream) {
  Operands inputs(cann);
  Operands outputs(cann);
  for (const Buffer& state : {step.parameter, step.exp_avg, step.exp_avg_sq}) {
    inputs.add_tensor(state);
    outputs.add_tensor(state);
  }
  auto scalars = step.scalars();
  for (float& scalar : scalars) {
    inputs.add_scalar(scalar);
  }
  inputs.add_tensor(step.gradient);
  // max_grad_norm, which only AMSGrad has.
  inputs.add_absent();
  const std::unique_ptr<void, void (*)(void*)> attributes(cann.create(cann.create_attributes),
                                                          cann.destroy_attributes.call);
  for (const char* name : {"amsgrad", "maximize"}) {
    cann.call(cann.set_boolean_attribute, attributes.get(), name, std::uint8_t{0});
  }

  // The compiler and its options belong to the process, and a job has one process for each device.
  static std::mutex compiler;
  const std::lock_guard lock(compiler);
  cann.call(cann.set_compile_option, acl::k_option_precision_mode, "must_keep_origin_dtype");
  cann.call(cann.set_compile_option, acl::k_option_jit_compile, "disable");
  cann.call(cann.compile_and_execute, "ApplyAdamW", inputs.count(), inputs.descriptions.data(), inputs.buffers.data(),
            outputs.count(), outputs.descriptions.data(), outputs.buffers.data(), attributes.get(),
            acl::k_system_engine, acl::k_system_compiler, /*path=*/nullptr, stream);
}

}  // namespace trainplan::verify
