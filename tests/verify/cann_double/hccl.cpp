#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>

#include "npu.hpp"

// A root info names a folder under $TMPDIR, and messages are files in it, so ranks may be threads or processes.
namespace cann_double {
namespace {

constexpr std::size_t k_root_info_bytes = 4108;
constexpr int k_bad_parameter = 1;

bool file_exists(const std::string& path) {
  return ::access(path.c_str(), F_OK) == 0;
}

std::string message_path(const Communicator& group, std::uint32_t from, std::uint32_t to, std::size_t number) {
  return group.folder + "/" + std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number);
}

/// The label says which call a message belongs to, and both sides must give the same one.
std::string post(Communicator& group, std::uint32_t peer, const std::string& label, ByteView bytes) {
  std::string path = message_path(group, group.rank, peer, group.sent[peer]++);
  std::ofstream(path + ".part", std::ios::binary) << label << '\n' << std::string(bytes.begin(), bytes.end());
  require(std::rename((path + ".part").c_str(), path.c_str()) == 0, "the root info is not from HcclGetRootInfo",
          k_bad_parameter);
  return path;
}

Bytes collect(const Npu& npu, Communicator& group, std::uint32_t peer, const std::string& label) {
  const std::string path = message_path(group, peer, group.rank, group.received[peer]);
  npu.wait_until([&] { return file_exists(path); });
  ++group.received[peer];
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  ::unlink(path.c_str());
  const std::string message = content.str();
  require(message.starts_with(label + '\n'), "the ranks disagree about the call, its count or its type",
          k_bad_parameter);
  return {message.begin() + static_cast<std::ptrdiff_t>(label.size()) + 1, message.end()};
}

/// Gives each rank its part of the input, or all of it, and returns what each gave to this one.
std::vector<Bytes> trade(const Npu& npu, Communicator& group, const std::string& label, ByteView input, bool in_parts) {
  const std::size_t part = input.size() / group.size;
  for (std::uint32_t peer = 0; peer < group.size; ++peer) {
    post(group, peer, label, in_parts ? input.subspan(peer * part, part) : input);
  }
  std::vector<Bytes> parts(group.size);
  for (std::uint32_t peer = 0; peer < group.size; ++peer) {
    parts[peer] = collect(npu, group, peer, label);
  }
  return parts;
}

/// One call's arguments.
struct Operation {
  Operation(Npu& device, const char* name, std::uint64_t count, int type, void* communicator)
      : npu(device),
        group(device.communicators.at(communicator)),
        dtype(type == 3   ? Dtype::fp16
              : type == 4 ? Dtype::fp32
                          : Dtype::bf16),
        bytes(count * size_of(dtype)),
        label(std::string(name) + " " + std::to_string(count) + " " + std::to_string(type)) {
    require(type == 3 || type == 4 || type == 11, "only the float types are implemented", k_bad_parameter);
  }

  /// A device runs its collectives one at a time, which the shared access enforces.
  void enqueue(void* stream, ByteSpan input, ByteSpan output, std::function<void()> run) const {
    const ByteSpan engine(reinterpret_cast<std::uint8_t*>(&npu.id), 1);
    npu.enqueue(stream, {{output, true}, {input}, {engine, true}}, std::move(run));
  }

