#include <algorithm>
#include <cmath>

#include "npu.hpp"
#include "reference/reference_hans.hpp"

namespace cann_double {
namespace {

constexpr int k_invalid_argument = 161002;

std::size_t element_bytes_of(int type) {
  require(type == 0 || type == 1 || type == 3 || type == 9 || type == 27, "the data type is unknown");
  return type == 9 ? 8 : type == 0 || type == 3 ? 4 : 2;
}

Dtype float_type_of(const Tensor& tensor) {
  require(tensor.type == 0 || tensor.type == 1 || tensor.type == 27, "the tensor is not of floats", k_invalid_argument);
  return tensor.type == 0 ? Dtype::fp32 : tensor.type == 1 ? Dtype::fp16 : Dtype::bf16;
}

const Tensor& contiguous(Npu& npu, const void* handle) {
  const Tensor& tensor = npu.tensors.at(handle);
  std::int64_t stride = 1;
  for (std::size_t axis = tensor.shape.size(); axis-- > 0; stride *= tensor.shape[axis]) {
    require(tensor.strides[axis] == stride, "the tensor is not contiguous", k_invalid_argument);
  }
  return tensor;
}

std::vector<float> floats_of(const Tensor& tensor) {
  return widen(float_type_of(tensor), tensor.bytes);
}

void store_floats(const Tensor& tensor, const std::vector<float>& values) {
  std::ranges::copy(narrow(float_type_of(tensor), values), tensor.bytes.begin());
}

/// The first phase of an operator.
int prepare(const char* name, std::uint64_t* workspace_bytes, void** executor,
            const std::function<Executor(Npu&)>& plan) {
  return device_call((std::string(name) + "GetWorkspaceSize").c_str(), [&](Npu& npu) {
    Executor planned = plan(npu);
    planned.name = name;
    *workspace_bytes = planned.workspace_bytes;
    *executor = npu.executors.add(std::move(planned));
  });
}

/// The second phase, which frees the executor even if it fails.
int launch(const char* name, void* workspace, std::uint64_t workspace_bytes, void* executor, void* stream) {
  const int status = device_call(name, [&](Npu& npu) {
    Executor planned = npu.executors.at(executor);
    require(planned.name == name, "the executor is another operator's");
    require(workspace_bytes >= planned.workspace_bytes, "the workspace is too small");
    if (planned.workspace_bytes > 0) {
      planned.accesses.push_back({npu.device_bytes(workspace, workspace_bytes), true});
    }
    npu.enqueue(stream, planned.accesses, [run = planned.run, fault = npu.fault] { run(fault); });
  });
  if (current_npu() != nullptr) {
    const std::lock_guard lock(current_npu()->mutex);
    current_npu()->executors.all().erase(executor);
  }
  return status;
}

/// Checks what both HANS operators demand.
reference_hans::Buffers hans_buffers(Npu& npu, const void* data, const void* pdf, const void* mantissa,
                                     const void* fixed, const void* var, bool reshuff) {
  const Tensor& tensor = contiguous(npu, data);
  const auto same_type = [&](const void* handle) {
    require(contiguous(npu, handle).type == tensor.type, "the buffers differ in type", k_invalid_argument);
    return npu.tensors.at(handle).bytes;
  };
  require(!reshuff, "reshuff is not implemented");
  require(contiguous(npu, pdf).type == 3 && npu.tensors.at(pdf).elements == 256, "the pdf is not 256 int32",
          k_invalid_argument);
  require(same_type(mantissa).size() == tensor.bytes.size() - tensor.elements, "the mantissa has the wrong size",
          k_invalid_argument);
  const char* fault = std::getenv("CANN_DOUBLE_FAULT");
  return {tensor.bytes,
          size_of(float_type_of(tensor)),
          npu.tensors.at(pdf).bytes,
          same_type(mantissa),
          same_type(fixed),
          same_type(var),
          fault != nullptr && std::string_view(fault) == "dialect"};
}

/// A matrix's elements row by row, whatever its strides.
std::vector<float> dense_matrix(const Tensor& tensor, bool is_coarse) {
  const std::vector<float> stored = floats_of(tensor);
  std::vector<float> values;
  for (std::int64_t row = 0; row < tensor.shape[0]; ++row) {
    for (std::int64_t column = 0; column < tensor.shape[1]; ++column) {
      const float value = stored[(row * tensor.strides[0]) + (column * tensor.strides[1])];
      values.push_back(is_coarse ? round_to(Dtype::fp16, value) : value);
    }
  }
  return values;
}

void multiply(const Tensor& left, const Tensor& right, const Tensor& product, bool is_coarse) {
  const std::vector<float> a = dense_matrix(left, is_coarse);
  const std::vector<float> b = dense_matrix(right, is_coarse);
  const std::size_t depth = left.shape[1];
  const std::size_t columns = right.shape[1];
  std::vector<float> sum(product.elements);
  for (std::size_t at = 0; at < a.size(); ++at) {
    const float* terms = &b[at % depth * columns];
    float* row = &sum[at / depth * columns];
    for (std::size_t column = 0; column < columns; ++column) {
      row[column] += a[at] * terms[column];
    }
  }
  store_floats(product, sum);
}

}  // namespace

void apply_adamw(const std::vector<ByteSpan>& inputs) {
  const auto floats = [&](std::size_t input) { return widen(Dtype::fp32, inputs.at(input)); };
  const float lr = floats(5)[0];
  const float weight_decay = floats(6)[0];
  const float beta1 = floats(7)[0];
  const float beta2 = floats(8)[0];
  const float eps = floats(9)[0];
  const float first_share = 1 - (floats(3)[0] * beta1);
  const float second_share = 1 - (floats(4)[0] * beta2);
  std::vector<float> parameter = floats(0);
  std::vector<float> first = floats(1);
  std::vector<float> second = floats(2);
  const std::vector<float> gradient = floats(10);
  for (std::size_t at = 0; at < parameter.size(); ++at) {
    first[at] = (beta1 * first[at]) + ((1 - beta1) * gradient[at]);
    second[at] += ((gradient[at] * gradient[at]) - second[at]) * (1 - beta2);
    parameter[at] -= lr * ((weight_decay * parameter[at]) +
                           (first[at] / first_share / (std::sqrt(second[at] / second_share) + eps)));
  }
  std::ranges::copy(narrow(Dtype::fp32, parameter), inputs[0].begin());
  std::ranges::copy(narrow(Dtype::fp32, first), inputs[1].begin());
  std::ranges::copy(narrow(Dtype::fp32, second), inputs[2].begin());
}

// NOLINTBEGIN(readability-identifier-naming): these are CANN's names
extern "C" {

void* double_aclCreateTensor(const std::int64_t* view, std::uint64_t view_axes, int type, const std::int64_t* strides,
                             std::int64_t offset, int format, const std::int64_t* storage, std::uint64_t storage_axes,
                             void* data) {
  void* handle = nullptr;
  device_call("aclCreateTensor", [&](Npu& npu) {
    require(std::bit_cast<std::uintptr_t>(data) % 32 == 0, "the data is not aligned to 32 bytes");
    require(format == 2 && offset == 0, "only ND tensors without an offset are implemented");
    Tensor tensor{{view, view + view_axes}, {strides, strides + view_axes}, type};
    std::int64_t last = 0;
    for (std::size_t axis = 0; axis < view_axes; ++axis) {
      tensor.elements *= view[axis];
      last += (view[axis] - 1) * strides[axis];
    }
    std::int64_t stored = 1;
    std::for_each_n(storage, storage_axes, [&](std::int64_t extent) { stored *= extent; });
    require(last < stored, "the view reaches past its storage");
    tensor.bytes = npu.device_bytes(data, stored * element_bytes_of(type)).first((last + 1) * element_bytes_of(type));
    handle = npu.tensors.add(std::move(tensor));
  });
  return handle;
}

int double_aclDestroyTensor(const void* tensor) {
  return device_call("aclDestroyTensor", [&](Npu& npu) { npu.tensors.erase(tensor); });
}

int double_aclnnHansEncodeGetWorkspaceSize(const void* input, void* pdf, bool statistic, bool reshuff,
                                           const void* mantissa, const void* fixed, const void* var,
                                           std::uint64_t* workspace_bytes, void** executor) {
  return prepare("aclnnHansEncode", workspace_bytes, executor, [&](Npu& npu) {
    const reference_hans::Buffers buffers = hans_buffers(npu, input, pdf, mantissa, fixed, var, reshuff);
    const std::size_t n = npu.tensors.at(input).elements;
    const std::size_t cores = setting("CANN_DOUBLE_CORES", 48);
    require(n % 64 == 0 && n >= 32768, "the elements are not a multiple of 64 from 32768", k_invalid_argument);
    require(buffers.fixed.size() >= 512, "fixed is smaller than the header", k_invalid_argument);
    require(buffers.fixed.size() + buffers.var.size() >= n + (n / 64) + (8448 * std::min(n / 32768, cores)) + 512,
            "fixed and var are too small together", k_invalid_argument);
    return Executor{.workspace_bytes = 4096,
                    .accesses = {{buffers.mantissa, true},
                                 {buffers.fixed, true},
                                 {buffers.var, true},
                                 {buffers.pdf, statistic},
                                 {buffers.tensor}},
                    .run = [=](const std::string&) { encode(buffers, cores, statistic); }};
  });
}

int double_aclnnHansDecodeGetWorkspaceSize(const void* mantissa, const void* fixed, const void* var, const void* pdf,
                                           bool reshuff, const void* output, std::uint64_t* workspace_bytes,
                                           void** executor) {
  return prepare("aclnnHansDecode", workspace_bytes, executor, [&](Npu& npu) {
    const reference_hans::Buffers buffers = hans_buffers(npu, output, pdf, mantissa, fixed, var, reshuff);
    return Executor{
      .accesses = {{buffers.tensor, true}, {buffers.mantissa}, {buffers.fixed}, {buffers.var}, {buffers.pdf}},
      .run = [=](const std::string&) { decode(buffers); }};
  });
}

int double_aclnnMatmulGetWorkspaceSize(const void* self, const void* other, void* output, std::int8_t cube_math_type,
                                       std::uint64_t* workspace_bytes, void** executor) {
  return prepare("aclnnMatmul", workspace_bytes, executor, [&](Npu& npu) {
    const Tensor& left = npu.tensors.at(self);
    const Tensor& right = npu.tensors.at(other);
    const Tensor& product = contiguous(npu, output);
    require(left.shape.size() == 2 && right.shape.size() == 2 && left.shape[1] == right.shape[0] &&
              product.shape == std::vector{left.shape[0], right.shape[1]},
            "the shapes do not match", k_invalid_argument);
    require(float_type_of(left) == float_type_of(right) && left.type == product.type, "the types differ",
            k_invalid_argument);
    return Executor{.workspace_bytes = 1024,
                    .accesses = {{product.bytes, true}, {left.bytes}, {right.bytes}},
                    .run = [=](const std::string& fault) {
                      multiply(left, right, product, cube_math_type != 0 || fault == "coarse");
                    }};
  });
}

int double_aclnnApplyAdamWGetWorkspaceSize(void* var, void* m, void* v, void* beta1_power, void* beta2_power, void* lr,
                                           void* weight_decay, void* beta1, void* beta2, void* eps, void* grad,
                                           void* max_grad_norm, bool amsgrad, bool maximize,
                                           std::uint64_t* workspace_bytes, void** executor) {
  return prepare("aclnnApplyAdamW", workspace_bytes, executor, [&](Npu& npu) {
    require(is_ascend_950(), "torch_npu runs this operator only on a 950");
    require(!amsgrad && !maximize && max_grad_norm == nullptr, "amsgrad and maximize are not implemented");
    Executor planned;
    std::vector<ByteSpan> inputs;
    for (const void* handle : {var, m, v, beta1_power, beta2_power, lr, weight_decay, beta1, beta2, eps, grad}) {
      const Tensor& tensor = contiguous(npu, handle);
      const bool is_state = inputs.size() < 3;
      const auto shape = is_state || handle == grad ? npu.tensors.at(var).shape : std::vector<std::int64_t>{1};
      require(tensor.type == 0 && tensor.shape == shape, "a tensor has the wrong type or shape", k_invalid_argument);
      planned.accesses.push_back({tensor.bytes, is_state});
      inputs.push_back(tensor.bytes);
    }
    planned.run = [=](const std::string&) { apply_adamw(inputs); };
    return planned;
  });
}

int double_aclnnHansEncode(void* workspace, std::uint64_t bytes, void* executor, void* stream) {
  return launch("aclnnHansEncode", workspace, bytes, executor, stream);
}

int double_aclnnHansDecode(void* workspace, std::uint64_t bytes, void* executor, void* stream) {
  return launch("aclnnHansDecode", workspace, bytes, executor, stream);
}

int double_aclnnMatmul(void* workspace, std::uint64_t bytes, void* executor, void* stream) {
  return launch("aclnnMatmul", workspace, bytes, executor, stream);
}

int double_aclnnApplyAdamW(void* workspace, std::uint64_t bytes, void* executor, void* stream) {
  return launch("aclnnApplyAdamW", workspace, bytes, executor, stream);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace cann_double
