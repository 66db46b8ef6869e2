#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "npu.hpp"

namespace cann_double {
namespace {

/// What new memory holds.
constexpr std::uint8_t k_garbage = 0xcd;

Npu& npu_by_id(std::int64_t id) {
  require(!machine().empty(), "aclInit has not been called", 100001);
  require(id >= 0 && std::cmp_less(id, machine().size()), "there is no such device", 107001);
  return machine()[id];
}

void* allocate_pinned(Npu& npu, std::size_t bytes) {
  require(bytes > 0, "the size is 0");
  Region region{.storage = Bytes(bytes + 192, k_garbage)};
  // Aligned to 64, as promised, and to nothing more.
  const std::size_t offset = 192 - (std::bit_cast<std::uintptr_t>(region.storage.data()) % 128);
  region.bytes = ByteSpan(region.storage).subspan(offset, bytes);
  void* address = region.bytes.data();
  npu.pinned.all().emplace(address, std::move(region));
  return address;
}

auto find_mapping(Npu& npu, ByteSpan host) {
  return std::ranges::find_if(npu.regions.all(), [&](const auto& entry) {
    const std::uint8_t* start = entry.second.bytes.data();
    return !std::less()(start, host.data()) && std::less()(start, host.data() + host.size());
  });
}

int vector_cores(const char* name, std::uint32_t device, bool is_that_question, std::int64_t* value) {
  return call(name, [&] {
    npu_by_id(device);
    require(is_that_question, "only the number of vector cores is known");
    *value = setting("CANN_DOUBLE_CORES", 48);
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are CANN's names
extern "C" {

struct aclrtMallocAttribute {
  int attr;
  union {
    std::uint32_t vaFlag;
    std::uint8_t rsv[8];
  } value;
};

struct aclrtMallocConfig {
  aclrtMallocAttribute* attrs;
  std::size_t numAttrs;
};

int double_aclInit(const char* /*config*/) {
  return call("aclInit", [] {
    require(machine().empty(), "it was called before", 100002);
    for (int id = 0; id < setting("CANN_DOUBLE_DEVICES", 4); ++id) {
      machine().emplace_back().id = id;
    }
  });
}

int double_aclFinalize() {
  return call("aclFinalize", [] {
    const bool is_idle = std::ranges::all_of(machine(), [](const Npu& npu) { return npu.references == 0; });
    machine().clear();
    current_npu() = nullptr;
    require(is_idle, "a device was not reset");
  });
}

const char* double_aclGetRecentErrMsg() {
  thread_local std::string message;
  message = std::exchange(recent_error(), "");
  return message.empty() ? nullptr : message.c_str();
}

const char* double_aclrtGetSocName() {
  return chip_name();
}

int double_aclrtGetDeviceCount(std::uint32_t* count) {
  *count = static_cast<std::uint32_t>(machine().size());
  return *count > 0 ? 0 : 207004;
}

int double_aclGetDeviceCapability(std::uint32_t device, int info, std::int64_t* value) {
  return vector_cores("aclGetDeviceCapability", device, info == 1, value);
}

int double_aclrtGetDeviceInfo(std::uint32_t device, int attribute, std::int64_t* value) {
  return vector_cores("aclrtGetDeviceInfo", device, attribute == 201, value);
}

int double_aclrtSetDevice(std::int32_t device) {
  const int status = call("aclrtSetDevice", [&] { current_npu() = &npu_by_id(device); });
  return status != 0 ? status : device_call("aclrtSetDevice", [](Npu& npu) {
    require(!npu.was_reset, "the device was reset, and the libraries' state for it is gone");
    ++npu.references;
  });
}

int double_aclrtGetCurrentContext(void** context) {
  return device_call("aclrtGetCurrentContext", [&](Npu& npu) { *context = &npu; });
}

int double_aclrtSetCurrentContext(void* context) {
  return call("aclrtSetCurrentContext", [&] {
    const auto npu = std::ranges::find_if(machine(), [&](const Npu& each) { return &each == context; });
    require(npu != machine().end() && npu->references > 0, "the context is not that of a device that is set", 107002);
    current_npu() = &*npu;
  });
}

int double_aclrtResetDevice(std::int32_t device) {
  return device_call("aclrtResetDevice", [&](Npu& npu) {
    require(npu.id == device, "this thread set another device");
    if (npu.references == 1) {
      require(npu.executors.all().empty(), "an executor was never launched");
      require(npu.tensors.all().empty(), "a tensor leaks");
      require(npu.descriptions.all().empty() && npu.data_buffers.all().empty() && npu.attributes.all().empty(),
              "an argument of a graph operator leaks");
      require(npu.regions.all().empty() && npu.pinned.all().empty(), "memory leaks");
      require(npu.communicators.all().empty(), "a communicator leaks");
      require(npu.events.all().empty() && npu.streams.all().empty(), "a stream or an event leaks");
    }
    npu.was_reset = --npu.references == 0;
    current_npu() = nullptr;
  });
}

int double_aclrtGetMemInfo(int attribute, std::size_t* free, std::size_t* total) {
  return device_call("aclrtGetMemInfo", [&](Npu&) {
    require(attribute == 1, "the device has only HBM");
    *free = *total = setting("CANN_DOUBLE_FREE_BYTES", 60LL << 30);
  });
}

int double_aclrtCreateStream(void** stream) {
  return device_call("aclrtCreateStream", [&](Npu& npu) { *stream = npu.streams.add({}); });
}

int double_aclrtDestroyStream(void* stream) {
  return device_call("aclrtDestroyStream", [&](Npu& npu) {
    require(npu.streams.at(stream).pending.empty(), "the stream was not synchronized");
    npu.streams.erase(stream);
  });
}

int double_aclrtSynchronizeStreamWithTimeout(void* stream, std::int32_t milliseconds) {
  return device_call("aclrtSynchronizeStreamWithTimeout", [&](Npu& npu) {
    require(milliseconds > 0, "the timeout is not positive");
    npu.deadline = Clock::now() + std::chrono::milliseconds(milliseconds);
    Npu::drain(npu.streams.at(stream), SIZE_MAX);
  });
}

int double_aclrtCreateEvent(void** event) {
  return device_call("aclrtCreateEvent", [&](Npu& npu) { *event = npu.events.add({}); });
}

int double_aclrtDestroyEvent(void* event) {
  return device_call("aclrtDestroyEvent", [&](Npu& npu) {
    require(npu.events.at(event).stream == nullptr || npu.events.at(event).time, "the event is still queued");
    npu.events.erase(event);
  });
}

int double_aclrtRecordEvent(void* event, void* stream) {
  return device_call("aclrtRecordEvent", [&](Npu& npu) {
    Event& mark = npu.events.at(event);
    npu.enqueue(stream, {}, [&mark] { mark.time = Clock::now(); });
    mark = {&npu.streams.at(stream), npu.streams.at(stream).precedence};
  });
}

int double_aclrtStreamWaitEvent(void* stream, void* event) {
  return device_call("aclrtStreamWaitEvent", [&](Npu& npu) {
    const Event& mark = npu.events.at(event);
    require(mark.stream != nullptr, "the event was never recorded");
    npu.enqueue(stream, {},
                [other = mark.stream, last = mark.precedence.at(mark.stream)] { Npu::drain(*other, last); });
    Precedence& precedence = npu.streams.at(stream).precedence;
    for (const auto& [other, number] : mark.precedence) {
      precedence[other] = std::max(precedence[other], number);
    }
  });
}

int double_aclrtEventElapsedTime(float* milliseconds, void* start, void* end) {
  return device_call("aclrtEventElapsedTime", [&](Npu& npu) {
    const Event& first = npu.events.at(start);
    const Event& last = npu.events.at(end);
    require(first.time && last.time && first.stream == last.stream, "both events must have completed on one stream");
    *milliseconds = std::chrono::duration<float, std::milli>(*last.time - *first.time).count();
  });
}

int double_aclrtMalloc(void** address, std::size_t bytes, int policy) {
  return device_call("aclrtMalloc", [&](Npu& npu) {
    require(bytes > 0 && policy >= 0 && policy <= 2, "the size is 0, or the policy unknown");
    Region region{.storage = Bytes(bytes, k_garbage)};
    region.bytes = region.storage;
    *address = made_up_address(bytes);
    npu.regions.all().emplace(*address, std::move(region));
  });
}

int double_aclrtFree(void* address) {
  return device_call("aclrtFree", [&](Npu& npu) {
    require(!npu.regions.at(address).storage.empty(), "this is mapped host memory");
    npu.require_ordered({npu.regions.at(address).bytes, true});
    npu.regions.erase(address);
  });
}

int double_aclrtMallocHost(void** address, std::size_t bytes) {
  return device_call("aclrtMallocHost", [&](Npu& npu) { *address = allocate_pinned(npu, bytes); });
}

int double_aclrtMallocHostWithCfg(void** address, std::uint64_t bytes, aclrtMallocConfig* config) {
  return device_call("aclrtMallocHostWithCfg", [&](Npu& npu) {
    require(!is_ascend_950(), "torch_npu does not make this call on a 950");
    require(config->numAttrs == 1 && config->attrs->attr == 3 && config->attrs->value.vaFlag == 1,
            "the only attribute known is a VA flag of 1");
    *address = allocate_pinned(npu, bytes);
  });
}

int double_aclrtFreeHost(void* address) {
  return device_call("aclrtFreeHost", [&](Npu& npu) {
    const ByteSpan bytes = npu.pinned.at(address).bytes;
    require(find_mapping(npu, bytes) == npu.regions.all().end(), "the memory is still registered");
    npu.require_ordered({bytes, true});
    npu.pinned.erase(address);
  });
}

int double_aclrtHostRegister(void* host, std::uint64_t bytes, int type, void** address) {
  return device_call("aclrtHostRegister", [&](Npu& npu) {
    require(type == 0 && std::bit_cast<std::uintptr_t>(host) % 4096 == 0,
            "the memory must be mapped, and start at a page");
    const ByteSpan mapped = npu.pinned_bytes(host, bytes);
    *address = made_up_address(bytes);
    npu.regions.all().emplace(*address, Region{mapped});
  });
}

int double_aclrtHostUnregister(void* host) {
  return device_call("aclrtHostUnregister", [&](Npu& npu) {
    const auto mapping = find_mapping(npu, npu.pinned_bytes(host, 1));
    require(mapping != npu.regions.all().end(), "the memory is not registered");
    npu.require_ordered({mapping->second.bytes, true});
    npu.regions.all().erase(mapping);
  });
}

int double_aclrtMemcpy(void* to, std::size_t room, const void* from, std::size_t bytes, int kind) {
  return device_call("aclrtMemcpy", [&](Npu& npu) {
    require(bytes <= room && (kind == 1 || kind == 2), "the copy is too large, or not between host and device");
    const ByteSpan device = npu.device_bytes(kind == 1 ? to : from, bytes);
    npu.require_ordered({device, kind == 1});
    std::memcpy(kind == 1 ? device.data() : to, kind == 1 ? from : device.data(), bytes);
  });
}

int double_aclrtMemcpyAsync(void* to, std::size_t room, const void* from, std::size_t bytes, int kind, void* stream) {
  return device_call("aclrtMemcpyAsync", [&](Npu& npu) {
    require(bytes <= room && (kind == 1 || kind == 2), "the copy is too large, or not between host and device");
    const ByteSpan target = kind == 1 ? npu.device_bytes(to, bytes) : npu.pinned_bytes(to, bytes);
    const ByteSpan source = kind == 1 ? npu.pinned_bytes(from, bytes) : npu.device_bytes(from, bytes);
    npu.enqueue(stream, {{target, true}, {source}}, [=] { std::ranges::copy(source, target.begin()); });
  });
}

int double_aclrtMemsetAsync(void* address, std::size_t room, std::int32_t value, std::size_t bytes, void* stream) {
  return device_call("aclrtMemsetAsync", [&](Npu& npu) {
    require(bytes <= room, "the count is larger than the memory");
    const ByteSpan target = npu.device_bytes(address, bytes);
    npu.enqueue(stream, {{target, true}}, [=] { std::memset(target.data(), value, target.size()); });
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace cann_double
