#pragma once

#include <functional>
#include <memory>
#include <stdexcept>

#include "verify/numeric/adamw.hpp"
#include "verify/numeric/blas.hpp"
#include "verify/numeric/dtype.hpp"
#include "verify/ranks/mailbox.hpp"

namespace trainplan::verify {

/// A call to the device failed. The check that made it fails.
class DeviceError : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// The device, or the driver on the host, had no memory for a call. That says nothing about the kernels.
class DeviceOutOfMemory : public DeviceError {
public:
  using DeviceError::DeviceError;
};

/// Queued work did not finish in time.
class DeviceStall : public std::exception {};

enum class Place {
  device,
  /// Host memory that asynchronous copies can use.
  pinned,
  /// Host memory that kernels can use.
  mapped,
};

/// Kernels run on the compute stream, and collectives on the side stream.
enum class Stream { compute, side };

struct Block {
  Place place = Place::device;
  std::size_t bytes = 0;
  /// For the device's own calls.
  void* address = nullptr;
  /// Null if the host cannot touch it.
  std::uint8_t* host = nullptr;
};

/// A buffer may be dropped while queued work still uses it, but must not outlive its device.
using Buffer = std::shared_ptr<const Block>;

struct HansBuffers {
  Dtype dtype = Dtype::bf16;
  Buffer pdf;
  Buffer mantissa;
  Buffer fixed;
  Buffer var;
};

/// All four buffers hold fp32.
struct AdamwStep : AdamwSettings {
  Buffer parameter;
  Buffer exp_avg;
  Buffer exp_avg_sq;
  Buffer gradient;
};

enum class Collective { all_gather, reduce_scatter, all_reduce, scatter, send, receive };

/// One call of a communicator. Reductions are sums, and a scatter starts from member 0.
struct Transfer {
  Collective kind = Collective::all_gather;
  Dtype dtype = Dtype::fp32;
  /// Null where this member has nothing to give, or to get.
  Buffer input;
  Buffer output;
  /// The other end of a send or a receive.
  std::size_t peer = 0;
};

class Communicator {
public:
  virtual ~Communicator() = default;
  virtual void enqueue(const Transfer& transfer) = 0;
};

/// One rank's device, used by the thread that opened it. Work is queued, and known to be done only after
/// synchronize(). Any call may throw DeviceError.
class Device {
public:
  virtual ~Device() = default;

  virtual Buffer allocate(Place place, std::size_t bytes) = 0;
  /// These two wait for the copy, but not for queued work. They cover the whole buffer.
  virtual void write(const Buffer& buffer, ByteView bytes) = 0;
  virtual Bytes read(const Buffer& buffer) = 0;
  /// Between pinned memory and the device, in either direction.
  virtual void copy(const Buffer& to, const Buffer& from, Stream stream) = 0;
  /// Sets every bit, on the compute stream. That is NaN in each data type, so stale memory cannot pass for a result.
  virtual void poison(const Buffer& buffer) = 0;

  /// Holds back later work of the stream until all that the other stream has now is done.
  virtual void wait_for_other(Stream stream) = 0;
  /// Throws DeviceStall if it takes too long.
  virtual void synchronize() = 0;
  /// Synchronizes, and returns the seconds that the kernels queued by `work` took.
  virtual double time(const std::function<void()>& work) = 0;

  virtual void hans_encode(const Buffer& tensor, bool statistic, const HansBuffers& parts) = 0;
  virtual void hans_decode(const HansBuffers& parts, const Buffer& tensor) = 0;
  virtual void matmul(Dtype dtype, const ProductShape& shape, const Buffer& left, const Buffer& right,
                      const Buffer& product) = 0;
  virtual void adamw(const AdamwStep& step) = 0;

  /// Waits for all the peers. The communicator lasts until the device is closed.
  virtual Communicator& connect(const Peers& peers) = 0;
  /// Gives everything back. A device that is dropped without this keeps its resources until the process ends.
  virtual void close() = 0;

  Buffer upload(ByteView bytes, Place place = Place::device) {
    Buffer buffer = allocate(place, bytes.size());
    write(buffer, bytes);
    return buffer;
  }

  /// For a result.
  Buffer allocate_poisoned(std::size_t bytes) {
    Buffer buffer = allocate(Place::device, bytes);
    poison(buffer);
    return buffer;
  }
};

}  // namespace trainplan::verify
