#include "npu.hpp"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace cann_double {
namespace {

/// The kind of fault that CANN_DOUBLE_FAULT asks of this call.
std::string fault_in(const char* function, int device, long long call_number) {
  const char* variable = std::getenv("CANN_DOUBLE_FAULT");
  const std::string fault = variable != nullptr ? variable : "";
  std::string kind = fault.substr(0, fault.find(':'));
  const std::string every_call = kind + ":" + function + ":" + std::to_string(device);
  return fault == every_call || fault == every_call + ":" + std::to_string(call_number) ? kind : "";
}

ByteSpan bytes_within(Handles<Region>& regions, const void* address, std::size_t bytes, const char* rule) {
  auto found = regions.all().upper_bound(address);
  require(found != regions.all().begin(), rule);
  --found;
  const std::size_t offset = std::bit_cast<std::uintptr_t>(address) - std::bit_cast<std::uintptr_t>(found->first);
  require(bytes > 0 && offset < found->second.bytes.size() && bytes <= found->second.bytes.size() - offset, rule);
  return found->second.bytes.subspan(offset, bytes);
}

bool conflict(const Access& one, const Access& other) {
  return (one.writes || other.writes) && std::less()(one.bytes.data(), other.bytes.data() + other.bytes.size()) &&
         std::less()(other.bytes.data(), one.bytes.data() + one.bytes.size());
}

}  // namespace

void require(bool holds, const char* rule, int code) {
  if (!holds) {
    throw Refusal{code, rule};
  }
}

long long setting(const char* name, long long fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoll(value) : fallback;
}

const char* chip_name() {
  const char* name = std::getenv("CANN_DOUBLE_CHIP");
  return name != nullptr ? name : "CANN test double";
}

bool is_ascend_950() {
  return std::string_view(chip_name()).starts_with("Ascend950");
}

void* made_up_address(std::size_t bytes) {
  static std::atomic<std::uintptr_t> next = std::uintptr_t{0xd0} << 48;
  return std::bit_cast<void*>(next.fetch_add((bytes + 127) / 64 * 64));
}

ByteSpan Npu::device_bytes(const void* address, std::size_t bytes) {
  return bytes_within(regions, address, bytes, "the range is not in one allocation of this device");
}

ByteSpan Npu::pinned_bytes(const void* address, std::size_t bytes) {
  return bytes_within(pinned, address, bytes, "the range is not in pinned host memory");
}

void Npu::require_ordered(const Access& access, const Precedence& precedence) {
  for (const auto& [handle, stream] : streams.all()) {
    const std::size_t ordered = precedence.contains(&stream) ? precedence.at(&stream) : 0;
    for (const Task& task : stream.pending) {
      require(task.number <= ordered ||
                std::ranges::none_of(task.accesses, [&](const Access& other) { return conflict(access, other); }),
              "queued work still uses this memory, and nothing orders the two");
    }
  }
}

void Npu::enqueue(const void* stream, std::vector<Access> accesses, std::function<void()> run) {
  Stream& queue = streams.at(stream);
  for (const Access& access : accesses) {
    require_ordered(access, queue.precedence);
  }
  const auto output = std::ranges::find_if(accesses, &Access::writes);
  const ByteSpan flipped = fault == "flip" && output != accesses.end() ? output->bytes : ByteSpan();
  auto run_with_fault = [this, kind = fault, flipped, run = std::move(run)] {
    if (kind == "trap") {
      throw Refusal{507035, "injected trap", false};
    }
    wait_until([&] { return kind != "stall"; });
    run();
    if (!flipped.empty()) {
      // The top bit of an exponent, in elements of either size.
      flipped[std::min((flipped.size() / 2) | 3, flipped.size() - 1)] ^= 0x40;
    }
  };
  queue.pending.push_back({++queue.precedence[&queue], std::move(accesses), std::move(run_with_fault)});
}

void Npu::drain(Stream& stream, std::size_t last_number) {
  while (!stream.pending.empty() && stream.pending.front().number <= last_number) {
    stream.pending.front().run();
    stream.pending.pop_front();
  }
}

void Npu::wait_until(const std::function<bool()>& condition) const {
  for (std::chrono::microseconds pause(100); !condition(); pause = std::min(2 * pause, decltype(pause)(4000))) {
    if (Clock::now() > deadline) {
      throw Refusal{507046, "timed out", false};
    }
    std::this_thread::sleep_for(pause);
  }
}

int call(const char* name, const std::function<void()>& body) {
  try {
    body();
    return 0;
  } catch (const Refusal& refusal) {
    recent_error() = refusal.message;
    if (refusal.is_misuse) {
      std::fprintf(stderr, "CANN double: %s: %s\n", name, refusal.message.c_str());
    }
    return refusal.code;
  }
}

int device_call(const char* name, const std::function<void(Npu&)>& body) {
  return call(name, [&] {
    require(current_npu() != nullptr, "this thread has set no device", 107002);
    Npu& npu = *current_npu();
    const std::lock_guard lock(npu.mutex);
    npu.fault = fault_in(name, npu.id, ++npu.calls[name]);
    if (npu.fault == "error" ||
        (!npu.fault.empty() && npu.fault.find_first_not_of("0123456789") == std::string::npos)) {
      throw Refusal{npu.fault == "error" ? 500000 : std::stoi(npu.fault), "injected\nerror", false};
    }
    if (npu.fault == "freeze") {
      std::raise(SIGSTOP);
    }
    if (npu.fault == "hang") {
      std::this_thread::sleep_for(std::chrono::hours(1));
    }
    body(npu);
  });
}

std::deque<Npu>& machine() {
  static struct Machine {
    ~Machine() {
      if (!npus.empty()) {
        std::fputs("CANN double: the process ends without aclFinalize\n", stderr);
      }
    }
    std::deque<Npu> npus;
  } instance;
  return instance.npus;
}

Npu*& current_npu() {
  thread_local Npu* npu = nullptr;
  return npu;
}

std::string& recent_error() {
  thread_local std::string message;
  return message;
}

}  // namespace cann_double
