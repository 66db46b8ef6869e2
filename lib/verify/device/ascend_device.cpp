#include "verify/device/ascend_device.hpp"

#include <unistd.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>

#include "verify/device/graph_operator.hpp"

namespace trainplan::verify {
namespace {

using Handle = Cann::Handle;

int acl_type_of(Dtype dtype) {
  return dtype == Dtype::bf16 ? acl::k_bf16 : dtype == Dtype::fp16 ? acl::k_float16 : acl::k_float;
}

/// A call that gives a resource back.
struct Release {
  const Symbol<int(Handle)>* function;
  Handle resource;
};

class AscendDevice final : public Device {
public:
  AscendDevice(const Cann& cann, const Hardware& hardware, double timeout_seconds)
      : m_cann(cann),
        m_is_ascend_950(hardware.is_ascend_950()),
        m_timeout_milliseconds(static_cast<int>(timeout_seconds * 1000)) {
    for (Handle& stream : m_streams) {
      m_cann.call(m_cann.create_stream, &stream);
    }
  }

  Buffer allocate(Place place, std::size_t bytes) override {
    auto memory = std::make_shared<Memory>(*this);
    memory->place = place;
    memory->bytes = bytes;
    if (place == Place::device) {
      m_cann.call(m_cann.malloc_device, &memory->address, bytes, acl::k_malloc_huge_first);
      memory->releases.push_back({&m_cann.free_device, memory->address});
    } else if (place == Place::pinned) {
      memory->address = allocate_on_host(bytes);
      memory->releases.push_back({&m_cann.free_host, memory->address});
      memory->host = static_cast<std::uint8_t*>(memory->address);
    } else {
      map_host_memory(*memory);
    }
    return memory;
  }

  void write(const Buffer& buffer, ByteView bytes) override {
    if (bytes.size() != buffer->bytes) {
      throw std::logic_error("a copy does not cover its buffer");
    }
    if (buffer->host != nullptr) {
      std::copy_n(bytes.data(), bytes.size(), buffer->host);
    } else {
      m_cann.call(m_cann.copy, buffer->address, buffer->bytes, bytes.data(), bytes.size(), acl::k_host_to_device);
    }
  }

  Bytes read(const Buffer& buffer) override {
    if (buffer->host != nullptr) {
      return {buffer->host, buffer->host + buffer->bytes};
    }
    Bytes bytes(buffer->bytes);
    m_cann.call(m_cann.copy, bytes.data(), bytes.size(), buffer->address, buffer->bytes, acl::k_device_to_host);
    return bytes;
  }

  void copy(const Buffer& to, const Buffer& from, Stream stream) override {
    m_cann.call(m_cann.copy_async, to->address, to->bytes, from->address, from->bytes,
                to->place == Place::device ? acl::k_host_to_device : acl::k_device_to_host, handle_of(stream));
  }

  void poison(const Buffer& buffer) override {
    m_cann.call(m_cann.fill_async, buffer->address, buffer->bytes, 0xff, buffer->bytes, handle_of(Stream::compute));
  }

  void wait_for_other(Stream stream) override {
    Handle event = record(stream == Stream::compute ? Stream::side : Stream::compute);
    m_cann.call(m_cann.wait_event, handle_of(stream), event);
  }

  void synchronize() override {
    drain_streams();
    release_retired();
  }

  double time(const std::function<void()>& work) override {
    Handle start = record(Stream::compute);
    work();
    Handle end = record(Stream::compute);
    drain_streams();
    float milliseconds = 0;
    m_cann.call(m_cann.elapsed_milliseconds, &milliseconds, start, end);
    release_retired();
    return milliseconds / 1000.0;
  }

  void hans_encode(const Buffer& tensor, bool statistic, const HansBuffers& parts) override {
    launch(m_cann.prepare_hans_encode, m_cann.hans_encode, flat(tensor, parts.dtype), pdf_of(parts), statistic,
           /*reshuff=*/false, flat(parts.mantissa, parts.dtype), flat(parts.fixed, parts.dtype),
           flat(parts.var, parts.dtype));
  }

  void hans_decode(const HansBuffers& parts, const Buffer& tensor) override {
    launch(m_cann.prepare_hans_decode, m_cann.hans_decode, flat(parts.mantissa, parts.dtype),
           flat(parts.fixed, parts.dtype), flat(parts.var, parts.dtype), pdf_of(parts), /*reshuff=*/false,
           flat(tensor, parts.dtype));
  }

  void matmul(Dtype dtype, const ProductShape& shape, const Buffer& left, const Buffer& right,
              const Buffer& product) override {
    launch(m_cann.prepare_matmul, m_cann.matmul, matrix(left, dtype, shape.rows, shape.depth, shape.transposes_left),
           matrix(right, dtype, shape.depth, shape.columns, shape.transposes_right),
           matrix(product, dtype, shape.rows, shape.columns, false), acl::k_keep_dtype);
  }

