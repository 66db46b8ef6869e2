#include <doctest/doctest.h>

#include <cstdlib>
#include <future>

#include "support/program.hpp"
#include "verify/device/cann.hpp"

// The back end's tests mean little unless the double really refuses each misuse.
namespace trainplan::verify {
namespace {

TEST_SUITE_BEGIN("unit");

using Handle = Cann::Handle;

Cann load_double() {
  ::setenv("ASCEND_HOME_PATH", testing::built("cann/split").c_str(), 1);
  ::setenv("TMPDIR", testing::scratch_folder().c_str(), 1);
  Cann cann;
  for (const Ability ability : {Ability::hans, Ability::mapped_memory, Ability::matmul, Ability::collectives}) {
    cann.load(ability, {});
  }
  return cann;
}

struct DoubleFixture {
  DoubleFixture() {
    cann.call(cann.init, nullptr);
    cann.call(cann.set_device, 0);
    stream = new_stream();
  }
  DoubleFixture(const DoubleFixture&) = delete;
  DoubleFixture& operator=(const DoubleFixture&) = delete;
  ~DoubleFixture() { cann.finalize.call(); }

  Handle new_stream() const {
    Handle handle = nullptr;
    cann.call(cann.create_stream, &handle);
    return handle;
  }

  void* memory(std::size_t bytes) const {
    void* address = nullptr;
    cann.call(cann.malloc_device, &address, bytes, 0);
    return address;
  }

  Handle tensor(std::int64_t elements, int type, void* data = nullptr) const {
    const std::int64_t stride = 1;
    return cann.create_tensor.call(&elements, 1, type, &stride, 0, acl::k_format_nd, &elements, 1,
                                   data != nullptr ? data : memory(elements * 4));
  }

  int prepare_encode(std::int64_t elements, std::int64_t mantissa, std::int64_t fixed, std::int64_t var) {
    return cann.prepare_hans_encode.call(tensor(elements, acl::k_bf16), tensor(256, acl::k_int32), true, false,
                                         tensor(mantissa, acl::k_bf16), tensor(fixed, acl::k_bf16),
                                         tensor(var, acl::k_bf16), &workspace_bytes, &executor);
  }

  void refused(int status, const char* rule) const {
    CHECK_THROWS_WITH_AS(cann.check("it", status), doctest::Contains(rule), DeviceError);
  }

  Cann cann = load_double();
  Handle stream = nullptr;
  Handle executor = nullptr;
  std::uint64_t workspace_bytes = 0;
};

TEST_CASE_FIXTURE(DoubleFixture, "the double enforces HANS's sizes, alignment, and one launch for each executor") {
  refused(prepare_encode(32704, 16352, 32768, 32768), "multiple of 64 from 32768");
  refused(prepare_encode(32800, 16400, 32768, 32768), "multiple of 64 from 32768");
  refused(prepare_encode(32768, 16385, 32768, 32768), "mantissa");
  refused(prepare_encode(32768, 16384, 255, 32768), "header");
  refused(prepare_encode(32768, 16384, 256, 20863), "too small together");
  REQUIRE(prepare_encode(32768, 16384, 256, 20864) == 0);
  CHECK(cann.hans_encode.call(memory(workspace_bytes), workspace_bytes, executor, stream) == 0);
  refused(cann.hans_encode.call(memory(workspace_bytes), workspace_bytes, executor, stream), "already freed");
  refused(tensor(4, acl::k_float, static_cast<char*>(memory(64)) + 16) == nullptr ? 1 : 0, "aligned");
  void* pinned = nullptr;
  void* mapped = nullptr;
  cann.call(cann.malloc_host, &pinned, 8192);
  refused(cann.register_host.call(pinned, 4096, 0, &mapped), "page");
}

TEST_CASE_FIXTURE(DoubleFixture, "the double runs work only at synchronization, and refuses races") {
  void* device = memory(1);
  void* pinned = nullptr;
  cann.call(cann.malloc_host, &pinned, 1);
  Handle side = new_stream();
  cann.call(cann.fill_async, device, 1, 7, 1, stream);
  char byte = 0;
  refused(cann.copy.call(&byte, 1, device, 1, acl::k_device_to_host), "queued work");
  refused(cann.free_device.call(device), "queued work");
  refused(cann.copy_async.call(pinned, 1, device, 1, acl::k_device_to_host, side), "queued work");
  refused(cann.copy_async.call(&byte, 1, device, 1, acl::k_device_to_host, stream), "pinned");

  Handle event = nullptr;
  cann.call(cann.create_event, &event);
  cann.call(cann.record_event, event, stream);
  cann.call(cann.wait_event, side, event);
  cann.call(cann.copy_async, pinned, 1, device, 1, acl::k_device_to_host, side);
  CHECK(*static_cast<char*>(pinned) != 7);
  cann.call(cann.synchronize_stream, side, 1000);
  CHECK(*static_cast<char*>(pinned) == 7);
}

TEST_CASE_FIXTURE(DoubleFixture, "the double wants a device on each thread, and finds leaks") {
  std::async(std::launch::async, [&] { refused(cann.create_stream.call(&executor), "no device"); }).get();
  void* leak = memory(8);
  refused(cann.reset_device.call(0), "memory leaks");
  cann.call(cann.free_device, leak);
  refused(cann.reset_device.call(0), "stream");
  refused(cann.finalize.call(), "not reset");
}

TEST_CASE_FIXTURE(DoubleFixture, "the double does not let a device be used after its reset") {
  cann.call(cann.destroy_stream, stream);
  cann.call(cann.reset_device, 0);
  refused(cann.set_device.call(0), "was reset");
}

TEST_CASE_FIXTURE(DoubleFixture, "the double wants equal counts, and a ring in which all send first never ends") {
  bool is_ring = false;
  SUBCASE("counts") {}
  SUBCASE("ring") {
    is_ring = true;
  }
  hccl::RootInfo root{};
  cann.call(cann.root_info, &root);
  const auto rank = [&](std::uint32_t index) {
    cann.call(cann.set_device, index + 1);
    Handle pair = nullptr;
    cann.call(cann.create_communicator, 2, &root, index, &pair);
    Handle own = new_stream();
    if (!is_ring) {
      cann.call(cann.all_reduce, memory(64), memory(64), 4 + index, hccl::k_fp32, hccl::k_sum, pair, own);
      refused(cann.synchronize_stream.call(own, 60'000), "disagree");
    } else {
      cann.call(cann.send, memory(64), 4, hccl::k_fp32, 1 - index, pair, own);
      cann.call(cann.receive, memory(64), 4, hccl::k_fp32, 1 - index, pair, own);
      CHECK(cann.synchronize_stream.call(own, 50) == acl::k_stream_timeout);
    }
  };
  std::future<void> other = std::async(std::launch::async, rank, 1);
  rank(0);
  other.get();
}

TEST_SUITE_END();

}  // namespace
}  // namespace trainplan::verify