  Npu& npu;
  Communicator& group;
  Dtype dtype;
  std::size_t bytes;
  std::string label;
};

int reduce(const char* name, bool scatters, void* from, void* to, std::uint64_t count, int type, int reduction,
           void* communicator, void* stream) {
  return device_call(name, [&](Npu& npu) {
    require(reduction == 0, "only the sum is implemented", k_bad_parameter);
    const Operation op(npu, name, count, type, communicator);
    const ByteSpan input = npu.device_bytes(from, op.bytes * (scatters ? op.group.size : 1));
    const ByteSpan output = npu.device_bytes(to, op.bytes);
    op.enqueue(stream, input, output, [=, drops = npu.fault == "drop"] {
      const std::vector<Bytes> parts = trade(op.npu, op.group, op.label, input, scatters);
      // In the opposite order to the CPU back end's, since HCCL promises none.
      std::vector<float> sum(count);
      for (std::size_t peer = parts.size(); peer-- > (drops ? 1 : 0);) {
        std::ranges::transform(sum, widen(op.dtype, parts[peer]), sum.begin(),
                               [&](float a, float b) { return round_to(op.dtype, a + b); });
      }
      std::ranges::copy(narrow(op.dtype, sum), output.begin());
    });
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are CANN's names
extern "C" {

int double_HcclGetRootInfo(char* root_info) {
  return device_call("HcclGetRootInfo", [&](Npu&) {
    static std::atomic<int> callers = 0;
    const bool is_alone = ++callers == 1;
    // Long enough for the roots of a grid's other groups to arrive.
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    --callers;
    require(is_alone, "another thread is making a root info", k_bad_parameter);
    const char* parent = std::getenv("TMPDIR");
    std::string folder = std::string(parent != nullptr ? parent : "/tmp") + "/hccl-XXXXXX";
    require(::mkdtemp(folder.data()) != nullptr && folder.size() < k_root_info_bytes, "no folder can be made");
    // At the very end, so that every byte has to be passed on.
    folder.insert(0, k_root_info_bytes - folder.size(), '/');
    folder.copy(root_info, k_root_info_bytes);
  });
}

int double_HcclCommInitRootInfo(std::uint32_t ranks, const char* root_info, std::uint32_t rank, void** communicator) {
  return device_call("HcclCommInitRootInfo", [&](Npu& npu) {
    const std::string info(root_info, k_root_info_bytes);
    require(info.starts_with("//") && rank < ranks, "the root info or the rank is wrong", k_bad_parameter);
    Communicator group{info.substr(info.find_first_not_of('/') - 1), ranks, rank};
    npu.deadline = Clock::now() + std::chrono::seconds(120);
    const Bytes own = {static_cast<std::uint8_t>(npu.id)};
    const std::vector<Bytes> devices = trade(npu, group, "init " + std::to_string(ranks), own, false);
    require(std::ranges::count(devices, own) == 1, "two ranks use one device", k_bad_parameter);
    *communicator = npu.communicators.add(std::move(group));
  });
}

int double_HcclCommDestroy(void* communicator) {
  return device_call("HcclCommDestroy", [&](Npu& npu) {
    npu.require_ordered({{reinterpret_cast<std::uint8_t*>(&npu.id), 1}, true});
    npu.communicators.erase(communicator);
  });
}

int double_HcclAllGather(void* from, void* to, std::uint64_t count, int type, void* communicator, void* stream) {
  return device_call("HcclAllGather", [&](Npu& npu) {
    const Operation op(npu, "HcclAllGather", count, type, communicator);
    const ByteSpan input = npu.device_bytes(from, op.bytes);
    const ByteSpan output = npu.device_bytes(to, op.bytes * op.group.size);
    op.enqueue(stream, input, output, [=] {
      auto end = output.begin();
      for (const Bytes& part : trade(op.npu, op.group, op.label, input, false)) {
        end = std::ranges::copy(part, end).out;
      }
    });
  });
}

int double_HcclReduceScatter(void* from, void* to, std::uint64_t count, int type, int reduction, void* communicator,
                             void* stream) {
  return reduce("HcclReduceScatter", true, from, to, count, type, reduction, communicator, stream);
}

int double_HcclAllReduce(void* from, void* to, std::uint64_t count, int type, int reduction, void* communicator,
                         void* stream) {
  return reduce("HcclAllReduce", false, from, to, count, type, reduction, communicator, stream);
}

int double_HcclScatter(void* from, void* to, std::uint64_t count, int type, std::uint32_t root, void* communicator,
                       void* stream) {
  return device_call("HcclScatter", [&](Npu& npu) {
    const Operation op(npu, "HcclScatter", count, type, communicator);
    require(root < op.group.size, "there is no such root", k_bad_parameter);
    const ByteSpan input = op.group.rank == root ? npu.device_bytes(from, op.bytes * op.group.size) : ByteSpan();
    const ByteSpan output = npu.device_bytes(to, op.bytes);
    op.enqueue(stream, input, output, [=] {
      std::ranges::copy(trade(op.npu, op.group, op.label + " " + std::to_string(root), input, true)[root],
                        output.begin());
    });
  });
}

int double_HcclSend(void* from, std::uint64_t count, int type, std::uint32_t peer, void* communicator, void* stream) {
  return device_call("HcclSend", [&](Npu& npu) {
    const Operation op(npu, "pair", count, type, communicator);
    require(peer < op.group.size && peer != op.group.rank, "there is no such peer", k_bad_parameter);
    const ByteSpan input = npu.device_bytes(from, op.bytes);
    op.enqueue(stream, input, {}, [=] {
      // A send lasts until it is received.
      const std::string path = post(op.group, peer, op.label, input);
      op.npu.wait_until([&] { return !file_exists(path); });
    });
  });
}

int double_HcclRecv(void* to, std::uint64_t count, int type, std::uint32_t peer, void* communicator, void* stream) {
  return device_call("HcclRecv", [&](Npu& npu) {
    const Operation op(npu, "pair", count, type, communicator);
    require(peer < op.group.size && peer != op.group.rank, "there is no such peer", k_bad_parameter);
    const ByteSpan output = npu.device_bytes(to, op.bytes);
    op.enqueue(stream, {}, output,
               [=] { std::ranges::copy(collect(op.npu, op.group, peer, op.label), output.begin()); });
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace cann_double
