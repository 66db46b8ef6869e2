#include <atomic>
#include <memory>

#include "npu.hpp"

// The older way to call an operator, by its name. Only ApplyAdamW is implemented.
namespace cann_double {
namespace {

constexpr int k_adamw_inputs = 12;
constexpr int k_adamw_outputs = 3;
constexpr int k_adamw_gradient = 10;

std::atomic<bool> keeps_data_types = false;

void* new_handle(const char* name, const std::function<void*(Npu&)>& make) {
  void* handle = nullptr;
  device_call(name, [&](Npu& npu) { handle = make(npu); });
  return handle;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are CANN's names
extern "C" {

void* double_aclCreateTensorDesc(int type, int axes, const std::int64_t* shape, int format) {
  return new_handle("aclCreateTensorDesc",
                    [&](Npu& npu) { return npu.descriptions.add({type, {shape, shape + axes}, format}); });
}

void double_aclDestroyTensorDesc(const void* description) {
  device_call("aclDestroyTensorDesc", [&](Npu& npu) { npu.descriptions.erase(description); });
}

int double_aclSetTensorPlaceMent(void* description, int placement) {
  return device_call("aclSetTensorPlaceMent",
                     [&](Npu& npu) { npu.descriptions.at(description).placement = placement; });
}

void* double_aclCreateDataBuffer(void* data, std::size_t bytes) {
  return new_handle("aclCreateDataBuffer", [&](Npu& npu) { return npu.data_buffers.add({data, bytes}); });
}

int double_aclDestroyDataBuffer(const void* buffer) {
  return device_call("aclDestroyDataBuffer", [&](Npu& npu) { npu.data_buffers.erase(buffer); });
}

void* double_aclopCreateAttr() {
  return new_handle("aclopCreateAttr", [](Npu& npu) { return npu.attributes.add({}); });
}

void double_aclopDestroyAttr(const void* attributes) {
  device_call("aclopDestroyAttr", [&](Npu& npu) { npu.attributes.erase(attributes); });
}

int double_aclopSetAttrBool(void* attributes, const char* name, std::uint8_t value) {
  return device_call("aclopSetAttrBool", [&](Npu& npu) { npu.attributes.at(attributes)[name] = value != 0; });
}

int double_aclSetCompileopt(int option, const char* value) {
  return call("aclSetCompileopt", [&] {
    require(option == 0 || option == 10, "only the precision mode and the JIT switch are implemented");
    if (option == 0) {
      keeps_data_types = std::string_view(value) == "must_keep_origin_dtype";
    }
  });
}

int double_aclopCompileAndExecute(const char* name, int input_count, void* const* input_descriptions,
                                  void* const* inputs, int output_count, void* const* output_descriptions,
                                  void* const* outputs, void* attributes, int engine, int compiler, const char* path,
                                  void* stream) {
  return device_call("aclopCompileAndExecute", [&](Npu& npu) {
    require(!is_ascend_950(), "a 950 has only aclnn operators");
    require(keeps_data_types, "the precision mode lets the compiler lower fp32");
    require(std::string_view(name) == "ApplyAdamW" && engine == 0 && compiler == 0 && path == nullptr,
            "only the built-in ApplyAdamW is implemented");
    require(input_count == k_adamw_inputs && output_count == k_adamw_outputs, "it has 12 inputs and 3 outputs");
    require(npu.attributes.at(attributes) == std::map<std::string, bool>{{"amsgrad", false}, {"maximize", false}},
            "amsgrad and maximize must be given, and off");
    const Description& absent = npu.descriptions.at(input_descriptions[k_adamw_inputs - 1]);
    require(absent.type == -1 && absent.format == -1 && npu.data_buffers.at(inputs[k_adamw_inputs - 1]).data == nullptr,
            "max_grad_norm must be undefined");

    // Inputs on the host are copied during the call.
    const auto scalars = std::make_shared<std::deque<Bytes>>();
    std::vector<ByteSpan> spans;
    std::vector<Access> accesses;
    for (int input = 0; input <= k_adamw_gradient; ++input) {
      const Description& description = npu.descriptions.at(input_descriptions[input]);
      const auto [data, bytes] = npu.data_buffers.at(inputs[input]);
      require(description.type == 0 && description.format == 2, "an input is not fp32 in the ND format");
      if (input >= k_adamw_outputs && input != k_adamw_gradient) {
        require(description.shape.empty() && description.placement == 2 && bytes == 4, "a scalar is not on the host");
        const auto* start = static_cast<const std::uint8_t*>(data);
        spans.emplace_back(scalars->emplace_back(start, start + bytes));
        continue;
      }
      require(description.placement == 0 && description.shape == std::vector{static_cast<std::int64_t>(bytes / 4)} &&
                bytes == npu.data_buffers.at(inputs[0]).bytes,
              "a tensor has the wrong place or shape");
      require(input == k_adamw_gradient || (npu.data_buffers.at(outputs[input]).data == data &&
                                            npu.descriptions.at(output_descriptions[input]).shape == description.shape),
              "the outputs are not the first inputs");
      accesses.push_back({spans.emplace_back(npu.device_bytes(data, bytes)), input != k_adamw_gradient});
    }
    npu.enqueue(stream, accesses, [spans, scalars] { apply_adamw(spans); });
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace cann_double