  void adamw(const AdamwStep& step) override {
    if (!m_is_ascend_950) {
      queue_apply_adamw(m_cann, step, handle_of(Stream::compute));
      return;
    }
    const auto fp32 = [&](const Buffer& buffer) { return flat(buffer, Dtype::fp32); };
    std::vector<Buffer> scalars;
    for (const float scalar : step.scalars()) {
      scalars.push_back(upload(std::bit_cast<std::array<std::uint8_t, sizeof scalar>>(scalar)));
    }
    launch(m_cann.prepare_adamw, m_cann.adamw, fp32(step.parameter), fp32(step.exp_avg), fp32(step.exp_avg_sq),
           fp32(scalars[0]), fp32(scalars[1]), fp32(scalars[2]), fp32(scalars[3]), fp32(scalars[4]), fp32(scalars[5]),
           fp32(scalars[6]), fp32(step.gradient), /*max_grad_norm=*/nullptr, /*amsgrad=*/false, /*maximize=*/false);
  }

  Communicator& connect(const Peers& peers) override {
    hccl::RootInfo root{};
    if (peers.index() == 0) {
      root = new_root_info();
      for (std::size_t member = 1; member < peers.size(); ++member) {
        peers.send(member, root);
      }
    } else {
      peers.receive(0, root);
    }
    Handle communicator = nullptr;
    m_cann.call(m_cann.create_communicator, static_cast<std::uint32_t>(peers.size()), &root,
                static_cast<std::uint32_t>(peers.index()), &communicator);
    return m_communicators.emplace_back(m_cann, communicator, handle_of(Stream::side));
  }

  void close() override {
    synchronize();
    for (const Hccl& communicator : m_communicators) {
      m_cann.call(m_cann.destroy_communicator, communicator.handle);
    }
    for (Handle stream : m_streams) {
      m_cann.call(m_cann.destroy_stream, stream);
    }
  }

private:
  /// Memory that is given back at the first synchronization after it is dropped.
  struct Memory : Block {
    explicit Memory(AscendDevice& device) : owner(device) {}
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    ~Memory() { owner.m_retired_memory.splice(owner.m_retired_memory.end(), releases); }

    AscendDevice& owner;
    std::list<Release> releases;
  };

  struct Hccl final : Communicator {
    Hccl(const Cann& library, Handle communicator, Handle side) : cann(library), handle(communicator), stream(side) {}

    void enqueue(const Transfer& transfer) override {
      const Dtype dtype = transfer.dtype;
      const int type = dtype == Dtype::bf16 ? hccl::k_bf16 : dtype == Dtype::fp16 ? hccl::k_fp16 : hccl::k_fp32;
      void* input = transfer.input ? transfer.input->address : nullptr;
      void* output = transfer.output ? transfer.output->address : nullptr;
      const std::uint64_t given = transfer.input ? transfer.input->bytes / size_of(dtype) : 0;
      const std::uint64_t taken = transfer.output ? transfer.output->bytes / size_of(dtype) : 0;
      const auto peer = static_cast<std::uint32_t>(transfer.peer);
      switch (transfer.kind) {
        case Collective::all_gather:
          return cann.call(cann.all_gather, input, output, given, type, handle, stream);
        case Collective::reduce_scatter:
          return cann.call(cann.reduce_scatter, input, output, taken, type, hccl::k_sum, handle, stream);
        case Collective::all_reduce:
          return cann.call(cann.all_reduce, input, output, taken, type, hccl::k_sum, handle, stream);
        case Collective::scatter:
          // Only the root's input is read; the others pass a valid address all the same.
          return cann.call(cann.scatter, input != nullptr ? input : output, output, taken, type, 0U, handle, stream);
        case Collective::send:
          return cann.call(cann.send, input, given, type, peer, handle, stream);
        case Collective::receive:
          return cann.call(cann.receive, output, taken, type, peer, handle, stream);
      }
    }

    const Cann& cann;
    Handle handle;
    Handle stream;
  };

  Handle handle_of(Stream stream) const { return m_streams[stream == Stream::compute ? 0 : 1]; }

  /// HCCL's manual makes the root infos of one process one after another, and promises nothing for two at once.
  hccl::RootInfo new_root_info() const {
    static std::mutex turn;
    const std::lock_guard lock(turn);
    hccl::RootInfo root{};
    m_cann.call(m_cann.root_info, &root);
    return root;
  }

