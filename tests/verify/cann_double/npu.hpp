#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "verify/numeric/dtype.hpp"

/// A stand-in for the CANN libraries that refuses whatever their documentation forbids. A refusal returns an error
/// code and is printed on standard error. It is set up through the environment:
///
///   CANN_DOUBLE_DEVICES, CANN_DOUBLE_CORES, CANN_DOUBLE_FREE_BYTES   the machine (4 devices, 48 cores, 60 GiB)
///   CANN_DOUBLE_CHIP                                                 its name, such as Ascend950PR
///   CANN_DOUBLE_FAULT=KIND:FUNCTION:DEVICE[:CALL]                    a fault in each call, or only in that one
///
/// The kinds are `error` or a number (the call returns a code), `hang` (it never returns), `freeze` (the process
/// stops), `trap` and `stall` (the queued work fails, or never ends), `flip` (one bit of its output changes), `drop`
/// (a reduction leaves out a rank), `coarse` (a product is only as exact as HF32) and `dialect` (another HANS format).
namespace cann_double {

using trainplan::verify::Bytes;
using trainplan::verify::ByteSpan;
using trainplan::verify::ByteView;
using trainplan::verify::Dtype;
using Clock = std::chrono::steady_clock;

/// Ends a call with an error code.
struct Refusal {
  int code;
  std::string message;
  /// The caller broke a rule.
  bool is_misuse = true;
};

void require(bool holds, const char* rule, int code = 100000);
long long setting(const char* name, long long fallback);
const char* chip_name();
bool is_ascend_950();

/// Bytes that a call reads or writes.
struct Access {
  ByteSpan bytes;
  bool writes = false;
};

/// Device addresses are made up, so that the host crashes if it follows one.
struct Region {
  ByteSpan bytes;
  /// Empty for a mapping of host memory.
  Bytes storage;
};

struct Stream;
/// For each stream, how many of its tasks are certain to come first.
using Precedence = std::map<const Stream*, std::size_t>;

struct Task {
  std::size_t number;
  std::vector<Access> accesses;
  std::function<void()> run;
};

struct Stream {
  std::deque<Task> pending;
  Precedence precedence;
};

struct Event {
  Stream* stream = nullptr;
  Precedence precedence;
  std::optional<Clock::time_point> time;
};

struct Tensor {
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  int type = 0;
  std::size_t elements = 1;
  ByteSpan bytes;
};

struct Executor {
  std::string name;
  std::size_t workspace_bytes = 0;
  std::vector<Access> accesses;
  /// Gets the kind of the fault in its launch.
  std::function<void(const std::string&)> run;
};

/// What the graph engine knows of a tensor, apart from its data.
struct Description {
  int type = 0;
  std::vector<std::int64_t> shape;
  int format = 0;
  int placement = 0;
};

struct DataBuffer {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// One step of both AdamW operators, on the parameter, the two moments, seven scalars and the gradient, all in fp32.
void apply_adamw(const std::vector<ByteSpan>& inputs);

struct Communicator {
  std::string folder;
  std::uint32_t size = 0;
  std::uint32_t rank = 0;
  /// How many messages have gone to each peer, and come from it.
  std::map<std::uint32_t, std::size_t> sent;
  std::map<std::uint32_t, std::size_t> received;
};

/// Objects behind opaque handles. A handle is never given out twice, so a stale one is always caught.
template <typename Object>
class Handles {
public:
  void* add(Object object);

  Object& at(const void* handle) {
    const auto found = m_objects.find(handle);
    require(found != m_objects.end(), "the handle is null, already freed, or of another device");
    return found->second;
  }

  void erase(const void* handle) {
    at(handle);
    m_objects.erase(handle);
  }

  std::map<const void*, Object>& all() { return m_objects; }

private:
  std::map<const void*, Object> m_objects;
};

/// A fresh made-up address with room for that many bytes, aligned to 64.
void* made_up_address(std::size_t bytes);

template <typename Object>
void* Handles<Object>::add(Object object) {
  void* handle = made_up_address(1);
  m_objects.emplace(handle, std::move(object));
  return handle;
}

struct Npu {
  std::mutex mutex;
  int id = 0;
  int references = 0;
  bool was_reset = false;
  std::map<std::string, long long> calls;
  /// The kind of fault that the current call has, if any.
  std::string fault;
  /// When the current wait gives up.
  Clock::time_point deadline;

  Handles<Region> regions;
  Handles<Region> pinned;
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Tensor> tensors;
  Handles<Executor> executors;
  Handles<Description> descriptions;
  Handles<DataBuffer> data_buffers;
  Handles<std::map<std::string, bool>> attributes;
  Handles<Communicator> communicators;

  ByteSpan device_bytes(const void* address, std::size_t bytes);
  ByteSpan pinned_bytes(const void* address, std::size_t bytes);
  /// Refuses an access that queued work could race with, unless that work is certain to come first.
  void require_ordered(const Access& access, const Precedence& precedence = {});
  /// Work runs only when a stream is synchronized. A `flip` changes the first access that writes.
  void enqueue(const void* stream, std::vector<Access> accesses, std::function<void()> run);
  static void drain(Stream& stream, std::size_t last_number);
  /// Throws when the deadline has passed.
  void wait_until(const std::function<bool()>& condition) const;
};

/// Runs the body of a call that needs no device, and returns its status.
int call(const char* name, const std::function<void()>& body);
/// The same for a call that needs the calling thread to have set a device.
int device_call(const char* name, const std::function<void(Npu&)>& body);

/// Empty until aclInit.
std::deque<Npu>& machine();
Npu*& current_npu();
std::string& recent_error();

}  // namespace cann_double