  /// torch_npu asks for an address that the device shares, unless the chip is a 950 or the driver is older than 26.0.
  /// Such a driver may refuse that with any code, so every failure leads to the plain call.
  void* allocate_on_host(std::size_t bytes) const {
    void* start = nullptr;
    if (!m_is_ascend_950 && m_cann.malloc_host_configured.call != nullptr) {
      acl::MallocAttribute attribute{acl::k_attribute_va_flag, {1, 0}};
      acl::MallocConfig config{&attribute, 1};
      if (m_cann.malloc_host_configured.call(&start, bytes, &config) == 0) {
        return start;
      }
      // Its message would be taken for that of the next failure.
      m_cann.recent_error.call();
    }
    m_cann.call(m_cann.malloc_host, &start, bytes);
    return start;
  }

  /// As torch_npu.empty_with_swapped_memory does, but with a spare page, since the start must be rounded up to one.
  void map_host_memory(Memory& memory) {
    const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
    const std::size_t bytes = (memory.bytes + page - 1) / page * page;
    std::size_t room = bytes + page;
    void* start = allocate_on_host(room);
    memory.releases.push_back({&m_cann.free_host, start});
    std::align(page, bytes, start, room);
    m_cann.call(m_cann.register_host, start, bytes, acl::k_register_mapped, &memory.address);
    memory.releases.push_front({&m_cann.unregister_host, start});
    memory.host = static_cast<std::uint8_t*>(start);
  }

  Handle record(Stream stream) {
    Handle event = nullptr;
    m_cann.call(m_cann.create_event, &event);
    m_retired_handles.push_back({&m_cann.destroy_event, event});
    m_cann.call(m_cann.record_event, event, handle_of(stream));
    return event;
  }

  Handle describe(const Buffer& buffer, int type, const std::vector<std::int64_t>& view,
                  const std::vector<std::int64_t>& strides, const std::vector<std::int64_t>& storage) {
    Handle tensor = m_cann.create(m_cann.create_tensor, view.data(), view.size(), type, strides.data(), 0,
                                  acl::k_format_nd, storage.data(), storage.size(), buffer->address);
    m_retired_handles.push_back({&m_cann.destroy_tensor, tensor});
    return tensor;
  }

  Handle flat(const Buffer& buffer, Dtype dtype) {
    const auto elements = static_cast<std::int64_t>(buffer->bytes / size_of(dtype));
    return describe(buffer, acl_type_of(dtype), {elements}, {1}, {elements});
  }

  Handle pdf_of(const HansBuffers& parts) { return describe(parts.pdf, acl::k_int32, {256}, {1}, {256}); }

  /// A transposed matrix is a view with its strides exchanged.
  Handle matrix(const Buffer& buffer, Dtype dtype, std::size_t height, std::size_t width, bool is_transposed) {
    const auto rows = static_cast<std::int64_t>(height);
    const auto columns = static_cast<std::int64_t>(width);
    return is_transposed ? describe(buffer, acl_type_of(dtype), {rows, columns}, {1, rows}, {columns, rows})
                         : describe(buffer, acl_type_of(dtype), {rows, columns}, {columns, 1}, {rows, columns});
  }

  /// Both phases of an operator. The second one frees the executor.
  void launch(const auto& prepare, const Symbol<Cann::Launch>& run, auto... arguments) {
    std::uint64_t bytes = 0;
    Handle executor = nullptr;
    m_cann.call(prepare, arguments..., &bytes, &executor);
    const Buffer workspace = bytes > 0 ? allocate(Place::device, bytes) : nullptr;
    m_cann.call(run, workspace ? workspace->address : nullptr, bytes, executor, handle_of(Stream::compute));
  }

  void drain_streams() {
    for (Handle stream : m_streams) {
      const int status = m_cann.synchronize_stream.call(stream, m_timeout_milliseconds);
      if (status == acl::k_stream_timeout) {
        throw DeviceStall();
      }
      m_cann.check(m_cann.synchronize_stream.name, status);
    }
  }

  /// Tensors go before the memory that they describe.
  void release_retired() {
    m_retired_handles.splice(m_retired_handles.end(), m_retired_memory);
    while (!m_retired_handles.empty()) {
      const Release release = m_retired_handles.front();
      m_retired_handles.pop_front();
      m_cann.call(*release.function, release.resource);
    }
  }

  const Cann& m_cann;
  bool m_is_ascend_950;
  int m_timeout_milliseconds;
  std::array<Handle, 2> m_streams{};
  std::list<Hccl> m_communicators;
  std::list<Release> m_retired_handles;
  std::list<Release> m_retired_memory;
};

}  // namespace

std::unique_ptr<Device> open_ascend_device(const Cann& cann, const Hardware& hardware, double timeout_seconds) {
  return std::make_unique<AscendDevice>(cann, hardware, timeout_seconds);
}

}  // namespace trainplan::verify
